import arviz as az
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from ppl.inference.diagnostics import NOT_STUCK, ess_of_mean, measure

KINDS = {
    "real": lambda x: x,
    "skewed": lambda x: np.exp(x / x.std()),
    "coin": lambda x: x > 0.3 * x.std(),
    "rare coin": lambda x: x > np.quantile(x, 0.97),
    "common coin": lambda x: (x > np.quantile(x, 0.03)).astype(np.int8),
    "count": lambda x: np.round(2 * x / x.std()).astype(np.int8),
    "wide count": lambda x: np.round(2 * x / x.std()).astype(np.int64),
    "apart": lambda x: x + np.arange(len(x))[:, None],
}


def correlated(seed, chains, draws, memory):
    return lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(chains, draws)))


def by_arviz(draws):
    draws = draws.astype(float)
    with np.errstate(all="ignore"):
        return [
            float(az.rhat(draws)),
            float(az.ess(draws, method="bulk")),
            float(az.ess(draws, method="tail", prob=(0.05, 0.95))),
            float(az.ess(draws, method="mean")),
        ]


def ours(draws):
    return [figure[0] for figure in (*measure(draws[None])[:3], ess_of_mean(draws[None]))]


@pytest.mark.parametrize("kind", KINDS)
@given(
    seed=st.integers(0, 1000),
    chains=st.integers(2, 5),
    draws=st.sampled_from([50, 102, 333, 1000]),
    memory=st.sampled_from([-0.6, 0.0, 0.5, 0.95]),
)
def test_figures_equal_those_of_arviz(kind, seed, chains, draws, memory):
    cell = KINDS[kind](correlated(seed, chains, draws, memory))
    assert ours(cell) == pytest.approx(by_arviz(cell), rel=1e-9)


def test_long_memory_takes_the_fourier_route_and_still_equals_arviz():
    cell = correlated(0, 4, 6000, 0.999)
    assert ours(cell) == pytest.approx(by_arviz(cell), rel=1e-9)


def test_cells_of_different_kinds_are_measured_together():
    cells = [make(correlated(i, 4, 200, 0.5)) for i, make in enumerate(KINDS.values())]
    together = np.array(measure(np.array(cells, float))[:3])
    assert pytest.approx(np.array([ours(cell)[:3] for cell in cells])) == together.T


@pytest.mark.filterwarnings("error")
def test_constant_infinite_and_undefined_draws_give_numbers():
    cells = correlated(0, 3 * 4, 100, 0).reshape(3, 4, 100)
    cells[0], cells[1, :, ::7], cells[2, :, ::5] = 3.0, np.inf, np.nan
    figures = measure(cells)
    assert np.isfinite(figures[:3]).all()
    assert figures.varied.tolist() == [False, True, True]


def test_a_frozen_chain_is_found_even_where_rhat_misses_it():
    coin = np.random.default_rng(0).random((1, 4, 4000)) < 0.01
    assert measure(coin).stuck[0] == NOT_STUCK
    coin[0, 2] = False
    figures = measure(coin)
    assert figures.rhat[0] < 1.01
    assert figures.stuck[0] == 2


def test_a_chain_that_missed_a_rare_event_is_not_stuck():
    coin = np.zeros((1, 4, 1000), bool)
    coin[0, :3, 500] = True
    assert measure(coin).stuck[0] == NOT_STUCK
