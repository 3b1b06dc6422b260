"""The widget that carries commands from a page to the kernel, and frames back."""

from typing import TYPE_CHECKING

import anywidget
import traitlets

from ppl.live.cards import Data
from ppl_widgets.wire import pack, script, style_sheet

if TYPE_CHECKING:
    from ppl_widgets.hub import Hub

_UNSENT = object()


class View(anywidget.AnyWidget):
    """A whole workbench, or `only` one of its panels. It fits in any ipywidgets layout.

    >>> from ppl_widgets import View, Workbench
    >>> with Workbench(coin=ppl.Flip(0.5)) as bench:
    ...     isinstance(bench.panel("graph"), View)
    True
    """

    _esm = script()
    _css = style_sheet()
    only = traitlets.Unicode("", read_only=True).tag(sync=True)

    def __init__(self, hub: "Hub", only: str = "") -> None:  # noqa: UP037
        super().__init__(layout={"flex": "0 1 auto" if only == "evidence" else "1 1 auto"})
        self.set_trait("only", only)
        self.frames = 0
        self.sent: Data = {}  # the sections as the page has them
        self._hub = hub
        self.on_msg(lambda _, message, buffers: hub.receive(self, message))

    def deliver(self, sections: Data) -> None:
        """Send, in one message, the sections that the page does not have yet."""
        sent, buffers = self.sent, list[bytes]()
        news = {
            name: data for name, data in sections.items() if sent.get(name, _UNSENT) is not data
        }
        if news:
            message = {"frame": self.frames + 1, "whole": not sent, "sections": pack(news, buffers)}
            self.send(message, buffers)
            sent |= news
            self.frames += 1
