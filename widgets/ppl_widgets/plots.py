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
    from matplotlib.figure import Figure

CHAINS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#a89c1a", "#777777")
DRAWING = threading.Lock()  # Matplotlib, and its import, are not safe on two threads at once
MAX_PANES = 6
PREDICTED = 60  # data sets drawn in the predictive check
PANE = 3.3, 2.3  # inches


class Plot(NamedTuple):
    label: str
    function: str  # ArviZ's
    advice: str


PLOTS = {
    "rank": Plot("Ranks", "plot_rank", "Chains that agree have level ranks, with no trend."),
    "autocorrelation": Plot(
        "Autocorrelation",
        "plot_autocorr",
        "The sooner it falls to zero, the more each draw is worth.",
    ),
    "ess": Plot(
        "ESS growth",
        "plot_ess_evolution",
        "In a healthy run the ESS grows in a straight line.",
    ),
    "energy": Plot(
        "Energy",
        "plot_energy",
        "The two curves are alike when the momentum can reach every level of energy.",
    ),
    "predictive": Plot(
        "Posterior predictive",
        "plot_ppc_dist",
        "The observed data should look like one more of the data sets drawn from the model.",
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
    import xarray as xr

    if kind not in PLOTS:
        raise BadValue(f"A plot is one of {', '.join(PLOTS)}, not {kind!r}.")
    if kind == "predictive":
        tree = _predictions(posterior)
        panes = len(tree["observed_data"].data_vars)
    elif kind == "energy":
        energy = xr.Dataset({"energy": (("chain", "draw"), posterior.trace.stat("energy"))})
        tree, panes = xr.DataTree.from_dict({"sample_stats": _indexed(energy)}), 1
    else:
        numbers = {name: (("chain", "draw"), x) for name, x in _varying(posterior, models).items()}
        tree, panes = (
            xr.DataTree.from_dict({"posterior": _indexed(xr.Dataset(numbers))}),
            len(numbers),
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would be printed under some other cell
        return _draw(PLOTS[kind].function, tree, panes)


def _indexed(dataset: Any) -> Any:
    return dataset.assign_coords({name: np.arange(size) for name, size in dataset.sizes.items()})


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


def _predictions(posterior: Posterior) -> Any:
    from ppl.inference.export import to_tree

    trace: Trace = posterior.trace
    if posterior.trace_weights is None and not posterior.exact:
        few = thinned(trace, max(1, trace.chains * trace.draws // (2 * PREDICTED)))
        posterior = Posterior(posterior.problem, few, posterior.plan, independent=True)
    tree = to_tree(posterior, posterior_predictive=True)
    for group in ("observed_data", "posterior_predictive"):
        dataset = tree[group].to_dataset()
        tree[group] = dataset[list(dataset.data_vars)[:MAX_PANES]]
    return tree


def _colours(data: Any) -> list[str]:
    return [CHAINS[chain % len(CHAINS)] for chain in range(data.posterior.sizes["chain"])]


def _size(panes: int) -> tuple[int, tuple[float, float]]:
    columns = 2 if panes == 4 else min(panes, 3)
    rows = math.ceil(panes / columns)
    return columns, (PANE[0] * max(columns, 2), PANE[1] * max(rows, 1.35))


def _draw(function: str, data: Any, panes: int) -> Figure:
    import arviz
    from matplotlib import pyplot

    columns, size = _size(panes)
    layout = {"figure_kwargs": {"figsize": size, "layout": "constrained"}}
    wrapped: dict[str, Any] = {} if function == "plot_energy" else {"col_wrap": columns}
    wrapped |= {"color": _colours(data)} if function in ("plot_rank", "plot_autocorr") else {}
    collection = getattr(arviz, function)(data, backend="matplotlib", **layout, **wrapped)
    figure: Figure = collection.viz["figure"].item()
    pyplot.close(figure)  # or the next cell would show it
    return figure


def plain(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, facecolor="white")
    return buffer.getvalue()
