"""Turns data, as people hold it, into the arrays and observations that engines read."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadType, BadValue
from ppl.model.conditions import Equals
from ppl.model.values import ByIdentity, kind_of, plain, show

if TYPE_CHECKING:
    from ppl.model.core import Model

_TYPES = {"bool": np.bool_, "int": np.int64, "real": np.float64}
_NUMBERS = {"bool": bool, "int": int, "real": float}
_NOT_ARRAYS = (np.generic, ByIdentity)
_WORDS = {"bool": "False and True (or 0 and 1)", "int": "whole numbers", "real": "finite numbers"}


def is_array(value: Any) -> bool:
    """Whether a value is a NumPy array, or a pandas or Polars column or table."""
    return hasattr(type(value), "__array__") and not isinstance(value, _NOT_ARRAYS)


def is_missing(value: Any) -> bool:
    """Whether one entry is None, NaN, masked or pandas' NA."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def split(data: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A copy of the data as an array, with 0 in its missing entries, and which those are."""
    cells = np.array(data, dtype=None if is_array(data) else object)
    if cells.dtype == object:
        missing = np.fromiter(map(is_missing, cells.flat), bool).reshape(cells.shape)
    else:
        missing = np.asarray(cells != cells)
    if isinstance(data, np.ma.MaskedArray):
        missing = missing | np.ma.getmaskarray(data)
    cells[missing] = 0
    if cells.dtype == object:
        types = set(map(type, cells.flat))
        if all(issubclass(t, int | float | np.number | np.bool_) for t in types):
            cells = np.array(cells.tolist())
        elif all(hasattr(t, "__float__") and not issubclass(t, _NOT_NUMBERS) for t in types):
            cells = cells.astype(float)  # Decimal and Fraction
            missing = missing | np.isnan(cells)
            cells[missing] = 0
    return _widened(cells, copy=False) if kind_of(cells) else cells, missing


def _widened(cells: NDArray[Any], copy: bool) -> NDArray[Any]:
    """Numbers in the widest type of their kind. Whole ones from 2**63 on become floats."""
    overflows = cells.dtype == np.uint64 and cells.size and cells.max() >= 2**63
    return cells.astype(float if overflows else _TYPES[kind_of(cells) or "real"], copy=copy)


_NOT_NUMBERS = (ByIdentity, np.ndarray, str)


def frozen(data: Any) -> NDArray[Any]:
    """A read-only copy of an array of constants. Missing numbers are NaN."""
    if type(data) is np.ndarray and kind_of(data):
        cells = _widened(data, copy=True)
    else:
        cells, missing = split(data)
        if missing.any():
            cells = np.where(missing, np.nan, cells)
    cells.setflags(write=False)
    return cells


def observation(model: Model[Any], data: Any) -> Equals:
    """Data as a condition on `model`: copied, in the model's type, with its gaps marked."""
    if (number := _as_number(model.kind, data)) is not None:
        return Equals(number)
    if isinstance(data, ByIdentity):
        raise BadType(
            f"{model.label} was given a model as its value. Write `(a == b).condition(True)` to "
            "tie two models, `(m > 1).condition(True)` to require a test, or `ppl.Equals(b)` if "
            "its values are themselves models."
        )
    if is_missing(data):
        return Equals(0, np.array(True))
    if model.kind is None and not is_array(data) and not _has_gaps(data):
        return Equals(_copy(data))
    if model.kind == "int" and type(data) is int:
        return Equals(data)  # which may be past NumPy's range
    cells, missing = split(data)
    if model.kind:
        cells = _cast(model, model.kind, cells)
    cells.flags.writeable = False
    return Equals(plain(cells), missing if missing.any() else None)


def _as_number(kind: str | None, data: Any) -> Any:
    """A single number in a model's type, if that loses nothing. Otherwise None."""
    if not (kind and kind_of(data)) or isinstance(data, np.ndarray):
        return None
    if not abs(data := plain(data)) < 2**63:
        return None
    number = _NUMBERS[kind](data)
    return number if number == data else None


def _has_gaps(data: Any) -> bool:
    return isinstance(data, list | tuple) and any(is_missing(v) or _has_gaps(v) for v in data)


def _copy(value: Any) -> Any:
    """Copies containers, but keeps the identity of the user's own objects."""
    if type(value) in (list, tuple, set):
        return type(value)(map(_copy, value))
    if type(value) is dict:
        return {key: _copy(entry) for key, entry in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else plain(value)


def _cast(model: Model[Any], kind: str, cells: NDArray[Any]) -> NDArray[Any]:
    if kind_of(cells) is None:
        numbers = [cells.dtype == object and kind_of(v) is not None for v in cells.flat]
        wrong = ~np.array(numbers, bool).reshape(cells.shape)
        cast = cells
    else:
        with np.errstate(invalid="ignore"):
            cast = cells.astype(_TYPES[kind], copy=False)
        wrong = (cast != cells) | np.isinf(cells)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        where = f" at index {at[0] if len(at) == 1 else at}" if at else ""
        raise BadValue(
            f"{model.label} takes {_WORDS[kind]}, but the data has {show(cells[at])}{where}. "
            "Convert the data, and mark missing entries with NaN or None."
        )
    return cast
