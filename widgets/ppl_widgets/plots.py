"""ArviZ's diagnostic plots, as Matplotlib figures."""

import io
import math
import threading
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import BadValue, Unsupported
from ppl.inference.posterior import Posterior
from ppl.inference.trace import Trace
from ppl.live.traces import thinned
from ppl.model.conditions import Equals
from ppl.model.core import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CHAINS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#a89c1a", "#777777")
DRAWING = threading.Lock()  # Matplotlib, and its import, are not safe on two threads at once
MAX_PANES = 6
MAX_OUTCOMES = 8  # bars in one pane
PREDICTED = 60  # data sets drawn in the predictive check
PANE = 3.3, 2.3  # inches


class Plot(NamedTuple):
    label: str
    function: str  # ArviZ's
    advice: str


PLOTS = {
    "rank": Plot(
        "Ranks",
        "plot_rank",
        "Chains that agree stay near the dashed line. A small p says that they do not.",
    ),
    "autocorrelation": Plot(
        "Autocorrelation",
        "plot_autocorr",
        "The sooner it falls to zero, the more each draw is worth.",
    ),
    "ess": Plot(
        "ESS growth",
        "plot_ess_evolution",
        "In a healthy run the bulk and tail ESS grow in straight lines.",
    ),
    "energy": Plot(
        "Energy",
        "plot_energy",
        "The two curves are alike when the momentum can reach every level of energy.",
    ),
    "predictive": Plot(
        "Posterior predictive",
        "plot_ppc_dist",
        "The observed data, in black, should look like one more draw from the model.",
    ),
}


def offered(posterior: Posterior, has_chains: bool) -> list[tuple[str, str]]:
    """The kind and the label of each plot that suits a posterior."""
    kinds = ["rank", "autocorrelation", "ess"] * has_chains
    if has_chains and "energy" in posterior.trace.stat_names:
        kinds.append("energy")
    if any(isinstance(fact.payload, Equals) for fact in posterior.problem.evidence[:100]):
        kinds.append("predictive")
    return [(kind, PLOTS[kind].label) for kind in kinds]


def plot(kind: str, posterior: Posterior, models: Iterable[Model[Any]]) -> Figure:
    """One of `PLOTS`, for the first few numbers of `models` that vary."""
    from ppl.inference.export import SAMPLE_DIMS

    if kind not in PLOTS:
        raise BadValue(f"A plot is one of {', '.join(PLOTS)}, not {kind!r}.")
    function = PLOTS[kind].function
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would be printed under some other cell
        if kind == "predictive":
            checks = _predictions(posterior)
            figure, axes = _panes(len(checks))
            for ax, (name, (seen, drawn)) in zip(axes, checks.items(), strict=True):
                _check(ax, name, seen, drawn)
        elif kind == "energy":
            figure, axes = _panes(1)
            energy = {"energy": (SAMPLE_DIMS, posterior.trace.stat("energy"))}
            _draw(function, axes, {"sample_stats": energy}, show_bfmi=False)
        else:
            numbers = {name: (SAMPLE_DIMS, x) for name, x in _varying(posterior, models).items()}
            figure, axes = _panes(len(numbers))
            colours = [CHAINS[chain % len(CHAINS)] for chain in range(posterior.trace.chains)]
            options = {} if kind == "ess" else {"color": colours}
            _draw(function, axes, {"posterior": numbers}, **options)
    for ax in axes:
        ax.tick_params(labelsize=8)
        ax.spines[["top", "right"]].set_visible(False)
        for text, points in ((ax.title, 10), (ax.xaxis.label, 9), (ax.yaxis.label, 9)):
            text.set_fontsize(points)
    return figure


def _panes(count: int) -> tuple[Figure, list[Axes]]:
    """A figure of its own: one of pyplot's would catch what a running cell plots."""
    from matplotlib.figure import Figure

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((PANE[0] * max(columns, 2), PANE[1] * max(rows, 1.35)), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _draw(function: str, axes: list[Axes], groups: dict[str, Any], **options: Any) -> None:
    import arviz
    import xarray as xr

    from ppl.inference.export import as_tree

    tree = as_tree({name: xr.Dataset(variables) for name, variables in groups.items()})
    getattr(arviz, function)(tree, backend="matplotlib", axes=axes, **options)


def _varying(posterior: Posterior, models: Iterable[Model[Any]]) -> dict[str, Any]:
    from ppl.inference.labels import cell_labels
    from ppl.inference.verdict import numeric_cells

    found: dict[str, Any] = {}
    for model in models:
        cells = numeric_cells(posterior.draws(model))[:MAX_PANES]
        labels = cell_labels(posterior.problem.label(model).replace("/", "∕"), model.shape or ())
        found |= {
            plain(name): x * 1.0
            for name, x in zip(labels, cells, strict=False)
            if x.min() < x.max()
        }
    if not found:
        raise Unsupported("None of the shown models varies, so there is nothing to plot.")
    return dict(list(found.items())[:MAX_PANES])


def _predictions(posterior: Posterior) -> dict[str, tuple[Any, Any]]:
    """The first few observed variables, each with its replicates."""
    from ppl.inference.export import to_tree

    trace: Trace = posterior.trace
    if posterior.trace_weights is None and not posterior.exact:
        few = thinned(trace, max(1, trace.chains * trace.draws // (2 * PREDICTED)))
        posterior = Posterior(posterior.problem, few, posterior.plan, independent=True)
    tree = to_tree(posterior, posterior_predictive=True)
    seen, drawn = tree["observed_data"], tree["posterior_predictive"]
    names = [str(name) for name in seen.data_vars if seen[name].notnull().any()][:MAX_PANES]
    if not names:
        raise Unsupported("All the data is missing, so there is nothing to compare with.")
    return {plain(name): (seen[name], drawn[name]) for name in names}


def _check(ax: Axes, name: str, seen: Any, drawn: Any) -> None:
    """ArviZ compares sets of numbers. Outcomes get bars, and a single number a histogram."""
    labels, data = seen.attrs.get("categories"), seen.values.ravel()
    known = np.isfinite(data)
    data, sets = data[known], drawn.values.reshape(-1, len(known))[:, known]
    if labels or (np.isin(sets, (0, 1)).all() and np.isin(data, (0, 1)).all()):
        labels = labels or ["0", "1"]
        chances, shares = (
            np.bincount(x.astype(int).ravel(), minlength=len(labels)) / x.size for x in (sets, data)
        )
        shown = np.sort(np.argsort(-chances - shares)[:MAX_OUTCOMES])
        places = np.arange(len(shown))
        ax.bar(
            places, chances[shown], color=CHAINS[4], tick_label=[plain(labels[i]) for i in shown]
        )
        ax.plot(places, shares[shown], "ko")
    elif len(data) == 1:
        ax.hist(sets[np.isfinite(sets)], bins=20, color=CHAINS[4])
        ax.axvline(data[0], color="k")
        ax.set_yticks([])
    else:
        groups = {
            "observed_data": {"data": ("entry", data)},
            "posterior_predictive": {"data": (("chain", "draw", "entry"), sets[None])},
        }
        _draw(PLOTS["predictive"].function, [ax], groups, num_samples=min(PREDICTED, len(sets)))
    ax.set_title(name)


def plain(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, facecolor="white")
    return buffer.getvalue()
