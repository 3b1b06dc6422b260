"""What a traced function calls in place of NumPy's and SciPy's functions that need plain arrays."""

import math
import operator
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import Unsupported
from ppl.model import continuous, discrete
from ppl.model.core import Wrapper
from ppl.model.special import special, stats
from ppl.model.univariate import Univariate
from ppl.structure.replacements import any_traced

MAX_CELLS = 10_000  # of an array in which stand-ins may be stored

_TYPES = {"bool": bool, "int": int, "real": float}
_REDUCTIONS = ("sum", "mean", "prod", "min", "max", "std", "var", "any", "all", "cumsum", "dot")


class Cells(np.ndarray[Any, Any]):
    """An array of floats in which a function may store stand-ins. NumPy gets them stacked."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        out = options.pop("out", None)
        if method == "at" or (out is not None and "where" in options):
            raise Unsupported(f"it calls {ufunc.__name__} to change some entries in place")
        result = getattr(ufunc, method)(*map(stacked, args), **options)
        if out is None:
            return _storable(result)
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if (result := function(*map(_unpacked, args), **options)) is None:
            raise Unsupported(f"it calls {function.__name__}, which changes an array in place")
        return _storable(result)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, Wrapper):
            value = _entries(operator.mul(value, 1.0))
            key = key if type(key) is tuple else (key,)
            if not any(part is ... for part in key):
                key += (...,)  # or an array of no dimensions would itself be stored
        super().__setitem__(key, value)


for _name in _REDUCTIONS:
    setattr(Cells, _name, partialmethod(getattr(np, _name)))


def _entries(whole: Any) -> NDArray[Any]:
    """An array with a stand-in for each entry of one."""
    if (shape := whole.model.shape) is None or math.prod(shape) > MAX_CELLS:
        raise Unsupported("it stores an array that is large, or of unknown shape")
    entries = (whole[at] if at else whole for at in np.ndindex(shape))
    return np.fromiter(entries, object, math.prod(shape)).reshape(shape)


def _storable(value: Any) -> Any:
    """A small array of floats as `Cells`. Anything else as it is."""
    is_small = isinstance(value, np.ndarray) and value.ndim and value.size <= MAX_CELLS
    return value.astype(object).view(Cells) if is_small and value.dtype == float else value


def _unpacked(arg: Any) -> Any:
    return type(arg)(map(_unpacked, arg)) if type(arg) in (list, tuple) else stacked(arg)


def stacked(value: Any) -> Any:
    """Stand-ins in lists or in an array of objects, as one. Plain `Cells` as floats."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        whole = stacked(cells := value.view(np.ndarray).tolist())
        if isinstance(value, Cells):
            return np.array(cells, float) if whole is cells else whole * 1.0
        return value if whole is cells else whole
    if isinstance(value, list | tuple) and any_traced(parts := [stacked(part) for part in value]):
        return np.stack(parts)
    return value


def _buffer(make: Callable[..., Any]) -> Callable[..., Any]:
    def replacement(first: Any, *args: Any, **options: Any) -> Any:
        if isinstance(first := stacked(first), Wrapper):
            first = np.empty(first.model.shape, _TYPES[first.model.kind])  # type: ignore[index]
        return _storable(make(first, *args, **options))

    return replacement


def _array(value: Any, dtype: Any = None, **options: Any) -> Any:
    whole = stacked(value)
    if not any_traced([whole]) or not (dtype is None or np.dtype(dtype) == float):
        return _storable(np.array(whole, dtype, **options))
    result: Any = whole.copy() if dtype is None else operator.mul(whole, 1.0)
    is_listed = not isinstance(value, Wrapper) and result.model.kind == "real"
    return _entries(result).view(Cells) if is_listed else result


def _asarray(value: Any, dtype: Any = None) -> Any:
    if isinstance(value, Cells | Wrapper):
        is_real = isinstance(value, Cells) or value.model.kind == "real"
        if dtype is None or (is_real and np.dtype(dtype) == float):
            return value
    return np.asarray(value, dtype) if type(value) is np.ndarray else _array(value, dtype)


def _logsumexp(a: Any, axis: int | None = None, keepdims: bool = False) -> Any:
    if not any_traced([a := stacked(a)]):
        return special.logsumexp(a, axis, keepdims=keepdims)
    if axis is None:
        return np.logaddexp.reduce(np.ravel(a))
    total = np.logaddexp.reduce(a, axis=axis)
    return np.expand_dims(total, axis) if keepdims else total


def _log_softmax(x: Any, axis: int | None = None) -> Any:
    return np.subtract(x := stacked(x), _logsumexp(x, axis, keepdims=axis is not None))


_NUMPY = {
    **{id(f): _buffer(f) for f in (np.zeros, np.ones, np.full, np.zeros_like, np.ones_like)},
    id(np.empty): _buffer(np.zeros),
    id(np.empty_like): _buffer(np.zeros_like),
    id(np.array): _array,
    id(np.asarray): _asarray,
}
_SPECIAL = {
    "logsumexp": _logsumexp,
    "log_softmax": _log_softmax,
    "softmax": lambda x, axis=None: np.exp(_log_softmax(x, axis)),
}

# SciPy's distributions in their standard form: our family, and its parameters from SciPy's shapes.
_FAMILIES: dict[str, tuple[type[Univariate[Any]], Callable[..., tuple[Any, ...]]]] = {
    "norm": (continuous.Normal, lambda: (0.0, 1.0)),
    "halfnorm": (continuous.HalfNormal, lambda: (1.0,)),
    "lognorm": (continuous.LogNormal, lambda s: (0.0, s)),
    "t": (continuous.StudentT, lambda df: (df, 0.0, 1.0)),
    "cauchy": (continuous.Cauchy, lambda: (0.0, 1.0)),
    "halfcauchy": (continuous.HalfCauchy, lambda: (1.0,)),
    "laplace": (continuous.Laplace, lambda: (0.0, 1.0)),
    "uniform": (continuous.Uniform, lambda: (0.0, 1.0)),
    "expon": (continuous.Exponential, lambda: (1.0,)),
    "gamma": (continuous.Gamma, lambda a: (a, 1.0)),
    "invgamma": (continuous.InverseGamma, lambda a: (a, 1.0)),
    "beta": (continuous.Beta, lambda a, b: (a, b)),
    "bernoulli": (discrete.Binomial, lambda p: (1, p)),
    "binom": (discrete.Binomial, lambda n, p: (n, p)),
    "poisson": (discrete.Poisson, lambda mu: (mu,)),
    "geom": (discrete.Geometric, lambda p: (p,)),
    "nbinom": (discrete.NegativeBinomial, lambda n, p: (n * (1 - p) / p, n)),
}
_QUESTIONS = ("pdf", "pmf", "cdf", "sf")


class _Law(NamedTuple):
    """One of SciPy's distributions, perhaps frozen, whose densities and tails take stand-ins."""

    name: str
    args: tuple[Any, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    def __call__(self, *args: Any, **options: Any) -> _Law:
        return _Law(self.name, args, tuple(options.items()))

    def __getattr__(self, question: str) -> Any:
        return partial(self._ask, question)

    def _ask(self, question: str, /, *args: Any, **options: Any) -> Any:
        original = getattr(stats, self.name)
        args = tuple(map(stacked, args + self.args))
        options = {key: stacked(value) for key, value in (*self.options, *options.items())}
        asked = question.removeprefix("log")
        if asked not in _QUESTIONS or not any_traced((*args, *options.values())):
            return getattr(original, question)(*args, **options)
        names = [*(original.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = dict(zip(names, args[1:], strict=False)) | options
        logged = self._log_of(asked, args[0], **given)
        return np.exp(logged) if asked == question else logged

    def _log_of(self, asked: str, x: Any, loc: Any = 0.0, scale: Any = 1.0, **shapes: Any) -> Any:
        cls, parameters = _FAMILIES[self.name]
        family = cls.__new__(cls)
        params = parameters(**{key: np.add(value, 0) for key, value in shapes.items()})
        z = np.subtract(x, loc) / scale
        if asked in ("cdf", "sf"):
            logged = _log_tail(family, z, asked == "sf", params)
        else:
            logged = family.pointwise(z, *params) - np.log(scale)
        valid = operator.and_(family.valid(*params), np.greater(scale, 0))
        return logged if valid is np.True_ else np.where(valid, logged, math.nan)


def _log_tail(family: Univariate[Any], z: Any, upper: bool, params: tuple[Any, ...]) -> Any:
    """A family's `log_tail`, also below its support, which starts at 0 if it is bounded."""
    support: Any = family.support(*params)
    if support.low == -math.inf:
        return family.log_tail(z, upper, *params)
    below = z <= 0 if family.continuous else z < 0
    inside = np.where(below, 1.0, z if family.continuous else np.floor(z))
    return np.where(below, 0.0 if upper else -math.inf, family.log_tail(inside, upper, *params))


def replacement(thing: Any) -> Any:
    """What stands for a function or a distribution of NumPy or SciPy, or None."""
    if id(thing) in _NUMPY:
        return _NUMPY[id(thing)]
    if type(thing).__module__.startswith("scipy.stats"):
        law = getattr(thing, "dist", thing)
        if getattr(law, "name", None) not in _FAMILIES:
            return None
        return _Law(law.name) if law is thing else _Law(law.name)(*thing.args, **thing.kwds)
    if callable(thing) and str(getattr(thing, "__module__", "")).startswith("scipy.special"):
        return _SPECIAL.get(thing.__name__)
    return None
