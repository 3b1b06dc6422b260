"""What a model does where Python or NumPy asks for a plain value: mostly, it says what to write."""

from __future__ import annotations  # `inspect.signature` would look for the names of type checking

import dis
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadType
from ppl.model.origin import user_frame
from ppl.model.syntax import Syntax

if TYPE_CHECKING:
    from ppl.model.core import Model

_SUBSCRIPT = next(  # the bytes of the instruction for `a[b]`
    bytes([step.opcode, step.arg or 0])
    for step in dis.get_instructions(lambda a, b: a[b])
    if step.opname == "BINARY_OP"
)


class Conversions(Syntax):
    """A model is no truth value and no number. One of arrays is a sequence of models."""

    shape: tuple[int, ...] | None

    @property
    def label(self) -> str:
        raise NotImplementedError

    def __bool__(self) -> NoReturn:
        if user_frame().f_globals.get("__name__", "").startswith("scipy."):
            raise BadType(
                "This function of SciPy's needs plain values, but was given a model. Call it "
                "inside a function of the value: `Apply(m, lambda value: ...)`."
            )
        raise BadType(
            f"{self.label} is a model, so Python's `if`, `and`, `or`, `not` and `in` cannot test "
            "it. Use `If(test, a, b)` or `Chain(model, lambda value: ...)`, and `&`, `|` and `~`. "
            "For `min`, `max` and `in`, write `np.minimum(a, b)`, `np.max(np.stack(models))` and "
            "`np.isin(m, values)`."
        )

    def __float__(self) -> NoReturn:
        raise BadType(
            f"{self.label} is a model, not a number. Use NumPy's functions (`np.exp(m)`), or "
            "`Apply(m, f)` or `Chain(m, f)` to work with its value. Gather models in a list, not "
            "in an array."
        )

    def __int__(self) -> NoReturn:
        raise BadType(
            f"{self.label} is a model, not a number. Write `m.astype(int)`, `round(m)` or "
            "`Apply(m, int)` for a model of whole numbers."
        )

    def __index__(self) -> NoReturn:
        raise BadType(
            f"{self.label} is a model, so it cannot index a plain list or array, nor count a "
            "loop. Write `Constant(table)[m]`, or `Chain(m, lambda i: models[i])`."
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise BadType(
            f"{self.label} is a model, so its entries cannot be assigned. Gather the entries in a "
            "list and write `np.stack(entries)`, or choose them with `np.where`."
        )

    def __len__(self) -> int:
        if not self.shape:
            raise BadType(f"{self.label} has no known length. Index it, or write `Apply(m, len)`.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Model[Any]]:
        return iter([self[i] for i in range(len(self))])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        """An array of objects, with a model for each entry."""
        caller = sys._getframe(1)
        module = caller.f_globals.get("__name__", "")
        if caller.f_code.co_code.startswith(_SUBSCRIPT, caller.f_lasti):
            self.__index__()  # NumPy swallows this error in `array[model]`, and then comes here
        if module == "pandas.core.construction" and not self.shape:  # it would recurse for ever
            raise BadType(
                f"{self.label} is a model, so it cannot be a column or a label in pandas. Keep it "
                "in a variable, and look it up with `Constant(column)[m]`."
            )
        if module.startswith("scipy.sparse"):
            raise BadType(f"{self.label} cannot meet a sparse matrix. Write `X.toarray() @ m`.")
        shape = self.shape or ()
        entries = [self[at] for at in np.ndindex(shape)] if shape else [self]
        return np.fromiter(entries, dtype=object, count=len(entries)).reshape(shape)
