"""Every panel draws every model of the table of cases, and some awkward ones."""

import json
import math
import time

import numpy as np
import pytest
from ppl_widgets import Workbench, still, wire

import ppl
from ppl.live.snapshot import PANELS
from tests.cases import CASES, models_of


def drawn(models, method):
    """A snapshot of all panels, once the run has draws and the work beside it is done."""
    with Workbench(*models, method=method, seed=1, chains=2) as bench:
        run, hub = bench.run, bench._hub
        run.listeners = [lambda: None]
        assert bench.posterior is not None
        bench.pause()
        for _ in range(2):
            hub.snapshot(PANELS)
            run.reviewer.poke()
            while run.reviewer.busy:
                time.sleep(0.005)
        snapshot = hub.snapshot(PANELS)
        for error in filter(None, [run.epoch.error, run.reviewer.trouble]):
            raise error
    json.dumps(wire.pack(snapshot, []), allow_nan=False)
    assert len(snapshot["beliefs"]) == len(run.catalogue.shown)
    assert snapshot["graph"]["nodes"] and snapshot["diagnostics"]["rows"]
    for belief in snapshot["beliefs"]:
        if belief["kind"] == "bars":
            assert sum(row["p"] for row in belief["rows"]) == pytest.approx(1)
        else:
            assert -math.inf < belief["low"] < belief["high"] < math.inf
    return snapshot


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_table_of_cases(case):
    drawn(models_of(case.build()), "auto")


def many_coins():
    return [ppl.Flip(np.linspace(0.1, 0.9, 100))]


def many_values():
    number = ppl.DiscreteUniform(0, 500)
    return [number, ppl.Apply(number, str), ppl.Apply(number, lambda n: n / 7)]


def odd_values():
    coin = ppl.Flip(0.5)
    return [
        ppl.If(coin, None, "text"),
        ppl.If(coin, math.inf, 1.0),
        ppl.Dist((1, ppl.Constant(coin)), (1, ppl.Constant({"a": [1]}))),
        ppl.Apply(coin, lambda heads: np.array(["a", "b"][: 1 + heads])),
        ppl.Apply(coin, lambda heads: np.array(["a", "bc"[heads]])),
        ppl.ListModel([coin, ~coin]),
        ppl.Constant([]),
    ]


def odd_numbers():
    x, coin = ppl.Normal(0, 1), ppl.Flip(0.5)
    seen = ppl.Normal(x, 1, shape=3)
    seen.condition([1, np.nan, 2])
    pinned = ppl.Normal(x, 1)
    pinned.condition(0.5)
    return [
        1e12 + x,
        1e-200 * x,
        ppl.Cauchy(0, 1),
        ppl.If(coin, x, math.inf),
        ppl.If(coin, x, "text"),
        ppl.Pair(x, coin),
        ppl.Chain(coin, lambda heads: ppl.Normal(0, 1, shape=1 + heads)),
        seen,
        pinned,
    ]


def improper_prior():
    mean = ppl.Flat()
    ppl.Normal(mean, 1).condition([1, 2])
    return [mean, ppl.Normal(0, 1)]


@pytest.mark.parametrize(
    ("build", "method"),
    [
        *[(b, m) for b in (many_coins, many_values, odd_values) for m in ("auto", "exact", "smc")],
        *[(b, m) for b in (odd_values, odd_numbers, improper_prior) for m in ("mh",)],
        (odd_numbers, "auto"),
        (odd_numbers, "importance"),
        (improper_prior, "auto"),
    ],
)
def test_awkward_values(build, method):
    snapshot = drawn(build(), method)
    assert len(still.figure(snapshot).axes) >= len(snapshot["beliefs"])
