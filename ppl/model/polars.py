"""Makes `column * model` work for a Polars column, as it does for NumPy's and pandas'.

Those libraries can be told to leave an operator to its other side. Polars cannot, and raises. So
once it has been imported, its operators are wrapped to decline a model, and nothing else.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ppl.model.syntax import Syntax

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor eq ne lt le gt ge array_ufunc"


def notice_polars() -> None:
    """Wrap the operators of Polars' columns, if Polars has been imported."""
    if series := getattr(sys.modules.get("polars"), "Series", None):
        _wrap(series)


@functools.cache
def _wrap(series: type) -> None:
    for name in (f"__{operator}__" for operator in _OPERATORS.split()):
        if name in vars(series):
            setattr(series, name, _declining(vars(series)[name]))


def _declining(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def operator(column: Any, *args: Any, **options: Any) -> Any:
        if any(isinstance(arg, Syntax) for arg in args):
            return NotImplemented
        return method(column, *args, **options)

    return operator
