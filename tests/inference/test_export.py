import os
import resource
import signal
from pathlib import Path

import arviz as az
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.errors import Unsupported

QUICK = {"method": "mh", "draws": 100, "warmup": 20, "seed": 1}


class Firm:
    def __init__(self, name):
        self.name, self.bid = name, ppl.Uniform(0, 1)


@pytest.fixture
def varied():
    firms = [Firm("Acme"), Firm("Żółw & Söhne")]
    mean = ppl.Normal(0, 1, shape=2)
    ppl.Normal(mean, 1, name="y").condition([1.0, np.nan])
    mission = ppl.Dist((1, "attack"), (1, "defend"))
    ppl.CPD(
        mission, {"attack": ppl.Dist((1, "loud"), (1, "soft")), "defend": "soft"}, name="radio"
    ).condition("soft")
    models = {
        "mean": mean,
        "a/b": ppl.Flip(0.5),
        "a_b": ppl.Poisson(2),
        "chain": ppl.Flip(0.5, shape=2),
        "mission": mission,
        "pair": ppl.Pair(mission, ppl.Flip(0.5)),
        "winner": ppl.Dist(*[(1, firm) for firm in firms]),
        "only": ppl.Constant("one"),
    }
    return ppl.sample(firms=firms, **models, **QUICK)


def test_a_saved_posterior_opens_whole_in_plain_arviz(varied, tmp_path):
    varied.save(tmp_path / "run.nc")
    opened = az.from_netcdf(tmp_path / "run.nc")
    draws = opened.posterior
    assert len(draws.data_vars) == len(varied.problem.names)
    assert np.array_equal(draws["firms[1].bid"], varied.draws("firms[1].bid"))
    assert np.array_equal(draws["mean"], varied.draws("mean"))
    renamed = {draws[n].attrs.get("long_name"): draws[n] for n in draws.data_vars}
    for name in ("a/b", "chain"):
        assert np.array_equal(renamed[name], varied.draws(name))

    def decoded(name):
        return np.array(draws[name].attrs["categories"])[draws[name].values]

    assert np.array_equal(decoded("mission"), varied.draws("mission"))
    assert decoded("winner").ravel().tolist() == [f.name for f in varied.draws("winner").flat]
    assert np.array_equal(opened.observed_data["y"], [1, np.nan], equal_nan=True)
    assert opened.sample_stats["lp"].shape == (4, 100)
    assert os.listdir(tmp_path) == ["run.nc"]


@pytest.mark.parametrize("seen", ["cat", "dog", 7])
def test_an_index_means_the_same_in_the_data_and_its_replicates(seen):
    p = ppl.Beta(1, 1)
    ppl.Dist((p, "cat"), (1, "dog"), (1, 7), name="pet").condition(seen)
    tree = ppl.sample(p=p, **QUICK).to_arviz(posterior_predictive=True)
    labels = tree.posterior_predictive["pet"].attrs["categories"]
    assert labels[int(tree.observed_data["pet"])] == str(seen)


def test_a_file_from_the_first_release_opens_whole():
    opened = az.from_netcdf(Path(__file__).parent / "saved" / "0.1.0.nc")  # with ArviZ 0.23
    draws = opened.posterior
    assert draws["mean"].values[1, -1].tolist() == [0.6431947473255504, 0.7803555871885856]
    assert draws["coin"].values.tolist() == [[0, 1, 1, 0], [0, 0, 0, 0]]
    words = np.array(draws["word"].attrs["categories"])[draws["word"].values]
    assert words[1].tolist() == ["cat", "cat", "żółw", "żółw"]
    assert np.array_equal(opened.observed_data["y"], [1, np.nan], equal_nan=True)
    expected = stats.norm.logpdf(1, draws["mean"].values[..., :1])
    assert opened.log_likelihood["y"].values == pytest.approx(expected)
    assert opened.posterior_predictive["y"].shape == (2, 4, 2)
    assert opened.sample_stats["lp"].shape == (2, 4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # ArviZ's, on the constant
def test_arviz_agrees_with_the_summary(varied):
    theirs = az.summary(varied.to_arviz(), round_to="none").loc["mean[0]"]
    ours = varied.summary().loc["mean[0]"]
    for figure in ("mean", "ess_bulk", "r_hat"):
        assert float(theirs[figure]) == pytest.approx(ours[figure])
    assert float(theirs["mcse_mean"]) == pytest.approx(ours["mcse"])


def test_many_categories_are_saved(tmp_path):
    word = ppl.Apply(ppl.Normal(0, 1), lambda x: f"{x:.12f}" * 3)
    post = ppl.sample(word=word, **QUICK | {"draws": 1000})
    post.save(tmp_path / "words.nc")
    labels = az.from_netcdf(tmp_path / "words.nc").posterior["word"].attrs["categories"]
    assert set(labels) == set(post.draws(word).flat)


def test_a_failed_save_leaves_the_earlier_file(varied, tmp_path):
    path = tmp_path / "run.nc"
    path.write_bytes(b"earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    varied.to_arviz()
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"run\.nc"):
            varied.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_bytes() == b"earlier"
    assert os.listdir(tmp_path) == ["run.nc"]


DATA = np.array([0.3, 1.2, 0.7, 2.0])


def in_a_loop(mean):
    for i, datum in enumerate(DATA):
        ppl.Normal(mean, 2, name=f"y{i}").condition(datum)


@pytest.mark.parametrize(
    "observe",
    [
        lambda mean: ppl.Normal(mean, 2).condition(DATA),
        lambda mean: ppl.Normal(mean, 2).condition(np.insert(DATA, 2, np.nan)),
        lambda mean: (mean + 2 * ppl.Normal(0, 1, shape=4)).condition(DATA),
        lambda mean: ppl.Chain(mean, lambda m: ppl.Normal(m, 2, shape=4)).condition([*DATA]),
        lambda mean: ppl.MultivariateNormal(mean, [[4.0]], shape=4).condition(DATA[:, None]),
        in_a_loop,
    ],
    ids=["array", "gap", "sum", "chain", "vectors", "loop"],
)
def test_log_likelihood_is_pointwise(observe):
    mean = ppl.Normal(0, 1)
    observe(mean)
    post = ppl.sample(mean=mean, **QUICK)
    found = post.to_arviz(log_likelihood=True).log_likelihood["observed"].values
    assert found == pytest.approx(stats.norm.logpdf(DATA, post.draws(mean)[..., None], 2))


def test_log_likelihood_follows_the_active_branch():
    rain = ppl.Flip(0.5)
    ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.2), name="wet").condition(True)
    post = ppl.sample(rain=rain, **QUICK)
    found = post.to_arviz(log_likelihood=True).log_likelihood["wet"].values
    assert np.exp(found) == pytest.approx(np.where(post.draws(rain), 0.9, 0.2))


def test_an_observation_without_a_density_has_no_log_likelihood():
    a, b = ppl.Flip(0.5), ppl.Flip(0.5)
    (a | b).condition(True)
    with pytest.raises(Unsupported, match="no pointwise likelihood"):
        ppl.sample(a, **QUICK).to_arviz(log_likelihood=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_loo_and_compare_prefer_the_true_model():
    data = np.random.default_rng(0).normal(3, 1, size=30)
    fits = {}
    for name, sd in {"right": 1, "wide": 5}.items():
        mean = ppl.Normal(3, 1)
        ppl.Normal(mean, sd, name="y").condition(data)
        post = ppl.sample(mean=mean, **QUICK)
        fits[name] = post.to_arviz(log_likelihood=True, posterior_predictive=True)
    assert fits["right"].posterior_predictive["y"].shape == (4, 100, 30)
    assert list(az.compare(fits).index) == ["right", "wide"]
