"""The table of a posterior: a row for each number, and for each outcome of anything else."""

import html
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppl.inference.diagnostics import MIN_DRAWS, NOT_STUCK, ess_of_mean, measure
from ppl.inference.labels import cell_labels, value_labels
from ppl.inference.outcomes import Outcomes
from ppl.inference.trace import as_numbers, categories
from ppl.inference.verdict import GROUP_SIZE
from ppl.model.core import Model

if TYPE_CHECKING:
    from ppl.inference.posterior import Posterior

LEVELS = {"5%": 0.05, "50%": 0.5, "95%": 0.95}
MAX_OUTCOMES = 24  # rows of one frequency table; the rarer outcomes share a last row
FORMATS = {"ess": "{:,.0f}", "ess_bulk": "{:,.0f}", "ess_tail": "{:,.0f}", "r_hat": "{:.3f}"}


class Summary(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that shows the posterior's notes, `attrs["notes"]`, under its rows."""

    def to_string(self, buf: Any = None, **options: Any) -> Any:
        text = super().to_string(buf, **(self._formats() | options))
        return text if buf is not None else "\n".join([text, *self.attrs.get("notes", ())])

    def _repr_html_(self) -> str:
        limit = pd.get_option("display.max_rows")
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", ()))
        table = self.to_html(max_rows=limit, **self._formats())
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'

    def _formats(self) -> dict[str, Any]:
        formatters = {name: FORMATS[name].format for name in self.columns if name in FORMATS}
        return {"formatters": formatters, "float_format": "{:.4g}".format}


class Rows(NamedTuple):
    """The rows of one model. The row of an outcome describes its indicator."""

    labels: list[str]
    figures: NDArray[Any]  # a column for each row: the mean, the sd and the quantiles
    cells: NDArray[Any] | None  # (row, chain, draw), for Markov chains
    fixed: bool
    numeric: bool


def summarise(
    post: Posterior, names: Mapping[str, Model[Any]], limit: int | None = None
) -> Summary:
    """The table of the named models, cut off after `limit` rows."""
    tables, any_numeric = [], False
    for group in _grouped(post, names, limit):
        tables.append(_table(post, group))
        any_numeric |= any(rows.numeric for rows in group)
    table = Summary(pd.concat(tables) if tables else pd.DataFrame(columns=["mean", "sd", "note"]))
    if not any_numeric:
        table = Summary(table.drop(columns=list(LEVELS), errors="ignore"))
    table.attrs["notes"] = post.notes
    return table


def _grouped(
    post: Posterior, names: Mapping[str, Model[Any]], limit: int | None
) -> Iterator[list[Rows]]:
    """Models' rows, in groups large enough to measure efficiently."""
    group: list[Rows] = []
    room, size = 2**62 if limit is None else limit, 0
    for name, model in names.items():
        if room <= 0:
            break
        group.append(rows := _rows(post, name, model, room))
        room -= len(rows.labels)
        size += 0 if rows.cells is None else rows.cells.size
        if size >= GROUP_SIZE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _is_markov(post: Posterior) -> bool:
    if post.exact or post.independent or post.trace_weights is not None:
        return False
    return post.trace.draws >= MIN_DRAWS


def _rows(post: Posterior, name: str, model: Model[Any], room: int) -> Rows:
    outcomes = post.outcomes(model).possible()
    draws = post.draws(model) if _is_markov(post) else None
    numbers = as_numbers(outcomes.values)
    is_coin = outcomes.values.dtype == bool and outcomes.values.ndim == 1
    is_label = numbers is None or (outcomes.values.dtype == object and numbers.dtype.kind != "f")
    if is_coin or is_label:
        merged = outcomes.merged()
        if numbers is None or len(merged.values) <= MAX_OUTCOMES:
            return _outcome_rows(post, name, merged, draws, post.problem.is_fixed(model))
    assert numbers is not None
    labels = list(islice(cell_labels(name, numbers.shape[1:]), room))
    flat = Outcomes(numbers, outcomes.weights).entries(len(labels))
    with np.errstate(invalid="ignore"):
        figures = np.array([flat.mean(), flat.std(), *flat.quantiles(list(LEVELS.values()))])
    if draws is not None:
        cells = np.asarray(as_numbers(draws)).reshape(*draws.shape[:2], -1)[..., : len(labels)]
        draws = np.moveaxis(cells, 2, 0)
    return Rows(labels, figures, draws, post.problem.is_fixed(model), numeric=True)


def _outcome_rows(
    post: Posterior, name: str, merged: Outcomes, draws: NDArray[Any] | None, fixed: bool
) -> Rows:
    weights, values = np.asarray(merged.weights), merged.items()
    shown = np.sort(np.argsort(-weights, kind="stable")[:MAX_OUTCOMES])
    labels = [
        f"{name} = {label}" for label in value_labels(post.names_of, [values[i] for i in shown])
    ]
    shares = weights[shown]
    if draws is not None:
        flat = draws.reshape(-1, *draws.shape[2:])
        codes = np.searchsorted(values, flat) if flat.dtype == bool else _codes(values, flat)
        draws = codes.reshape(draws.shape[:2]) == shown[:, None, None]
    if len(values) > MAX_OUTCOMES:
        labels.append(f"{name} = any of {len(values) - MAX_OUTCOMES:,} others")
        shares = np.append(shares, max(0, 1 - shares.sum()))
        draws = draws if draws is None else np.concatenate([draws, ~draws.any(0, keepdims=True)])
    quantiles = [1 - shares < level for level in LEVELS.values()]
    figures = np.array([shares, np.sqrt(shares * (1 - shares)), *quantiles])
    return Rows(labels, figures, draws, fixed, numeric=False)


def _codes(values: list[Any], draws: NDArray[Any]) -> NDArray[np.intp]:
    return categories([*values, *Outcomes(draws).items()])[1][len(values) :]


def _table(post: Posterior, group: list[Rows]) -> pd.DataFrame:
    figures = np.concatenate([rows.figures for rows in group], axis=1)
    columns: dict[str, Any] = dict(zip(["mean", "sd", *LEVELS], figures, strict=True))
    fixed = np.repeat([rows.fixed or post.exact for rows in group], [len(r.labels) for r in group])
    spread = columns["sd"]
    notes = np.where(spread != 0, "", np.where(fixed, "fixed", "never varied")).astype(object)
    if _is_markov(post) and len(spread):
        cells = np.concatenate([rows.cells for rows in group if rows.cells is not None])
        found = _measure(cells)
        columns["mcse"] = spread / np.sqrt(found[0] * (1 - 1 / cells[0].size))
        columns |= dict(zip(["ess_bulk", "ess_tail", "r_hat"], found[1:4], strict=True))
        for row in np.flatnonzero(found[4] != NOT_STUCK):
            notes[row] = f"chain {found[4, row]:.0f} is stuck"
    elif not post.exact and (post.independent or post.trace_weights is not None):
        columns["mcse"] = spread / math.sqrt(post.effective_draws)
        columns["ess"] = post.effective_draws
    labels = [label for rows in group for label in rows.labels]
    return pd.DataFrame(columns | {"note": notes}, index=labels)


def _measure(cells: NDArray[Any]) -> NDArray[Any]:
    """A column for each cell: the ESS of its mean, bulk and tail ESS, R-hat, and a stuck chain."""
    step, parts = max(1, GROUP_SIZE // cells[0].size), []
    for start in range(0, len(cells), step):
        chunk = np.ascontiguousarray(cells[start : start + step])
        found = measure(chunk)
        usable = chunk.dtype != bool and np.isfinite(chunk).all()
        of_mean = ess_of_mean(chunk) if usable else found.ess_bulk
        parts.append([of_mean, found.ess_bulk, found.ess_tail, found.rhat, found.stuck])
    return np.concatenate(parts, axis=1)
