import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ppl
from ppl.live import outline, traces
from ppl.live.layout import place
from ppl.live.run import Run
from ppl.live.snapshot import PANELS, Snapshots
from ppl.live.status import likelihood


@pytest.fixture
def settled(until):
    """A snapshot of a converged run that someone looks at, with its priors and exact marks."""

    def take(run, snapshots=None, panels=("beliefs",)):
        run.listeners = [lambda: None]
        run.wait()
        run.reviewer.poke()
        until(lambda: not run.reviewer.busy)
        assert run.reviewer.trouble is None
        return (snapshots or Snapshots(run)).take(panels)

    return take


def test_bars_carry_the_error_the_prior_the_last_posterior_and_the_truth(lawn, runs, settled):
    run = runs(*lawn, method="gibbs")
    run.edit.observe(lawn[2], True)
    before = run.wait().prob(lawn[0])
    run.edit.observe(lawn[1], True)
    shown = settled(run)
    true = shown["beliefs"][0]["rows"][0]
    assert (true["label"], true["before"]) == ("True", pytest.approx(before))
    assert (true["prior"], true["exact"]) == pytest.approx((0.3, 0.0297 / 0.2817))
    assert true["p"] == pytest.approx(run.posterior.prob(lawn[0]))
    assert true["error"] == pytest.approx(
        run.posterior.summary().loc["rain = True", "mcse"], rel=0.1
    )
    assert [row["mark"] for row in shown["beliefs"][1]["rows"]] == ["observed", None]
    assert shown["likelihood"] == {"name": "Probability of the evidence", "text": "0.2817"}


@pytest.mark.parametrize("method", ["auto", "importance"])
def test_a_histogram_matches_the_density_and_weights_count(runs, settled, method):
    mean = ppl.Normal(0, 1, name="mean")
    ppl.Normal(mean, 1).condition(2)
    (belief,) = settled(runs(mean, method=method))["beliefs"]
    edges = np.linspace(belief["low"], belief["high"], len(belief["heights"]) + 1)
    for key, truth in [("heights", stats.norm(1, 0.5**0.5)), ("prior", stats.norm(0, 1))]:
        wanted = truth.cdf(edges[1:]) - truth.cdf(edges[0])
        assert np.cumsum(belief[key]) == pytest.approx(wanted, abs=2 / 1000**0.5)


@dataclass
class Point:
    x: int


@pytest.mark.parametrize("method", ["auto", "mh"])
def test_each_kind_of_value_gets_its_picture(runs, until, method):
    coin = ppl.Flip(0.5)
    models = {
        "word": ppl.Dist((1, "b"), (1, "a")),
        "pair": ppl.Pair(coin, ~coin),
        "thing": ppl.If(coin, Point(1), Point(2)),
        "half": ppl.If(coin, 0.5, 1.5),
        "count": ppl.Poisson(100),
        "spread": ppl.Normal(0, 1),
        "grid": ppl.Normal(0, 1, shape=(7, 7)),
        "ragged": ppl.Apply(coin, lambda heads: [1] * (1 + heads)),
        "constant": ppl.Constant(3.5),
    }
    run = runs(named=models, method=method, speed=None)
    run.listeners = [lambda: None]
    run.start()
    until(lambda: run.epoch.draws and run.epoch.draws.made > 100 and run.reviewer.priors)
    shown = Snapshots(run).take(PANELS)
    beliefs = {belief["name"]: belief for belief in shown["beliefs"]}
    bars = {name: belief["rows"] for name, belief in beliefs.items() if belief["kind"] == "bars"}
    labels = {name: {row["label"] for row in rows if row["p"]} for name, rows in bars.items()}
    assert labels["word"] == {"a", "b"}
    assert labels["pair"] == {"(True, False)", "(False, True)"}
    assert labels["thing"] == {"Point(x=1)", "Point(x=2)"}
    assert labels["half"] == {"0.5", "1.5"}
    assert labels["ragged"] == {"[1]", "[1, 1]"}
    assert beliefs["count"]["kind"] == beliefs["spread"]["kind"] == "histogram"
    assert beliefs["grid"]["note"] == "first 40 of 49"
    assert beliefs["grid"]["rows"][8]["label"] == "[1, 1]"


def test_traces_stay_small_and_mark_each_edit(lawn, runs, settled):
    run = runs(*lawn, method="gibbs")
    snapshots = Snapshots(run)
    for model in lawn[1:]:
        settled(run, snapshots)
        run.edit.observe(model, True)
    found = settled(run, snapshots, ["chains"])["traces"]
    assert [trace["name"] for trace in found] == ["rain", "sprinkler", "wet", "log density"]
    segments = found[2]["segments"]
    assert [segment["edit"] for segment in segments] == ["", "sprinkler = True", "wet = True"]
    assert segments[2]["values"].all() and not segments[1]["values"].all()
    assert segments[2]["values"].shape[1] <= traces.MAX_POINTS
    assert segments[2]["warmup"] == run.epoch.sampler.warmup


def test_what_has_not_changed_is_the_same_object(lawn, runs, settled):
    run = runs(*lawn)
    snapshots = Snapshots(run)
    first, second = settled(run, snapshots), snapshots.take()
    assert all(second[name] is section for name, section in first.items())


class Person:
    def __init__(self, weather):
        self.out = ppl.If(weather, ppl.Flip(0.2), ppl.Flip(0.8))
        self.wet = self.out & weather


def test_the_graph_groups_objects_and_folds_repeats(runs, settled):
    rain = ppl.Flip(0.3, name="rain")
    ann, crowd = Person(rain), [Person(rain) for _ in range(50)]
    ppl.Pair(ann.out, crowd[7].out).constrain(lambda pair: 1.0 + (pair[0] == pair[1]))
    run = runs(rain, named={"ann": ann, "crowd": crowd}, method="exact")
    run.catalogue.select(run.catalogue.search("crowd[7].out")[0])
    graph = settled(run, panels=["graph"])["graph"]
    assert {group["label"] for group in graph["groups"]} == {"ann", "crowd × 50"}
    names = {node["name"] for node in graph["nodes"]}
    assert names == {"rain", "ann.out", "ann.wet", "crowd[7].out", "crowd[0].wet"}
    assert [edge["directed"] for edge in graph["edges"]] == [True] * 6 + [False]


def test_the_graph_draws_censored_and_repeated_data_as_nodes(runs, settled):
    mean, sd = ppl.Normal(0, 1, name="mean"), ppl.HalfNormal(1, name="sd")
    clipped = np.maximum(ppl.Normal(mean, sd, shape=3), 0)
    clipped.condition([0, 0.4, 1.2])
    for y in (0.1, 0.5):
        ppl.Normal(mean, sd).condition(y)
    graph = settled(runs(mean, sd), panels=["graph"])["graph"]
    assert [node["mark"] for node in graph["nodes"]] == [None, None, "observed", "observed"]
    assert [edge["directed"] for edge in graph["edges"]] == [True] * 4
    assert [group["label"] for group in graph["groups"]] == ["× 2"]


def test_evidence_inside_a_program_has_its_weight_shown(runs):
    @ppl.program
    def biased():
        heads = yield ppl.Flip(0.25)
        yield ppl.require(heads)
        return heads

    for model, shown in ((biased(), "0.25"), (ppl.Flip(0.3), None)):
        run = runs(model, method="exact")
        run.wait()
        assert (likelihood(run.epoch) or {}).get("text") == shown


def test_an_observation_moves_no_node(runs, settled, reference):
    net = ppl.read_network(reference / "networks" / "alarm.bif")
    run = runs(net, method="exact")

    def places():
        graph = settled(run, panels=["graph"])["graph"]
        return [(node["name"], node["x"], node["y"]) for node in graph["nodes"]], graph["edges"]

    before = places()
    run.edit.observe(net["BP"], "LOW")
    assert places() == before


def test_a_large_graph_shows_the_neighbours_of_the_selected_model(runs, settled):
    names = ["".join(letters) for letters in itertools.product("abcdef", repeat=3)]
    chain = [ppl.Flip(0.5, name=names[0])]
    for name in names[1:]:
        chain.append(ppl.If(chain[-1], ppl.Flip(0.9), ppl.Flip(0.1), name=name))
    run = runs(chain, method="exact")
    run.catalogue.select(chain[-1])
    graph = settled(run, panels=["graph"])["graph"]
    assert [node["name"] for node in graph["nodes"]] == names[-outline.MAX_NODES :]


@given(st.integers(1, 25), st.lists(st.tuples(st.integers(0, 24), st.integers(0, 24)), max_size=40))
def test_boxes_never_overlap_and_causes_lie_above_effects(count, pairs):
    edges = [(a, b) for a, b in pairs if a != b and max(a, b) < count]
    boxes = place([(3 + i % 4, 2 + i % 3) for i in range(count)], edges, across=4).boxes
    assert all(boxes[a].y + boxes[a].height < boxes[b].y for a, b in edges if a < b)
    for a, b in itertools.combinations(boxes, 2):
        assert a.y != b.y or a.x + a.width < b.x or b.x + b.width < a.x


def test_a_long_list_of_evidence_is_cut_to_what_matters(runs, settled):
    coins = [ppl.Flip(0.5) for _ in range(100)]
    for a, b in itertools.pairwise(coins):
        ppl.Pair(a, b).constrain(lambda pair: 1.0 + (pair[0] == pair[1]))
    run = runs(named={"coins": coins}, method="exact")
    run.edit.observe(coins[9], True)
    run.catalogue.select(coins[99])
    evidence = settled(run)["evidence"]
    texts = [item["text"] for item in evidence["items"]]
    assert texts[:2] == ["coins[9] = True", "weight on Pair(coins[98], coins[99])"]
    assert len(texts) + evidence["more"] == 100


def test_evidence_on_a_model_that_has_no_card_goes_by_its_variable(settled):
    rate = ppl.Beta(2, 2)
    nights = ppl.Binomial(10, rate)
    nights.condition(7)
    run = Run([rate])
    assert [item["text"] for item in settled(run)["evidence"]["items"]] == ["nights = 7"]


def test_the_diagnostics_of_an_epoch_do_not_outlive_it(lawn, runs, until, monkeypatch):
    monkeypatch.setattr("ppl.live.snapshot.table", lambda posterior, names: {"rows": list(names)})
    run = runs(*lawn, method="mh")
    snapshots = Snapshots(run)
    run.start()
    until(lambda: snapshots.take(["diagnostics"]).get("diagnostics"))
    run.pace(1)
    run.edit.observe(lawn[2], True)
    assert until(lambda: run.epoch.draws).warming
    assert snapshots.take(["diagnostics"])["diagnostics"] is None
