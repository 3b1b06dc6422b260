"""Turns a family's NumPy expressions into plain Python, which is far quicker on numbers."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ppl.model.univariate import Univariate
from ppl.objects.hooks import is_built_in

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "remainder": "%"}
_SIGNS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_SIGNS |= {"equal": "==", "bitwise_and": "and"}
_FORMS = {name: f"({{}} {sign} {{}})" for name, sign in _SIGNS.items()}
_FORMS |= {"negative": "(-{})", "absolute": "abs({})", "square": "({} ** 2)"}
_FORMS |= {"log": "log({})", "log1p": "log1p({})", "gammaln": "lgamma({})"}
_FORMS |= {"xlogy": "({} * log({}))", "xlog1py": "({} * log1p({}))"}


class Formulas(NamedTuple):
    """Whether some parameters are allowed, and the log density of a value given them.

    Where NumPy would give an infinity or a NaN, the second may raise an error instead.
    """

    valid: Callable[..., bool]
    log_density: Callable[..., float]
    family: type

    def __reduce__(self) -> tuple[Any, ...]:
        return formulas_of, (self.family,)


class _Text(NDArrayOperatorsMixin):
    """The source of an expression. `names` holds the functions that it may call."""

    def __init__(self, text: str, names: dict[str, Any]) -> None:
        self.text, self.names = text, names

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> _Text:
        if (form := _FORMS.get(name := ufunc.__name__)) is None:
            self.names[name], form = ufunc, f"float({name}({', '.join(['{}'] * len(args))}))"
        return _Text(form.format(*map(_source, args)), self.names)

    def __bool__(self) -> bool:
        raise TypeError("it branches on a value")


def _source(value: Any) -> str:
    return value.text if isinstance(value, _Text) else f"({np.asarray(value).item()!r})"


@lru_cache(maxsize=1024)
def formulas_of(cls: type) -> Formulas | None:
    """None unless a class is a proper built-in family of single numbers."""
    if not (is_built_in(cls) and issubclass(cls, Univariate) and cls.proper):
        return None
    if type(cls.parameters) is not tuple or any(rule.ndim for _, rule in cls.parameters):
        return None
    names = {name: getattr(math, name) for name in ("inf", "log", "log1p", "lgamma")}
    model, x = object.__new__(cls), _Text("x", names)
    params = [_Text(key, names) for key, _ in cls.parameters]
    try:
        tests = [rule.test(p) for (_, rule), p in zip(cls.parameters, params, strict=True)]
        valid = reduce(and_, [*tests, model.consistent(*params)[0]])
        inside, density = model.support(*params).contains(x), model.log_density(x, *params)
    except TypeError:
        return None
    listed = ", ".join(p.text for p in params)
    source = f"lambda {listed}: {valid.text}, "
    source += f"lambda x, {listed}: {density.text} if {inside.text} else -inf"
    return Formulas._make((*eval(source, names), cls))
