import gc
import pickle
import threading
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import ppl
from ppl.errors import BadType, BadValue, Unsupported
from ppl.inference import latents
from ppl.inference.posterior import Posterior
from ppl.inference.trace import Trace, as_array
from ppl.structure.draws import Batch, Column
from ppl.structure.problem import Problem

pytestmark = pytest.mark.filterwarnings("error")


def holding(values, name="x", **options):
    """A posterior of one model, with these draws in two chains."""
    model = ppl.Normal(0, 1, name=name)
    cells = np.fromiter(values, object, len(values)).reshape(2, -1, 1)
    trace = Trace({model: Column(0, 0)}, [Batch((c,), {"lp": np.zeros(len(c))}) for c in cells])
    return model, Posterior(Problem.of([model]), trace, (), **options)


def test_weights_count_everywhere():
    weights = np.tile([0.0, 1.0, 3.0, 0.0], 50)
    with np.errstate(divide="ignore"):
        x, post = holding([np.nan, 0.0, 4.0, 9.0] * 50, log_weights=np.log(weights).reshape(2, -1))
    assert post.mean(x) == pytest.approx(3)
    assert post.std(x) == pytest.approx(np.sqrt(3))
    assert post.prob(x, 4) == post.prob(x > 1) == pytest.approx(0.75)
    assert post.frequencies(x) == pytest.approx({0.0: 0.25, 4.0: 0.75})
    assert post.quantile(x, [0.2, 0.3]).tolist() == [0, 4]
    assert post.draws(x).mean() == post.predict(x + 0).mean() == pytest.approx(3)
    assert post.summary().loc["x", ["mean", "ess"]].tolist() == pytest.approx([3, 80])
    assert not post.converged


@dataclass
class Point:
    x: int


class Plain:
    pass


@pytest.mark.parametrize(
    ("pair", "labels"),
    [
        ((False, True), ["x = False", "x = True"]),
        (("a", "b"), ["x = a", "x = b"]),
        (((1, True), (2, False)), ["x = (1, True)", "x = (2, False)"]),
        (([1], [1, 2]), ["x = [1]", "x = [1, 2]"]),
        ((None, 2), ["x = None", "x = 2"]),
        ((Point(1), Point(2)), ["x = Point(x=1)", "x = Point(x=2)"]),
        ((Plain(), Plain()), ["x = Plain #0", "x = Plain #1"]),
    ],
    ids=lambda given: type(given[0]).__name__,
)
def test_values_that_are_not_numbers_get_frequency_tables(pair, labels):
    x, post = holding([pair[0], pair[1], pair[1], pair[1]] * 10)
    table = post.summary()
    assert table["mean"].to_dict() == dict(zip(labels, [0.25, 0.75], strict=True))
    assert not table.isna().any().any()
    assert post.prob(x, pair[1]) == 0.75
    assert sorted(post.frequencies(x).values()) == [0.25, 0.75]


def test_a_long_frequency_table_lumps_its_tail():
    _, post = holding([str(i) for i in range(100)])
    table = post.summary()
    assert table.index[-1] == "x = any of 76 others"
    assert table["mean"].sum() == pytest.approx(1)


def test_objects_go_by_their_path():
    class Firm:
        def __init__(self):
            self.bid = ppl.Flip(0.5)

    firms = [Firm(), Firm()]
    post = ppl.sample(firms=firms, winner=ppl.Dist((1, firms[0]), (1, firms[1])), seed=1)
    assert {"winner = firms[0]", "winner = firms[1]"} <= set(post.summary().index)


def test_lists_of_numbers_are_vectors():
    x, post = holding([[0.0, 1.0], [2.0, 1.0]] * 4)
    assert post.mean(x).tolist() == [1, 1]
    assert post.summary()["note"].to_dict() == {"x[0]": "", "x[1]": "never varied"}


@pytest.mark.parametrize("method", ["auto", "mh"])
def test_fixed_is_said_only_where_structure_proves_it(method):
    seen = ppl.Flip(0.5)
    seen.condition(True)
    models = {"two": ppl.Constant(0.1) * 20, "seen": seen, "rare": ppl.Flip(1e-12)}
    post = ppl.sample(**models, other=ppl.Flip(0.5), method=method, seed=1)
    table = post.summary()
    assert table["note"].tolist() == ["fixed", "fixed", "never varied", "", ""]
    assert not table.isna().any().any()
    assert post.converged
    assert ppl.sample(two=models["two"], method=method).converged


def test_infinite_values_give_no_warning():
    x, post = holding([1.0, 2.0, np.inf, 3.0] * 4)
    assert post.mean(x) == post.std(x) == np.inf
    assert not post.summary().isna().any().any()


def test_a_question_of_the_wrong_sort_is_refused_rather_than_answered_with_zero():
    for values, wrong in [(["True", "False"], True), ([0.5, 1.5], True), ([1, 2], "1")]:
        x, post = holding(values)
        with pytest.raises(BadValue, match="x takes values such as"):
            post.prob(x, wrong)
    x, post = holding(["a", "b"])
    with pytest.raises(BadType, match="not numbers"):
        post.mean(x)
    with pytest.raises(BadValue, match=r"Try one of \['x'\]"):
        post.mean("y")


def test_arrays_get_a_probability_for_each_entry_or_for_a_whole_value():
    x, post = holding([np.array([True, True]), np.array([True, False])])
    assert post.prob(x).tolist() == [1, 0.5]
    assert post.prob(x, [True, False]) == post.prob(x, all) == 0.5


@pytest.mark.parametrize("method", ["auto", "mh"])
def test_models_built_later_are_computed_from_the_same_draws(method):
    a, b = ppl.Normal(0, 1), ppl.Flip(0.5)
    post = ppl.sample(a, b, method=method, draws=100, seed=1)
    later = ppl.If(b, ppl.Apply(a, abs), ppl.Chain(a, lambda value: ppl.Constant(-value)))
    expected = np.where(post.draws(b), abs(post.draws(a)), -post.draws(a))
    assert np.array_equal(post.draws(later), expected)
    with pytest.raises(Unsupported, match="predict"):
        post.mean(a + ppl.Normal(0, 1))


def test_editing_the_draws_does_not_change_the_result():
    x = ppl.Normal(0, 1)
    post = ppl.sample(x, draws=20)
    before = post.mean(x), post.mean(x + 1)
    post.draws(x)[:] = 7
    post.draws(x + 1)[:] = 7
    assert (post.mean(x), post.mean(x + 1)) == before


@pytest.mark.parametrize("method", ["auto", "mh"])
def test_later_edits_do_not_change_the_result(method):
    noise, shift = ppl.Knob(0.1, 0, 100), ppl.Knob(0, 0, 100)
    mean = ppl.Normal(0, 10, name="mean")
    y = ppl.Normal(ppl.Apply(mean, lambda m: m + shift.value), noise, name="y")
    seen = y.condition([1.0, 1.1])
    post, twin = (ppl.sample(mean, method=method, draws=200, seed=1) for _ in range(2))
    before = repr(twin), twin.predict(y), twin.mean(y), twin.mean(mean * noise)
    noise.value = shift.value = 50
    seen.change([7.0, 8.0])
    mean.intervene(3)
    after = repr(post), post.predict(y), post.mean(y), post.mean(mean * noise)
    assert all(map(np.array_equal, before, after, strict=True))


def test_an_observation_keeps_its_shape_after_its_data_is_removed():
    mean = ppl.Normal(0, 10)
    y = ppl.Normal(mean, 1)
    seen = y.condition([1.0, 2.0, 3.0])
    post = ppl.sample(mean, draws=10)
    seen.remove()
    assert post.predict(y).shape == (4, 10, 3)


def test_the_display_lists_evidence_gaps_and_plan_as_text():
    markup = "<img src=x onerror=alert(1)>"
    mean = ppl.Normal(0, 1, name=markup)
    assert "No evidence used." in repr(ppl.sample(mean, draws=10))
    ppl.Normal(mean, 1, name=markup + "y").condition([1, np.nan, 3])
    post = ppl.sample(mean, word=ppl.Dist((1, markup), (1, "b")), seed=1)
    assert "test_posterior.py" in post.evidence[0].origin
    assert "1 entry is missing" in str(post.summary())
    assert all(part in repr(post) for part in (markup, "converged", "Evidence used: 1", "Plan"))
    assert "<img" not in post._repr_html_() + post.summary()._repr_html_()
    assert "&lt;img" in post._repr_html_()


def test_the_display_of_a_large_result_is_short():
    post = ppl.sample(x=ppl.Normal(0, 1, shape=500), draws=10)
    assert len(repr(post).splitlines()) < 45
    assert len(post.summary()) == 500


def test_a_posterior_pickles():
    x = ppl.Normal(0, 1, name="x")
    post = ppl.sample(x, draws=10)
    assert pickle.loads(pickle.dumps(post)).mean("x") == post.mean(x)


def test_an_unrecorded_model_comes_from_replaying_the_run(monkeypatch):
    monkeypatch.setattr(latents, "CHEAP_NUMBERS", 0)
    z = ppl.Normal(0, 1, shape=3)
    total = z.sum()
    ppl.Normal(total, 1).condition(2.0)
    post = ppl.sample(total)
    assert z not in post.trace.columns
    assert post.draws(z).sum(axis=-1) == pytest.approx(post.draws(total))


def test_as_array_keeps_what_is_not_a_plain_number():
    assert as_array([(1, 2), (3, 4)]).tolist() == [(1, 2), (3, 4)]
    assert as_array([np.zeros(2), np.zeros(3)]).shape == (2,)


@pytest.mark.parametrize("infer", ["forward", "importance", "smc", "advi", "most_probable"])
def test_every_method_shows_itself_and_predicts(infer):
    mean = ppl.Normal(0, 1, name="mean")
    y = ppl.Normal(mean, 1, name="y")
    y.condition([1.0, 2.0])
    post = getattr(ppl, infer)(mean)
    assert "mean" in repr(post)
    assert "nan" not in repr(post).lower()
    assert "<table" in post._repr_html_()
    assert post.predict(y).shape == (*post.draws(mean).shape, 2)


def test_results_that_are_dropped_leave_nothing_behind():
    mean = ppl.Normal(0, 1)
    ppl.Normal(mean, 1).condition([1.0, 2.0])

    def run():  # in a frame of its own, as naming a model snapshots its caller's locals
        post = ppl.sample(mean, method="nuts", draws=3000)
        return weakref.ref(post.trace.batches[0].stats["lp"])

    blocks = [run() for _ in range(5)]
    for thread in threading.enumerate():
        if thread.name.startswith("ppl-chain"):
            thread.join()
    gc.collect()
    assert [block() is None for block in blocks] == [True] * 5
