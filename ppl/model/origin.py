"""Finds the line of the user's code that made a model or attached evidence."""

import linecache
import os
import sys
from types import CodeType, FrameType

Origin = tuple[str, int]  # file and line

_PACKAGES = frozenset({"ppl", "ppl_widgets", "numpy", "pandas", "functools", "contextlib"})
_is_library: dict[str, bool] = {}
_places: dict[int, tuple[CodeType, Origin]] = {}  # the latest code seen at each instruction


def user_frame(skip: int = 0) -> FrameType:
    """The innermost running frame that is not this package's, nor a library's that calls it.

    `skip` counts the frames beyond the caller's that are known to be this package's.
    """
    frame = sys._getframe(2 + skip)
    while True:
        module = frame.f_globals.get("__name__", "")
        library = _is_library.get(module)
        if library is None:
            library = _is_library[module] = module.partition(".")[0] in _PACKAGES
        if not library or frame.f_back is None:
            return frame
        frame = frame.f_back


def origin_of(frame: FrameType) -> Origin:
    """A frame's place, as one object for all the models that a line in a loop makes."""
    code, step = frame.f_code, frame.f_lasti
    found = _places.get(step)
    if found is None or found[0] is not code:  # finding a line's number takes a search
        found = _places[step] = code, (code.co_filename, frame.f_lineno)
    return found[1]


def describe(origin: Origin) -> str:
    """An origin in words: its file, unless that is a notebook's cell, its line and its text."""
    file, line = origin
    stem = os.path.splitext(os.path.basename(file))[0]
    in_cell = stem.isdigit() or stem.startswith("<")
    place = f"line {line}" if in_cell else f"{os.path.basename(file)}:{line}"
    text = linecache.getline(file, line).strip()
    return f"{place}, `{text[:70]}`" if text else place
