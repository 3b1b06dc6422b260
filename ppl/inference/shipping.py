"""Sending models to other processes, so that what comes back is the user's own objects.

A parcel holds some cargo and a numbered list of the objects in it. A worker's reply names those
objects by number, and so a firm drawn on a worker `is` one of the user's firms.
"""

import io
import pickle
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from ppl.errors import ModelError, Unsupported
from ppl.inference.pickler import Cached, Pickler
from ppl.model import pickling
from ppl.model.core import Model
from ppl.model.universe import Universe

LIBRARIES = ("stdlib", "platstdlib", "purelib", "platlib")
PLAIN_DATA = (np.ndarray, np.generic, np.dtype)
_registry = threading.RLock()  # cloudpickle's list of modules sent by value is global


class Opened(NamedTuple):
    """A worker's copy of a parcel."""

    cargo: Any
    objects: list[Any]


def pack(cargo: Any) -> tuple[bytes, list[Any]]:
    """A parcel, and the originals of its numbered objects."""
    buffer = io.BytesIO()
    try:
        with _Packer(buffer) as packer, pickling.without_evidence():
            packer.dump(cargo)
            objects = packer.seen.copy()
            packer.dump(objects)  # the pickler remembers them, so these are mere references
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise Unsupported(
            f"The model cannot be sent to a worker: {error}. "
            "Keep that object out of the model's classes and functions, or leave out `executor=`."
        ) from error
    return buffer.getvalue(), objects


def unpack(parcel: bytes) -> Opened:
    """Open a parcel on a worker."""
    reader = pickle.Unpickler(io.BytesIO(parcel))
    try:
        with Universe():
            return Opened(reader.load(), reader.load())
    except (ImportError, AttributeError, pickle.UnpicklingError) as error:
        raise Unsupported(
            f"A worker cannot load the model: {error}. Install the same packages on the workers."
        ) from error


def repack(opened: Opened) -> bytes:
    """A parcel of the cargo as it now is, with the same numbering."""
    buffer = io.BytesIO()
    with _Packer(buffer) as packer, pickling.without_evidence():
        packer.dump(opened.cargo)
        packer.dump(opened.objects)
    return buffer.getvalue()


def reply(objects: list[Any], work: Callable[[], Any]) -> bytes:
    """Do the work on a worker, and wrap up its result or its error."""
    numbers = {id(item): number for number, item in enumerate(objects)}

    class Replier(Pickler):
        def reducer_override(self, item: Any) -> Any:
            if id(item) in numbers:
                return _original, (numbers[id(item)],)
            return super().reducer_override(item)

    outcome: tuple[Any, Exception | None]
    try:
        outcome = work(), None
    except Exception as error:
        if not isinstance(error, ModelError):
            error.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        outcome = None, error
    buffer = io.BytesIO()
    with pickling.without_evidence():
        Replier(buffer).dump(outcome)
    return buffer.getvalue()


def read_reply(message: bytes, originals: list[Any]) -> Any:
    """The result in a worker's reply. Raises the worker's error."""

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == (__name__, _original.__name__):
                return originals.__getitem__
            return super().find_class(module, name)

    result, error = Reader(io.BytesIO(message)).load()
    if error is not None:
        raise error
    return result


def _original(number: int) -> Any:
    """Marks a numbered object in a reply. `read_reply` puts the original in its place."""
    raise pickle.UnpicklingError(f"Object {number} of a parcel can be read only by its sender.")


class _Packer(Pickler):
    """Lists the objects that it writes, and sends the user's modules by value.

    A worker that imported such a module would make its models anew, without their evidence.
    """

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.seen: list[Any] = []
        self._visited: set[str] = set()
        self._registered: list[ModuleType] = []

    def __enter__(self) -> _Packer:
        _registry.acquire()
        self._visited = set(cloudpickle.list_registry_pickle_by_value())
        return self

    def __exit__(self, *details: object) -> None:
        for module in self._registered:
            cloudpickle.unregister_pickle_by_value(module)
        _registry.release()

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, type | FunctionType | ModuleType | Cached):
            self._visit(item.__name__ if isinstance(item, ModuleType) else item.__module__)
        reduced = super().reducer_override(item)
        by_name = reduced is NotImplemented and isinstance(item, type | FunctionType)
        if not (by_name or isinstance(item, PLAIN_DATA) or _is_plumbing(item)):
            self.seen.append(item)
        return reduced

    def _visit(self, name: str) -> None:
        if name not in self._visited and (module := sys.modules.get(name)):
            self._visited.add(name)
            if _belongs_to_user(module):
                cloudpickle.register_pickle_by_value(module)
                self._registered.append(module)


def _is_plumbing(item: Any) -> bool:
    """Code objects, cells and the like, which the pickler meets but no model takes as a value."""
    kind = type(item)
    if kind.__module__ == pickling.__name__:
        return True
    return kind.__module__ == "builtins" and kind not in (object, type, FunctionType)


def _belongs_to_user(module: ModuleType) -> bool:
    path = getattr(module, "__file__", None)
    if not path or module.__name__.partition(".")[0] == "ppl" or not path.endswith(".py"):
        return False
    holds_models = any(isinstance(value, Model) for value in vars(module).values())
    return holds_models or not _is_installed(path)


@cache
def _is_installed(path: str) -> bool:
    folders = [Path(sysconfig.get_path(name)) for name in LIBRARIES]
    parts = set(Path(path).parts) & {"site-packages", "dist-packages"}
    return bool(parts) or any(map(Path(path).is_relative_to, folders))
