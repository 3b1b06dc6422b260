"""Loops of like observations run as arrays, with the density that they have as written."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import ppl
from ppl import Flip, HalfNormal, Normal
from ppl.compiler.lower import lower
from ppl.kernels.tape import evaluate, workspace
from ppl.structure.looped import Looped
from ppl.structure.problem import Problem

N = 40
rng = np.random.default_rng(0)
X, Y, G = rng.normal(size=(N, 3)), rng.normal(size=N), rng.integers(5, size=N)
COUNTS = rng.poisson(3, N)


class Parts:
    def __init__(self):
        self.a, self.s, self.beta = Normal(0, 2), HalfNormal(2), Normal(0, 1, shape=3)
        self.root = ppl.Apply(self.s, math.sqrt)
        self.table = Normal(0, 1, shape=(5, 3))
        self.effects = [Normal(self.a, self.s) for _ in range(5)]


def twice(p, i):
    own = Normal(p.a, p.s)
    Normal(own, 1).condition(Y[i])
    return Normal(own * X[i, 0], p.s), X[i, 1]


def branching(p, i):
    mean = p.a + p.beta[0] * X[i, 0]
    return Normal(mean + p.beta[1] if G[i] > 1 else mean if G[i] else 0.5, p.s), Y[i]


def partly_shared(p, i):
    Normal(p.effects[i % 3], 1).condition(X[i, 0])
    return ppl.Laplace(p.effects[G[i]], 1), Y[i]


def mixture(p, i):
    return ppl.Mixture([0.3, 0.7], [Normal(p.a * X[i, 0], 1), Normal(0, p.s)]), Y[i]


def applied(p, i):
    def mean(beta, own, *, row=X[i]):
        return own + row @ beta + X[i, 1] * math.tanh(beta[G[i] % 3])

    return Normal(ppl.Apply(p.beta, Normal(p.a, 1), mean), p.s), Y[i]


def hinged(p, i):
    def mean(a, x=X[i, 0]):
        if G[i] == 4:
            return 0
        return math.log(x - a) if x > a else max(a, x / 2)

    return Normal(ppl.Apply(p.a, mean), p.s), Y[i]


TURNS = {
    "applied": applied,
    "hinged": hinged,
    "nested": lambda p, i: (Normal(ppl.Apply(ppl.Apply(p.a + i, math.sin), math.exp), 1), Y[i]),
    "chain": lambda p, i: (ppl.Chain(p.a, lambda a: Normal(a, 1)), Y[i]),
    "chain of data": lambda p, i: (ppl.Chain(p.s, lambda s: ppl.Poisson(s * (i + 1))), COUNTS[i]),
    "line": lambda p, i: (Normal(p.a + p.beta[1] * X[i, 0], p.s), Y[i]),
    "rows": lambda p, i: (Normal(X[i] @ p.beta, p.s), Y[i]),
    "rows behind": lambda p, i: (Normal(np.dot(p.beta, X[i]), 1 + i), Y[i]),
    "sum of terms": lambda p, i: (Normal(sum(p.beta[j] * X[i, j] for j in range(3)), 1), Y[i]),
    "sum of entries": lambda p, i: (Normal((p.beta * X[i]).sum(), 1), Y[i]),
    "logit": lambda p, i: (Flip(logit=p.a * X[i, 0]), Y[i] > 0),
    "counts": lambda p, i: (ppl.Poisson(np.exp(p.a + X[i, 0])), COUNTS[i]),
    "trials": lambda p, i: (ppl.Binomial(COUNTS[i] + 2, 1 / (1 + np.exp(-p.a))), COUNTS[i]),
    "index": lambda p, i: (Normal(p.beta[G[i] - 2], p.s), Y[i]),
    "two indices": lambda p, i: (Normal(p.table[G[i], i % 3], p.s), Y[i]),
    "row of a table": lambda p, i: (Normal(p.table[G[i]] @ X[i], p.s), Y[i]),
    "list": lambda p, i: (Normal(p.effects[G[i]] + X[i, 0], 1), Y[i]),
    "own latent": lambda p, i: (Normal(Normal(p.a, p.s), 1), Y[i]),
    "own vector": lambda p, i: (Normal(Normal(p.beta, p.s)[i % 3], 1), Y[i]),
    "own bound": lambda p, i: (Normal(ppl.Uniform(0, p.s + i), 1), Y[i]),
    "vectors": lambda p, i: (Normal(p.beta * Y[i], p.s + i), X[i]),
    "normal vectors": lambda p, i: (ppl.MultivariateNormal(p.beta * Y[i], np.eye(3) + 1), X[i]),
    "weights": lambda p, i: (ppl.Select([p.s, np.exp(p.a * X[i, 0]), 1]), G[i] % 3),
    "truncated": lambda p, i: (ppl.Truncated(Normal(p.a, p.s), Y[i] - 1 - i), Y[i]),
    "gaps": lambda p, i: (Normal(p.effects[G[i]], 1), Y[i] if i % 9 else None),
    "repeated": lambda p, i: (Normal(np.exp(p.a) * X[i, 0], np.sqrt(p.s)), Y[i]),
    "noise": lambda p, i: (p.a * X[i, 0] + Normal(0, p.s), Y[i]),
    "own choice": lambda p, i: (Normal(p.beta[ppl.Select([1, 2, 3])], p.s), Y[i]),
    "own coin": lambda p, i: (Normal(ppl.If(Flip(logit=p.a), p.a, X[i, 0]), p.s), Y[i]),
    "hinge": lambda p, i: (Normal(ppl.If(p.a < Y[i], np.log(Y[i] - p.a), 0), p.s), Y[i]),
    "unknown shape": lambda p, i: (Normal(p.a * X[i, 0], 2 * p.root), Y[i]),
    "twice": twice,
    "branching": branching,
    "partly shared": partly_shared,
    "mixture": mixture,
}


def build(turn):
    parts = Parts()
    for i in range(N):
        model, data = turn(parts, i)
        model.condition(data)
    return parts


def density(program, position):
    return evaluate(program.tape, workspace(program.tape), position)


def assert_same_density(problem):
    written, rolled = lower(Problem.of([], problem.names)), lower(problem.rolled)
    assert written.dimension == rolled.dimension
    position = np.random.default_rng(1).normal(size=rolled.dimension)
    same = np.empty_like(position)
    for model, slot in written.slots.items():
        array, row = problem.places.get(model, (model, None))
        numbers = position[rolled.slots[array]]
        same[slot] = numbers if row is None else numbers.reshape(array.shape[0], -1)[row]
    assert density(rolled, position) == pytest.approx(density(written, same), rel=1e-10)


@pytest.mark.parametrize("name", TURNS)
def test_a_loop_becomes_a_few_arrays_with_the_same_density(name):
    parts = build(TURNS[name])
    problem = Looped.of([parts.a, parts.s, parts.beta, parts.table])
    assert len(problem.rolled.evidence) <= 2 and len(problem.rolled.models) < 40
    plain = Problem.of([], problem.names)
    assert (problem.evidence, problem.unobserved) == (plain.evidence, plain.unobserved)
    assert_same_density(problem)


def factored(a):
    ppl.Constant(a).log_constrain(lambda value: -value * value)
    return Normal(a, 1)


UNLIKE = {
    "latent inside": lambda p, i: ppl.Chain(p.a, lambda a: Normal(Normal(a, 1), 1)),
    "evidence inside": lambda p, i: ppl.Chain(p.a, factored),
    "two families": lambda p, i: ppl.Chain(
        p.a, lambda a: (ppl.Laplace if i == 7 else Normal)(a, 1)
    ),
    "own model": lambda p, i: ppl.Chain(p.a, lambda a, m=p.effects[G[i]]: Normal(a + m, 1)),
    "list": lambda p, i: Normal(ppl.Apply(p.a, lambda a, xs=[i, 1]: a * len(2 * xs)), 1),
    "whole row": lambda p, i: Normal(ppl.Apply(p.a, lambda a: a + np.all(X[i] > 0.5)), 1),
    "ignored": lambda p, i: Normal(ppl.Apply(p.a, ppl.Chain(p.s, factored), lambda a, _: a + i), 1),
}


@pytest.mark.parametrize("name", UNLIKE)
def test_functions_with_no_array_form_stay_as_written(name):
    parts = build(lambda p, i: (UNLIKE[name](p, i), Y[i]))
    assert not isinstance(Looped.of([parts.a]), Looped)


def test_a_function_in_a_loop_is_traced_a_few_times():
    calls = []

    def mean(a, i):
        calls.append(type(a) is float)
        return a * X[i, 0]

    parts = build(lambda p, i: (Normal(ppl.Apply(p.a, lambda a: mean(a, i)), 1), Y[i]))
    post = ppl.sample(parts.a, seed=1)
    precision = 1 / 4 + X[:, 0] @ X[:, 0]
    error = 5 / math.sqrt(1000 * precision)
    assert post.mean(parts.a) == pytest.approx(X[:, 0] @ Y / precision, abs=error)
    assert calls.count(False) < 3
    assert len(calls) < N + 60


def test_a_loop_of_chains_keeps_the_knobs_of_its_run():
    spread = ppl.Knob(1.0, 1, 9)
    mean = build(lambda p, i: (ppl.Chain(p.a, lambda a: Normal(a, spread.value)), Y[i])).a
    post = ppl.sample(mean, draws=5, seed=1)
    spread.value = 9
    terms = post.to_arviz(log_likelihood=True).log_likelihood.dataset.to_dataarray().sum()
    assert terms == pytest.approx(stats.norm.logpdf(Y, post.draws(mean)[..., None]).sum())


def test_the_noise_of_a_loop_is_found_when_it_is_asked_for():
    mean, noise = Normal(0, 1), [Normal(0, 1) for _ in Y]
    for own, y in zip(noise, Y, strict=True):
        (mean + 2 * own).condition(y)
    post = ppl.sample(mean, draws=20, seed=1)
    assert noise[3] not in post.trace.columns
    assert np.allclose(post.draws(mean) + 2 * post.draws(noise[3]), Y[3])


@pytest.mark.parametrize("slope", [0, 1])
def test_a_function_in_a_loop_keeps_the_values_of_its_run(slope):
    level, shift = Normal(0, 1), [1.0]
    means = [ppl.Apply(level, lambda a, x=i * slope: a + x + shift[0]) for i in range(N)]
    for mean, y in zip(means, Y, strict=True):
        Normal(mean, 1).condition(y)
    post = ppl.sample(level, draws=20, seed=1)
    assert "graph" not in vars(post.problem)
    shift[0] = 100.0
    assert np.allclose(post.draws(means[3]), post.draws(level) + 3 * slope + 1)


def test_a_branch_that_no_turn_takes_with_its_own_data_does_not_raise():
    def turn(p, i):
        return Normal(ppl.Apply(p.a, lambda a: a + Y[i + 1] if i < N - 1 else a), 1), Y[i]

    post = ppl.sample(a := build(turn).a, seed=1)
    assert post.mean(a) == pytest.approx(Y[0] / (N + 1 / 4), abs=5 / math.sqrt(1000 * N))


def test_a_function_in_a_loop_may_not_draw_for_itself():
    parts = build(lambda p, i: (Normal(ppl.Apply(p.a, lambda a: a + (rng.random() > 1)), 1), Y[i]))
    with pytest.raises(ppl.ModelError, match="draws its own random numbers"):
        ppl.sample(parts.a)


def test_a_latent_that_something_else_uses_stays_one_model():
    parts = build(TURNS["list"])
    parts.effects[0].log_constrain(lambda value: -value * value)
    problem = Looped.of([parts.effects[1] - parts.effects[2]])
    assert not problem.places
    assert_same_density(problem)


def test_latents_that_are_made_from_each_other_are_not_doubled():
    tree = [Normal(0, 1)]
    for i in range(N):
        tree.append(Normal(tree[i // 8], 1))
        Normal(tree[-1], 1).condition(Y[i])
    problem = Looped.of([tree[0]])
    assert lower(getattr(problem, "rolled", problem)).dimension == N + 1


def test_an_observation_that_a_chain_leads_to_keeps_its_value():
    mean, seen = Normal(0, 1), []
    for y in Y:
        seen.append(Normal(mean, 1))
        seen[-1].condition(y)
    picked = ppl.Chain(Flip(0.5), lambda first: seen[0 if first else 1])
    assert set(ppl.sample(picked, draws=50, seed=1).draws(picked).flat) == {Y[0], Y[1]}


def test_evidence_in_a_branch_of_a_loop_counts_only_while_it_is_active():
    @ppl.program
    def shift():
        x = yield Normal(0, 1)
        yield ppl.factor(-x * x)
        return x

    shared, level = shift(), Normal(0, 1)
    for y in Y:
        Normal(ppl.If(Flip(0.01), shared, level), 1).condition(y)
    assert not isinstance(Looped.of([level]), Looped)


def test_an_intervention_in_a_loop_holds():
    mean = Normal(0, 1)
    own = [Normal(mean, 1) for _ in Y]
    for latent, y in zip(own, Y, strict=True):
        Normal(latent, 1).condition(y)
    own[3].intervene(7.0)
    assert (ppl.sample(mean, own[3], draws=20, seed=1).draws(own[3]) == 7).all()


def test_bad_data_in_a_loop_names_its_own_model():
    rate = HalfNormal(1)
    for i in range(N):
        ppl.Exponential(rate, name=f"wait{i}").condition(1.0 - 2 * (i == 17))
    with pytest.raises(ppl.ImpossibleEvidence, match="wait17 was observed as -1"):
        ppl.sample(rate)


@pytest.mark.parametrize("recorded", [True, False])
def test_the_result_answers_for_the_models_as_written(recorded, monkeypatch):
    monkeypatch.setattr("ppl.inference.latents.CHEAP_NUMBERS", 2000 * recorded)
    mean = Normal(0, 1)
    own = [Normal(mean, 1) for _ in Y]
    seen = [Normal(latent, 1) for latent in own]
    for model, y in zip(seen, Y, strict=True):
        model.condition(y)
    post = ppl.sample(mean, seed=1)
    centre = Y.sum() / (N + 2)
    error = 5 / np.sqrt(1000)
    assert post.mean(mean) == pytest.approx(centre, abs=error * post.std(mean))
    assert post.mean(own[5]) == pytest.approx((centre + Y[5]) / 2, abs=error * post.std(own[5]))
    assert post.predict(seen[5]).mean() == pytest.approx(post.mean(own[5]), abs=error)
    assert len(post.evidence) == N
    assert pickle.loads(pickle.dumps(post)).summary() is not None


def test_reported_members_of_a_loop_are_read_from_its_arrays():
    mean = Normal(0, 1)
    own = [Normal(mean, 1) for _ in Y]
    means = [latent + i for i, latent in enumerate(own)]
    seen = [Normal(model, 1) for model in means]
    for model, y in zip(seen, Y, strict=True):
        model.condition(y)
    post = ppl.sample(own=own, means=means, seen=seen, draws=20, seed=1)
    assert (post.draws("seen[3]") == Y[3]).all()
    assert len(post.problem.rolled.models) < 10
    assert np.allclose(post.draws("means[7]"), post.draws("own[7]") + 7)


def random_loops(seed):
    """Loops over random expressions of data, shared latents and latents of one turn."""
    rng, p = np.random.default_rng(seed), Parts()
    pool = list(p.effects)

    def expression(depth):
        if not depth:
            step = int(rng.integers(1, 4))
            return pick(
                lambda i: p.a,
                lambda i: X[i, 0],
                lambda i: int(G[i]),
                lambda i: X[i] @ p.beta,
                lambda i: p.table[G[i], i % 3],
                lambda i: p.effects[i % step],
                lambda i: pool[i * step % len(pool)],
                lambda i: pool[-step],
            )
        a, b = expression(depth - 1), expression(int(rng.integers(depth)))
        return pick(
            lambda i: a(i) + b(i),
            lambda i: a(i) * b(i),
            lambda i: np.tanh(a(i)) - b(i),
            lambda i: a(i) if G[i] % 2 else b(i),
            lambda i: a(i) if i else b(i),
            lambda i: Normal(a(i), 1 + b(i) ** 2),
            lambda i: pool.append(ppl.Laplace(a(i), p.s)) or pool[-1],
            lambda i: ppl.If(Flip(0.3), a(i), b(i)),
            lambda i: ppl.If(a(i) < p.a, a(i), b(i)),
            lambda i: np.maximum(a(i), b(i) > 0),
            lambda i: (p.beta * a(i) + b(i))[i % 2],
            lambda i: ppl.Apply(a(i), b(i), lambda u, v: u * X[i, 1] + math.sin(v)),
            lambda i: ppl.Apply(a(i), b(i), lambda u, v: u if v > Y[i] else min(u, i) + v),
            lambda i: ppl.Apply(p.beta, a(i), lambda w, u, row=X[i]: (w * row + u).sum()),
        )

    def pick(*options):
        return options[rng.integers(len(options))]

    for _ in range(rng.integers(1, 4)):
        mean = expression(int(rng.integers(1, 4)))
        for i in range(N):
            Normal(mean(i), p.s).condition(Y[i])
    return [p.a, p.s, p.beta, p.table, pick(p.a, pool[-1], pool[-1] + pool[0])]


@given(st.integers(0, 10**6))
def test_random_loops_keep_their_density(seed):
    with ppl.Universe():
        problem = Looped.of(random_loops(seed))
        assume(isinstance(problem, Looped))
        assert_same_density(problem)


def test_a_function_that_leaves_its_trace_only_far_from_the_prior_is_noticed():
    slope = Normal(0, 1)
    for x in np.linspace(1, 2, 24):
        mean = ppl.Apply(slope, lambda b, x=x: 2 * b * x if (b > 6) is True else b * x)
        Normal(mean, 0.3).condition(16 * x)
    assert ppl.sample(slope, draws=50, chains=1, seed=1).mean(slope) == pytest.approx(8, abs=0.2)


@pytest.mark.parametrize(
    "turn",
    [
        lambda b, k: Normal(ppl.Apply(b, lambda b: 30 * b if type(k) is int else b * k), 1),
        lambda b, k: ppl.Chain(b, lambda b: Normal(30 * b if type(k) is int else b * k, 1)),
        lambda b, k: Normal(ppl.Apply(b, lambda b, n=int(9 * k): b * (n**30 % 7)), 1),
    ],
)
def test_a_loop_in_which_some_turns_differ_from_the_array_form_stays_as_written(turn):
    slope = Normal(0, 1)
    for i, x in enumerate(np.linspace(-1, 1, 30).tolist()):
        turn(slope, 0 if i == 17 else x).condition(x)
    assert not isinstance(Looped.of([slope]), Looped)


def test_a_loop_of_chains_that_test_their_data_by_identity_is_not_rolled():
    mean, odd = ppl.Normal(0, 10), 17
    for i in range(50):
        ppl.Chain(mean, lambda m, i=i: ppl.Normal(m, 0.01 if i is odd else 1)).condition(
            3.0 * (i == odd)
        )
    assert ppl.sample(mean, seed=1).mean(mean) == pytest.approx(3 * 1e4 / (1e4 + 49.01), abs=0.002)
