"""Whether a run can be trusted, in plain words."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.inference.diagnostics import MIN_DRAWS, NOT_STUCK, Figures, gather, measure
from ppl.inference.trace import Trace, as_numbers, categories

if TYPE_CHECKING:
    from ppl.model.core import Model

MAX_RHAT = 1.01
MIN_ESS = 1000
GROUP_SIZE = 2**18  # values measured at a time, so that they stay in the processor's cache
QUICK_GROUPS = 3  # a quick check that has failed stops after this many groups
WATCHED_CATEGORIES = 8  # of a value that is no number, the commonest outcomes are measured
RARE = 100  # of those, one rarer than one in this many is left out
LP_DIGITS = 7  # rounding drift in an incrementally updated log density is not movement
LOG_DENSITY = "the log density"


class Verdict(NamedTuple):
    """A judgement of a run. `rhat` and `ess` are the worst figures, and `worst` their model.

    >>> coin = ppl.Flip(0.5)
    >>> print(ppl.sample(coin, seed=1).verdict)
    converged: 4,000 independent draws
    """

    converged: bool
    text: str
    rhat: float = 1.0
    ess: float = 0.0
    worst: str | None = None
    divergences: int = 0

    def __str__(self) -> str:
        return self.text


class Group(NamedTuple):
    """Cells that are measured together."""

    names: Sequence[str]  # the model of each cell, or a single name for all
    load: Callable[[], NDArray[Any]]  # shaped (cell, chain, draw)


def judge(
    trace: Trace,
    names: Mapping[str, Model[Any]],
    is_fixed: Callable[[Model[Any]], bool] = lambda model: False,
    independent: bool = False,
    after: Verdict | None = None,
) -> Verdict:
    """Judge the named models and the log density. `is_fixed` says that a model cannot vary.

    Given the verdict `after` which these draws were added, the check is quick: it starts with the
    model that was worst then, and on failure its figures may not be the worst of all.
    """
    if independent:
        return judge_size(trace.chains * trace.draws, "{:,.0f} independent draws")
    if trace.draws < MIN_DRAWS:
        return Verdict(False, f"not converged: too few draws to tell ({trace.draws} a chain)")
    if len(recorded := {k: m for k, m in names.items() if m in trace.columns}) < len(names):
        shown = set(recorded.values())  # the others are drawn afterwards, from all of these
        unnamed = (model for model in trace.columns if model not in shown)
        names = recorded | {f"{model.label} #{k + 1}": model for k, model in enumerate(unnamed)}
    groups = list(cell_groups(trace, names))
    if after is not None:
        groups.sort(key=lambda group: after.worst not in group.names)
    measured: list[Figures] = []
    owners: list[str] = []
    failed = False
    for group in groups:
        measured.append(figures := measure(group.load()))
        owners += list(group.names) * (len(figures.rhat) // len(group.names))
        failed = failed or bool(_shortfalls(figures).max() > 1)
        if failed and after is not None and len(measured) >= QUICK_GROUPS:
            break
    if measured and (figures := gather(measured)).varied.any():
        return _judge_figures(figures, owners, trace.total("diverging"))
    if all(map(is_fixed, names.values())):
        return Verdict(True, "converged: every reported model is fixed", ess=math.inf)
    text = f"not converged: nothing varied in {trace.draws:,} draws a chain"
    return Verdict(False, f"{text}, so the chains are frozen or only one state is likely", math.inf)


def judge_size(ess: float, template: str) -> Verdict:
    """The verdict on draws that need no mixing. `template` puts their ESS into words."""
    if ess >= MIN_ESS:
        return Verdict(True, f"converged: {template.format(ess)}", ess=ess)
    return Verdict(False, f"not converged: {template.format(ess)}, short of {MIN_ESS:,}", ess=ess)


def shortfall(rhat: Any, ess: Any) -> Any:
    """How many times longer a run must be to meet both targets, if it mixes as it has so far."""
    return np.maximum((rhat - 1) / (MAX_RHAT - 1), MIN_ESS / np.maximum(ess, 1))


def _shortfalls(figures: Figures) -> Any:
    return shortfall(figures.rhat, np.minimum(figures.ess_bulk, figures.ess_tail))


def _judge_figures(figures: Figures, owners: list[str], divergences: int) -> Verdict:
    rhat = float(figures.rhat.max())
    ess = float(min(figures.ess_bulk.min(), figures.ess_tail.min()))
    worst = owners[int(_shortfalls(figures).argmax())]
    shown = f"{rhat:.3f}" if rhat < 100 else "over 100"
    numbers = f"ESS {float(f'{ess:.2g}') if ess >= MIN_ESS else int(ess):,.0f}, R-hat {shown}"
    diverged = f"{divergences:,} divergence{'s' * (divergences != 1)}"
    stuck = np.flatnonzero(figures.stuck != NOT_STUCK)
    if figures.overflows.any():
        worst, rhat = owners[figures.overflows.argmax()], math.inf
        fault = f"not converged: {worst} runs off to infinity, as in an improper posterior"
    elif len(stuck):
        worst = owners[stuck[-1]]
        fault = f"chain {figures.stuck[stuck[-1]]} is stuck: {worst} never moved in it ({numbers})"
    elif rhat > MAX_RHAT:
        fault = f"not converged: the chains disagree on {owners[figures.rhat.argmax()]} ({numbers})"
    elif ess < MIN_ESS:
        fault = f"not converged: too few effective draws of {worst} ({numbers})"
    elif divergences:
        fault = f"not converged: the chains may miss a narrow region ({numbers})"
    else:
        return Verdict(True, f"converged: {numbers}", rhat, ess, worst)
    text = f"{fault}; {diverged}" if divergences else fault
    return Verdict(False, text, rhat, ess, worst, divergences)


def cell_groups(trace: Trace, names: Mapping[str, Model[Any]]) -> Iterator[Group]:
    """The log density and every cell of the named models, as numbers."""
    if "lp" in trace.stat_names:
        yield Group([LOG_DENSITY], lambda: trace.stat("lp").round(LP_DIGITS)[None])
    if "arrangement" in trace.stat_names:
        yield Group(["the arrangement of the components"], lambda: trace.stat("arrangement")[None])
    blocks = trace.batches[0].blocks
    plain: list[tuple[list[str], list[int]]] = [([], []) for _ in blocks]
    ordered: dict[int, bool] = {id(None): True}
    for name, model in names.items():
        block, start, shape, domain, _ = trace.columns[model]
        if id(domain) not in ordered:
            ordered[id(domain)] = _codes_keep_order(domain or ())
        size = math.prod(shape)
        if size and (blocks[block].dtype == object or not ordered[id(domain)]):
            yield Group([name], partial(_decoded_cells, trace, model))
        else:
            plain[block][0].extend([name] * size)
            plain[block][1].extend(range(start, start + size))
    step = max(1, GROUP_SIZE // (trace.chains * trace.draws))
    for block, (owners, cells) in enumerate(plain):
        for i in range(0, len(cells), step):
            yield Group(
                owners[i : i + step], partial(_raw_cells, trace, block, cells[i : i + step])
            )


def _codes_keep_order(domain: tuple[Any, ...]) -> bool:
    """Whether indices into a domain can stand for its values in rank diagnostics."""
    if not all(isinstance(value, int | float | np.number) for value in domain):
        return True
    return len(domain) <= 2 or list(domain) == sorted(domain)


def _raw_cells(trace: Trace, block: int, cells: list[int]) -> NDArray[Any]:
    together = cells == list(range(cells[0], cells[-1] + 1))
    chosen = slice(cells[0], cells[-1] + 1) if together else cells
    out = np.empty((len(cells), trace.chains, trace.draws), trace.batches[0].blocks[block].dtype)
    for chain, batch in enumerate(trace.batches):
        out[:, chain] = batch.blocks[block][:, chosen].T
    return out


def _decoded_cells(trace: Trace, model: Model[Any]) -> NDArray[Any]:
    return numeric_cells(trace.values(model))


def numeric_cells(values: NDArray[Any]) -> NDArray[Any]:
    """Values shaped (chain, draw, ...) as cells to measure.

    Values that are not numbers become indicators of their commonest outcomes.
    """
    chains, draws = values.shape[:2]
    numbers = as_numbers(values)
    if numbers is None or numbers.size == 0:
        codes = categories(values.reshape(chains * draws, *values.shape[2:]))[1]
        commonest = Counter(codes.tolist()).most_common(WATCHED_CATEGORIES)
        least = min(len(codes) / RARE, commonest[0][1])
        numbers = codes[:, None] == [code for code, count in commonest if count >= least]
    return np.ascontiguousarray(np.moveaxis(numbers.reshape(chains, draws, -1), 2, 0))
