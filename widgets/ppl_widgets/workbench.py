"""`Workbench`: all that a user types."""

import asyncio
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from ppl.errors import BadValue
from ppl.inference.posterior import Posterior
from ppl.live.code import as_code
from ppl.live.methods import LIVE
from ppl.live.run import Run
from ppl.live.snapshot import PANELS
from ppl_widgets import outputs, plots, still
from ppl_widgets.hub import Hub
from ppl_widgets.outputs import Still
from ppl_widgets.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ALONE = ("toolbar", "evidence", *PANELS)


class Workbench(View):
    """A live view of some models: beliefs, chains, diagnostics, and evidence to click on.

    Give models by position, by keyword or inside your own objects, as to `ppl.sample`. `speed` is
    the draws a second in each chain, or None for as many as can be made.

    >>> from ppl_widgets import Workbench
    >>> rain = ppl.Flip(0.3, name="rain")
    >>> wet = ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.1), name="wet")
    >>> bench = Workbench(rain, wet, seed=1)
    >>> bench.edit.observe(wet, True)
    >>> round(bench.wait().prob(rain), 1)
    0.8
    >>> bench.close()
    """

    def __init__(
        self,
        *models: Any,
        method: str = "auto",
        chains: int = 4,
        seed: int | None = None,
        step_size: float | None = None,
        speed: float | None = LIVE,
        **named: Any,
    ) -> None:
        self.run = Run(
            models, named, method=method, chains=chains, seed=seed, step_size=step_size, speed=speed
        )
        self.edit = self.run.edit
        super().__init__(Hub(self.run))
        self._still = Still(self._hub)
        outputs.follow()
        self.run.start()

    # Results

    @property
    def posterior(self) -> Posterior:
        """The draws so far under the present evidence. An error that is on show is raised."""
        return self.run.posterior

    def wait(self, timeout: float | None = None) -> Posterior:
        """Run at full speed until converged or given up, and return the posterior."""
        return self.run.wait(timeout)

    async def converged(self, timeout: float | None = None) -> Posterior:
        """`wait`, for `await`: the notebook stays responsive meanwhile."""
        return await asyncio.to_thread(self.run.wait, timeout)

    def to_arviz(self, **groups: bool) -> Any:
        """The draws so far, for ArviZ. `groups` are as for `Posterior.to_arviz`."""
        return self.posterior.to_arviz(**groups)

    def figure(self, plot: str | None = None) -> "Figure":  # noqa: UP037  (so `signature` works)
        """A Matplotlib figure of the beliefs and traces, or one of ArviZ's plots.

        `plot` is "rank", "autocorrelation", "ess", "energy" or "predictive".
        """
        posterior = self.posterior
        with plots.DRAWING:
            if plot is not None:
                return plots.plot(plot, posterior, self.run.catalogue.shown)
            return still.figure(self._hub.snapshot())

    def code(self, whole: bool = True) -> str:
        """Python that reproduces this state: if `whole`, with the cells that build the model."""
        self.run.posterior  # noqa: B018 - knobs are found along with the first problem
        self._hub.snapshot()
        return as_code(self.run, self._hub.snapshots.listing, whole)

    def panel(self, name: str) -> View:
        """One part alone: "toolbar", "evidence", or a tab's name in lower case."""
        if name not in ALONE:
            raise BadValue(f"A panel is one of {', '.join(ALONE)}, not {name!r}.")
        return View(self._hub, name)

    # Controls

    def start(self) -> None:
        """Sample, or go on past convergence."""
        self.run.start()

    def pause(self) -> None:
        """Stop sampling, until `start` or the next edit."""
        self.run.pause()

    def close(self) -> None:
        """Stop for good, and leave a picture in place of the workbench. The evidence stays."""
        if self.run.closed:
            super().close()
            return
        try:
            self._still.draw()
        finally:
            self._hub.close()
            super().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def __del__(self) -> None:
        """Nothing: a widget closes itself here, which at exit is too late to draw a picture."""

    # Display

    def __repr__(self) -> str:
        names = list(self.run.catalogue.names)
        return f"Workbench({', '.join(names[:6] + ['…'] * (len(names) > 6))})"

    def _ipython_display_(self) -> None:
        """The widget, and under it a picture that the style sheet hides while the widget lives."""
        if not self.run.closed:
            self.open()
            outputs.publish(*self._repr_mimebundle_() or ({},))
        self._still.show()
        outputs.shown(self)
