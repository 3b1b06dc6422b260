"""The diagnostics of the shown models, as plain data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.inference.diagnostics import measure
from ppl.inference.posterior import Posterior
from ppl.inference.verdict import LP_DIGITS, MAX_RHAT, MIN_ESS
from ppl.live.cards import Data
from ppl.live.traces import MAX_POINTS, bounds
from ppl.model.core import Model

MAX_ROWS = 12  # for one model
CURVES = {
    "elbo": "ELBO, by step of the optimiser",
    "stage_ess": "ESS of the particles, after each piece of evidence",
}


def table(posterior: Posterior, names: Mapping[str, Model[Any]]) -> Data:
    """A row for each number or outcome, the plan, and the progress of a method with no chains."""
    from ppl.inference.summary import summarise

    rows = []
    for name, model in names.items():
        frame = summarise(posterior, {name: model}, limit=MAX_ROWS)
        records = frame.reset_index(names="name").to_dict("records")
        is_coin = [row["name"] for row in records] == [f"{name} = False", f"{name} = True"]
        rows += [row | {"poor": _poor(row)} for row in records[is_coin:MAX_ROWS]]
    rows += _log_density(posterior) if rows and "r_hat" in rows[0] else []
    plan = [step._asdict() for step in posterior.plan]
    return {"rows": rows, "plan": plan, "notes": posterior.notes, "curve": _curve(posterior)}


def _log_density(posterior: Posterior) -> list[Data]:
    """The verdict takes in the log density too."""
    lp = posterior.trace.stat("lp").round(LP_DIGITS)
    found = measure(lp[None])
    row = {"name": "log density", "mean": lp.mean(), "r_hat": found.rhat[0]}
    row |= {"ess_bulk": found.ess_bulk[0], "ess_tail": found.ess_tail[0]}
    return [row | {"poor": _poor(row)}] if found.varied[0] else []


def _poor(row: Data) -> list[str]:
    short = [key for key in ("ess", "ess_bulk", "ess_tail") if row.get(key, math.inf) < MIN_ESS]
    return short + ["r_hat"] * bool(row.get("r_hat", 1) > MAX_RHAT)


def _curve(posterior: Posterior) -> Data | None:
    for key, name in CURVES.items():
        if np.ndim(values := posterior.details.get(key, 0)) == 1 and len(values):
            stride = math.ceil(len(values) / MAX_POINTS)
            values = np.asarray(values, float)[::stride]
            floor = np.nanquantile(values, 0.03, method="lower") if key == "elbo" else 0
            low, high = bounds(np.append(values[values > floor], floor))
            return {"name": name, "values": values, "stride": stride, "low": low, "high": high}
    return None
