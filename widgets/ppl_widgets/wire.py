"""What goes to the browser: the front end's source, and snapshots as JSON and float32 buffers."""

import math
import re
from importlib.resources import files
from typing import Any

import numpy as np

STYLES = ("theme.css", "layout.css", "panels.css")
IMPORT = re.compile(r'^import [^;]* from "\./(.*)";\n', re.MULTILINE)
FLOAT32_DIGITS = 1e-4  # numbers that differ by less than this share of their size need 64 bits


def _read(name: str) -> str:
    return (files("ppl_widgets") / "static" / name).read_text(encoding="utf-8")


def style_sheet() -> str:
    return "\n".join(map(_read, STYLES))


def script() -> str:
    """The ES modules end to end, since a widget takes one. Their top-level names all differ."""
    sources, names = {}, ["main.js"]
    for name in names:
        sources[name] = _read(name)
        names += [other for other in IMPORT.findall(sources[name]) if other not in names]
    return "\n".join(IMPORT.sub("", source) for source in reversed(sources.values()))


def pack(value: Any, buffers: list[bytes]) -> Any:
    """`value` as strict JSON. Each array goes to `buffers`, and leaves its index behind."""
    kind = type(value)
    if kind is dict:
        return {str(key): pack(item, buffers) for key, item in value.items()}
    if kind is float:
        return value if math.isfinite(value) else None
    if kind is list or kind is tuple:
        return [pack(item, buffers) for item in value]
    if kind is np.ndarray:
        wide = _needs_doubles(value)
        buffers.append(value.astype("<f8" if wide else "<f4").tobytes())
        return {"$": len(buffers) - 1, "wide": wide}
    return pack(value.item(), buffers) if isinstance(value, np.generic) else value


def _needs_doubles(array: np.ndarray[Any, Any]) -> bool:
    if not array.size:
        return False
    low, high = float(array.min()), float(array.max())
    size = max(-low, high)
    return not size < 1e38 or 0 < size < 1e-30 or 0 < high - low < FLOAT32_DIGITS * size
