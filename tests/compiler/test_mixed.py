"""Programs with both finite and continuous models, and arrays of finite models."""

import itertools
import math
import pickle

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import Beta, Chain, Constant, Dirichlet, DiscreteUniform, Flip, If, Normal, Poisson, Select
from ppl.compiler.lower import lower
from ppl.structure.problem import Problem
from tests.cases import CASES, models_of
from tests.compiler.programs import density, integrate, lowered, slopes, values
from tests.random_programs import random_case

Y = np.array([-1.2, 0.3, 2.1, 1.7, -0.4])


def by_loop(w, mu):
    zs = [Flip(w) for _ in Y]
    for z, y in zip(zs, Y, strict=True):
        If(z, Normal(mu, 1), Normal(-1, 1)).condition(y)
    return zs[2]


def by_parameter(w, mu):
    zs = [Select([1 - w, w]) for _ in Y]
    for z, y in zip(zs, Y, strict=True):
        Normal(np.stack([-1.0, mu])[z], 1).condition(y)
    return zs[2]


def by_plate(w, mu):
    z = Select([1 - w, w], shape=5)
    Normal(np.stack([-1.0, mu])[z], 1).condition(Y)
    return z[2]


def by_where(w, mu):
    z = Flip(w, shape=5)
    (If(z, mu, -1) + Normal(0, 1, shape=5)).condition(Y)
    return z[2]


@pytest.mark.parametrize("build", [by_loop, by_parameter, by_plate, by_where])
def test_a_mixture_is_summed_out_and_drawn_back(build):
    w, mu = Beta(1, 1), Normal(0, 1)
    z = build(w, mu)
    program, q = lowered(w, mu, z, jacobian=False), np.array([0.4, 1.5])
    [chance], [mean] = values(program, w, q), values(program, mu, q)
    parts = chance * stats.norm.pdf(Y, mean), (1 - chance) * stats.norm.pdf(Y, -1)
    lp, slope = density(program, q)
    assert lp == pytest.approx(np.log(sum(parts)).sum() + stats.norm.logpdf(mean))
    assert slope == pytest.approx(slopes(lambda q: density(program, q)[0], q), abs=1e-6)
    share = (parts[0] / sum(parts))[2]
    drawn = values(program, z, np.tile(q, (20_000, 1)))
    assert drawn.mean() == pytest.approx(share, abs=4.5 * math.sqrt(share * (1 - share) / 20_000))


def test_a_hidden_markov_model_has_the_forward_algorithms_density():
    rows, means = Dirichlet([1, 1], shape=2), Normal(0, 1, shape=2)
    state = Select([0.5, 0.5])
    for y in Y:
        state = Select(rows[state])
        Chain(state, lambda k: Normal(means[k], 1)).condition(y)
    program, q = lowered(rows, means, jacobian=False), np.array([0.3, -1, 0.5, 1.5])
    [a], [m] = values(program, rows, q), values(program, means, q)
    belief = np.array([0.5, 0.5])
    for y in Y:
        belief = belief @ a * stats.norm.pdf(y, m)
    assert density(program, q)[0] == pytest.approx(
        np.log(belief.sum()) + stats.norm.logpdf(m).sum()
    )


@pytest.mark.parametrize("sum_out", [True, False])
def test_a_change_point(sum_out):
    counts, rate, when = np.array([4, 5, 1, 0]), ppl.Exponential(1), DiscreteUniform(0, 3)
    Poisson(If(np.arange(4) < when, rate, 1.0)).condition(counts)
    program = lowered(when, rate, sum_out=sum_out, jacobian=False)
    each = [
        stats.poisson.logpmf(counts, np.where(np.arange(4) < k, math.e, 1)).sum() for k in range(4)
    ]
    each = np.array(each) - math.e - math.log(4)
    if sum_out:
        assert density(program, [1])[0] == pytest.approx(special.logsumexp(each))
    else:
        assert [density(program, [1], [k])[0] for k in range(4)] == pytest.approx(each)
        assert values(program, when, [1], np.array([[2.0]])) == [2]


def test_a_topic_model_never_makes_a_row_for_each_token():
    rng = np.random.default_rng(0)
    doc, word = rng.integers(4, size=500), rng.integers(300, size=500)
    theta, phi = Dirichlet(np.ones(3), shape=4), Dirichlet(np.ones(300), shape=3)
    Select(phi[Select(theta[doc])]).condition(word)
    program = lowered(theta, phi, jacobian=False)
    q = rng.normal(size=program.dimension)
    [t], [p] = values(program, theta, q), values(program, phi, q)
    priors = 4 * math.lgamma(3) + 3 * math.lgamma(300)
    assert density(program, q)[0] == pytest.approx(np.log((t @ p)[doc, word]).sum() + priors)
    assert max(map(math.prod, program.explain.nodes.shapes[2:])) <= 500 * 3


def test_a_share_that_underflows_keeps_its_log():
    shares = Dirichlet([0.01, 0.01])
    Select(shares).condition(0)
    for far in (-1000.0, 1000.0):
        lp, slope = density(lowered(shares), [far])
        assert np.isfinite(lp) and slope[0] * far < 0


@pytest.mark.parametrize("coupled", [False, True])
def test_an_undefined_weight_counts_only_in_a_possible_state(coupled):
    x, k = Normal(0, 1), Select([0, 1, 1])
    Normal(np.sqrt(x + k), 1).condition(1.0)
    if coupled:
        ppl.Pair(k, Flip(0.5)).constrain(lambda pair: 2 * pair[1] or (pair[0] == 0) * 5)
    program = lowered(x, k)
    own = stats.norm.logpdf(-0.5) + np.log(stats.norm.pdf(1, np.sqrt([0.5, 1.5])).mean())
    lp, slope = density(program, [-0.5])
    assert lp == pytest.approx(own)
    assert slope == pytest.approx(slopes(lambda q: density(program, q)[0], np.array([-0.5])))
    assert set(values(program, k, np.full((50, 1), -0.5))) == {1, 2}
    assert math.isnan(density(program, [-1.5])[0])


def test_empty_arrays_have_no_weight():
    x = Normal(0, 1)
    program = lowered(x, Flip(logit=x, shape=0), Normal(x, 1, shape=0))
    assert density(program, [0.5])[0] == pytest.approx(stats.norm.logpdf(0.5))


def test_spike_and_slab_has_integer_inputs():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6, 12)), rng.normal(size=6)
    z, beta = Flip(0.2, shape=12), Normal(0, 1, shape=12)
    Normal(X @ (z * beta), 1).condition(y)
    program, q, on = lowered(z, beta), rng.normal(size=12), rng.integers(2, size=12)
    own = stats.norm.logpdf(y, X @ (on * q)).sum() + stats.norm.logpdf(q).sum()
    assert density(program, q, on)[0] == pytest.approx(own + stats.bernoulli.logpmf(on, 0.2).sum())
    assert np.array_equal(values(program, z, q, on[None] * 1.0)[0], on)


def test_an_observed_sum_of_counts_leaves_one_of_them_free():
    a, b = Poisson(2), Poisson(3)
    (a + b).condition(4)
    program = lowered(a, b)
    weights = np.exp([density(program, [], [k])[0] for k in range(7)])
    assert weights == pytest.approx(stats.binom.pmf(range(7), 4, 0.4) * stats.poisson.pmf(4, 5))
    assert values(program, b, np.zeros((1, 0)), np.array([[1.0]])) == [3]


def test_a_hard_tie_between_integer_inputs_is_refused():
    a, b = Poisson(2), Poisson(3)
    (a * b).condition(6)
    with pytest.raises(ppl.Unsupported, match="ties whole numbers"):
        lowered(a, b)


def test_firms_is_a_star_with_the_right_evidence():
    efficient = [Flip(0.3) for _ in range(20)]
    bids = [If(e, ppl.Uniform(5, 15), ppl.Uniform(10, 20)) for e in efficient]
    Chain(Select(np.ones(20)), lambda k: bids[k]).constrain(lambda bid: 20 - bid)
    program = lowered(*efficient, jacobian=False)
    assert program.summed.plan.cost < 2000
    assert density(program, np.zeros(40))[0] == pytest.approx(math.log(6.5) - 40 * math.log(10))


def test_a_choice_on_a_number_among_values_that_are_not_numbers():
    x = Normal(0, 1)
    side = If(x > 0, "up", "down")
    ppl.CPD(side, {"up": Flip(0.9), "down": Flip(0.2)}).condition(True)
    program = lowered(x, side)
    assert program.rough is not None
    assert integrate(program, points=120)[0] == pytest.approx(0.55)
    assert values(program, side, [[1], [-1]]).tolist() == ["up", "down"]


def test_evidence_in_a_branch_counts_by_its_density_while_active():
    m, coin = Normal(0, 1), Flip(0.5)

    def branch(heads):
        if heads:
            Normal(m, 1).condition(2.0)
        return heads

    chain = Chain(coin, branch)
    program = lower(Problem.of([chain, m]))
    heads = stats.norm.pdf(2, 0, 2**0.5)
    assert program.dimension == 1
    assert integrate(program, m) == pytest.approx([(1 + heads) / 2, heads / (1 + heads)])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("sum_out", [True, False])
def test_random_finite_programs_beside_a_tape(seed, sum_out):
    case = random_case(seed, size=5)
    models = case.build()
    try:
        program = lowered(Normal(0, 1), *models.values(), sum_out=sum_out)
    except ppl.Unsupported as error:
        assert not sum_out and "ties whole numbers" in str(error)
        return
    if math.prod(program.integers.high + 1) < 3000:
        states = itertools.product(*[range(int(top) + 1) for top in program.integers.high])
        total = special.logsumexp([density(program, [0], state)[0] for state in states])
        assert total - stats.norm.logpdf(0) == pytest.approx(case.answer().log_evidence)


def test_an_array_of_coins_with_a_summed_weight_is_a_grid_of_small_factors():
    spins = Flip(0.5, shape=(3, 3))
    spins.log_constrain(lambda s: 0.7 * ((s[1:] == s[:-1]).sum() + (s[:, 1:] == s[:, :-1]).sum()))
    spins[0, 0].condition(True)
    total = spins.sum()
    assert np.diff(lowered(spins, total).graph.scope_start).max() == 2
    states = np.array(list(itertools.product([0, 1], repeat=9))).reshape(-1, 3, 3)[256:]
    agree = (np.diff(states, axis=1) == 0).sum((1, 2)) + (np.diff(states, axis=2) == 0).sum((1, 2))
    weights = np.exp(0.7 * agree) / 512
    post = ppl.exact(spins, total)
    assert post.log_evidence == pytest.approx(np.log(weights.sum()))
    assert post.mean(spins) == pytest.approx(np.average(states, 0, weights))
    assert post.mean(total) == pytest.approx(np.average(states.sum((1, 2)), 0, weights))


def test_a_variable_may_meet_itself_in_an_array_of_factors():
    z = Select([1, 3], shape=3)
    Flip(Constant(np.array([[0.1, 0.2], [0.3, 0.4]]))[z[[0, 1]], z[[0, 2]]]).condition([1, 1])
    both = (0.1 + 3 * 0.4) / 4 * (0.1 + 3 * 0.2 + 3 * 0.3 + 9 * 0.4) / 16
    assert ppl.exact(z).log_evidence == pytest.approx(math.log(both))


@pytest.mark.parametrize(
    "total", [lambda p: Flip(p, shape=30).sum(), lambda p: sum(Flip(p) for _ in range(30))]
)
def test_a_sum_of_thirty_coins_is_summed_out(total):
    p = Beta(1, 1)
    total(p).condition(20)
    assert integrate(lowered(p), p) == pytest.approx([1 / 31, 21 / 32])


def test_a_program_pickles_however_long_its_recurrence():
    x = total = Normal(0, 1)
    for _ in range(1500):
        total = 0.5 * total + x
    Normal(total, 1).condition(1)
    copy = pickle.loads(cloudpickle.dumps(lowered(x)))
    assert density(copy, [0.5])[0] == pytest.approx(stats.norm.logpdf([0.5, 0]).sum())


def test_the_sampler_draws_alike_however_its_draws_are_split():
    from ppl.inference.mixed import with_summed
    from ppl.inference.nuts import NutsSampler

    z = by_plate(Beta(1, 1), Normal(0, 1))
    sampler = with_summed(lowered(z), NutsSampler)
    whole, split = (sampler.init(np.random.default_rng(1), 20) for _ in range(2))
    block = sampler.columns[z].block
    parts = [sampler.advance(split, n).blocks[block] for n in (7, 0, 43)]
    assert np.array_equal(sampler.advance(whole, 50).blocks[block], np.concatenate(parts))
    assert len(sampler.explain(whole).path[block]) > 1


@pytest.mark.parametrize("gaps", [0, 3])
def test_zero_inflated_counts_are_compiled(gaps):
    data = [0, 0, 3, 2, 0, 1, 0] * 10 + [None] * gaps
    share, size = ppl.Beta(1, 1), len(data)
    ppl.If(ppl.Flip(share, shape=size), 0, ppl.Poisson(2, shape=size)).condition(data)
    grid = np.linspace(0, 1, 1001)
    weights = (grid + (1 - grid) * np.exp(-2)) ** 40 * (1 - grid) ** 30
    post = ppl.sample(share, method="nuts", draws=500, seed=1)
    assert post.mean(share) == pytest.approx(np.average(grid, weights=weights), abs=0.015)


def test_the_zeros_of_a_hurdle_array_outweigh_the_density():
    share, mean = ppl.Beta(1, 1), ppl.Normal(0, 1)
    ppl.If(ppl.Flip(share, shape=6), 0, ppl.Normal(mean, 1, shape=6)).condition([0, 0, 3, 2, 0, 1])
    post = ppl.sample(share, mean, method="nuts", draws=500, seed=1)
    assert post.mean(share) == pytest.approx(0.5, abs=0.03)
    assert post.mean(mean) == pytest.approx(1.5, abs=0.08)


def test_a_chinese_restaurant_is_a_small_tape_with_integer_inputs():
    [case] = [case for case in CASES if case.name == "chinese_restaurant"]
    program = lower(Problem.of(models_of(case.build())))
    assert len(program.integers.low) == 9
    assert program.tape.work_size + len(program.tape.constants) < 5000
