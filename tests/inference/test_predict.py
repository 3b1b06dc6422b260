import numpy as np
import pytest

import ppl
from ppl.errors import LimitExceeded, Unsupported
from ppl.inference import recall

ERRORS = 5 / np.sqrt(1000)  # five standard errors at the smallest ESS of a converged run

methods = pytest.mark.parametrize("method", ["auto", "mh"])


def assert_normal(draws, mean, sd):
    flat = draws.reshape(-1, *draws.shape[2:])
    assert np.all(abs(flat.mean(axis=0) - mean) < ERRORS * np.asarray(sd))
    assert flat.std(axis=0) == pytest.approx(np.broadcast_to(sd, flat.shape[1:]), rel=ERRORS)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda mean: ppl.Normal(mean, 1),
        lambda mean: mean + ppl.Normal(0, 1),
        lambda mean: ppl.Chain(mean, lambda m: ppl.Normal(m, 1)),
        lambda mean: ppl.If(ppl.Flip(0.5), ppl.Normal(mean, 1), ppl.Normal(mean, 1)),
    ],
    ids=["direct", "sum", "chain", "if"],
)
def test_an_observed_model_is_drawn_afresh_and_paired_with_the_draws(likelihood):
    mean = ppl.Normal(0, 1)
    y = likelihood(mean)
    y.condition(2.0)
    post = ppl.sample(mean, seed=1)
    assert_normal(post.predict(y), 1, np.sqrt(1.5))
    assert_normal(post.predict(y) - post.draws(mean), 0, 1)
    assert (post.draws(y) == 2).all()


@methods
def test_unreported_models_come_from_the_posterior(method):
    a, b = ppl.Normal(0, 1), ppl.Normal(0, 1)
    ppl.Normal(a + b, 1).condition(3.0)
    post = ppl.sample(a, method=method, seed=1)
    assert_normal(post.predict(ppl.Normal(a + b, 1)), 2, np.sqrt(5 / 3))
    assert_normal(post.predict(ppl.Chain(a, lambda value: b + value)), 2, np.sqrt(2 / 3))


def test_new_inputs_to_a_regression(monkeypatch):
    monkeypatch.setattr(recall, "CHUNK_CELLS", 1000)
    rng = np.random.default_rng(0)
    inputs, new = rng.normal(size=(30, 2)), rng.normal(size=(5, 2))
    data = inputs @ [1, -2] + rng.normal(size=30)
    beta = ppl.Normal(0, 10, shape=2)
    ppl.Normal(inputs @ beta, 1).condition(data)
    post = ppl.sample(beta, seed=1)
    covariance = np.linalg.inv(inputs.T @ inputs + np.eye(2) / 100)
    sd = np.sqrt(1 + np.diag(new @ covariance @ new.T))
    assert_normal(post.predict(ppl.Normal(new @ beta, 1)), new @ covariance @ inputs.T @ data, sd)


def test_two_predictions_have_separate_noise_and_each_repeats():
    mean = ppl.Normal(0, 1)
    post = ppl.sample(mean, seed=0)
    first, second = ppl.Normal(mean, 1), ppl.Normal(mean, 1)
    assert_normal(post.predict(first) - post.predict(second), 0, np.sqrt(2))
    assert np.array_equal(post.predict(first), post.predict(first))
    assert not np.array_equal(post.predict(first), post.predict(first, seed=1))


@methods
def test_missing_entries_are_predicted(method):
    mean = ppl.Normal(0, 1)
    y = ppl.Normal(mean, 1)
    y.condition([1, np.nan, 3])
    post = ppl.sample(mean, method=method, seed=1)
    assert_normal(post.predict(y), 4 / 3, np.sqrt(4 / 3))
    assert_normal(post.draws(y)[..., 1], 4 / 3, np.sqrt(4 / 3))
    assert (post.draws(y)[..., 2] == 3).all()


def test_missing_entries_of_a_vector_are_drawn_given_the_others():
    mean = ppl.Normal(0, 1)
    covariance = np.exp(-0.5 * np.subtract.outer(*[np.array([0, 0.3, 1])] * 2) ** 2)
    f = ppl.MultivariateNormal(mean * np.ones(3), covariance)
    f.condition([2.0, np.nan, 1.0])
    post = ppl.sample(mean, seed=1)
    joint, seen = covariance + 1, [0, 2]
    gain = np.linalg.solve(joint[np.ix_(seen, seen)], joint[seen, 1])
    expected = gain @ [2, 1], np.sqrt(joint[1, 1] - gain @ joint[seen, 1])
    assert_normal(post.predict(f)[..., 1], *expected)
    assert_normal(post.predict(f[1]), *expected)
    assert_normal(post.draws(f)[..., 1], *expected)
    assert (post.draws(f[1]) == post.draws(f)[..., 1]).all()
    assert f not in post.trace.columns  # the sampler is spared the gaps


@pytest.mark.parametrize("infer", [ppl.sample, ppl.exact], ids=["sample", "exact"])
def test_an_observed_table_is_drawn_afresh(infer):
    rain = ppl.Flip(0.5)
    wet = ppl.CPD(rain, {True: ppl.Flip(0.75), False: ppl.Flip(0.25)})
    wet.condition(True)
    post = infer(rain, **({"seed": 1} if infer is ppl.sample else {}))
    assert post.predict(wet).mean() == pytest.approx(0.625, abs=ERRORS / 2)


def test_evidence_that_the_run_left_out_is_not_ignored():
    ours, theirs = ppl.Normal(0, 1), ppl.Normal(0, 1)
    ppl.Normal(theirs, 0.1).condition(3.0)
    post = ppl.sample(ours, draws=10)
    for model in (ppl.Normal(ours + theirs, 1), ppl.Chain(ours, lambda value: theirs + value)):
        with pytest.raises(Unsupported, match="left it out"):
            post.predict(model)


def test_data_observed_after_the_run_does_not_leak_into_predictions():
    mean = ppl.Normal(0, 1)
    post = ppl.sample(mean, seed=1)
    held_out = ppl.Normal(mean, 1)
    held_out.condition([9.0, 9.0])
    assert_normal(post.predict(held_out), 0, np.sqrt(2))


def test_a_prediction_too_large_for_memory_is_refused():
    mean = ppl.Normal(0, 1)
    with pytest.raises(LimitExceeded, match="past the limit"):
        ppl.sample(mean).predict(ppl.Normal(mean, 1, shape=10**6))


@pytest.mark.parametrize("steps", [0, 12])
def test_a_new_program_with_evidence_is_refused(steps):
    @ppl.program
    def reading(seen):
        for _ in range(steps):
            yield ppl.Normal(0, 1)
        level = yield ppl.Normal(mean, 1)
        yield ppl.Normal(level, 1).condition(seen)
        return level

    mean = ppl.Normal(0, 1)
    post = ppl.sample(mean, seed=1)
    assert_normal(post.predict(reading(None)), 0, np.sqrt(2))
    with pytest.raises(Unsupported, match="attaches evidence"):
        post.predict(reading(3.0))


SETTINGS = {"gain": 2.0}


@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.parametrize("run", [ppl.sample, ppl.importance])
def test_a_function_whose_variables_changed_is_not_called_again(monkeypatch, run, traced):
    calls = []

    def scaled(x):
        calls.append(None)
        return SETTINGS["gain"] * (x if traced else float(repr(float(x))))

    level = ppl.Normal(0, 1)
    signal = ppl.Apply(level, scaled)
    ppl.Normal(signal, 1).condition(3.0)
    post, later = (run(level, draws=100, seed=1) for _ in range(2))
    assert post.mean(signal) == pytest.approx(2 * post.mean(level))  # its log has grown
    monkeypatch.setitem(SETTINGS, "gain", 5.0)
    with pytest.raises(Unsupported, match="has changed"):
        later.mean(signal)
