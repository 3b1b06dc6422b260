"""`Distribution`: a model whose randomness is its value, drawn from a named family."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import OTHER_MODEL, BadType, BadValue, Unsupported
from ppl.model.core import Constant, Model
from ppl.model.habits import explaining
from ppl.model.operators import as_numeric, broadcast
from ppl.model.supports import Interval, Parameter, Support
from ppl.model.values import SCALARS, Identity, everywhere, plain, show, value_key

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int] | None
Rng = np.random.Generator


class Distribution[T](Model[T]):
    """A family of distributions. A subclass gives `parameters`, `log_density` and `draw`.

    `log_density` is a NumPy expression, so one definition serves every engine and has a gradient.
    The value's shape is the batch's shape followed by `event`, the shape of one draw.

    >>> from ppl.model.supports import POSITIVE, Interval
    >>> class Rayleigh(ppl.Distribution):
    ...     parameters = (("scale", POSITIVE),)
    ...     def support(self, scale):
    ...         return Interval(0)
    ...     def log_density(self, x, scale):
    ...         return np.log(x / scale**2) - 0.5 * (x / scale) ** 2
    ...     def draw(self, rng, size, scale):
    ...         return rng.rayleigh(scale, size)
    >>> Rayleigh(2.0, shape=3).shape
    (3,)
    """

    parameters: tuple[tuple[str, Parameter], ...] = ()
    kind = "real"
    continuous = True
    proper = True  # it has a prior to draw from
    event_ndim = 0
    shape: Shape | None = ()
    size: Shape = ()  # the batch's shape as `shape=` or the data gave it
    expanded = False  # the data gave it
    _constructors = 1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls) and cls.__module__.startswith("ppl."):
            cls.__init__ = explaining(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, *args: Any, shape: ShapeLike = None, name: str | None = None) -> None:
        owner = name or type(self).__name__
        models, constants, scalar = [], [], shape is None and not self.event_ndim
        for (key, rule), arg in zip(self.parameters, args, strict=True):
            models.append(model := as_numeric(owner, key, arg))
            scalar = scalar and model.shape == () and not rule.ndim
            if type(model) is Constant:
                constants.append((key, rule, model.value))
        super().__init__(*models, name=name)
        if shape is not None:
            self.size = self._as_shape(shape)
        if not scalar:
            self._find_shape()
        if len(constants) == len(models):
            self.check(*[value for _, _, value in constants])
        else:
            for constant in constants:
                self._check_one(*constant)

    # What a family defines

    def log_density(self, x: Any, *params: Any) -> Any:
        """The log density or mass of each draw in `x`, for valid parameters, within the support."""
        raise NotImplementedError

    def draw(self, rng: Rng, size: Shape | None, *params: Any) -> Any:
        """A batch of shape `size`, which the parameters broadcast to; one draw for None."""
        raise NotImplementedError

    def support(self, *params: Any) -> Support:
        """The values that can be drawn."""
        return Interval()

    def event(self, *shapes: Shape) -> Shape:
        """The shape of one draw, given the shapes of the parameters."""
        return ()

    def consistent(self, *params: Any) -> tuple[Any, str]:
        """A test that involves several parameters, and what it demands in words."""
        return True, ""

    @property
    def family(self) -> Any:
        """A key shared by models whose methods agree, so that they can be batched.

        The methods of a user's class may read any attribute that it has given the model.
        """
        cls = type(self)
        if cls.__module__.startswith("ppl."):
            return cls
        own = [
            (key, value_key(value) if np.isscalar(value) else Identity(value))
            for key, value in vars(self).items()
            if not hasattr(Distribution, key) and not any(value is arg for arg in self.args)
        ]
        return (cls, *own) if own else cls

    # Shapes

    def _as_shape(self, shape: Any) -> Shape:
        sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        if not all(isinstance(n, int | np.integer) and n >= 0 for n in sizes):
            raise BadValue(f"{self.label}: shape must be whole numbers, but it is {show(shape)}.")
        return tuple(map(int, sizes))

    def _find_shape(self) -> None:
        shapes = [arg.shape for arg in self.args if arg.shape is not None]
        if len(shapes) == len(self.args):
            self.shape = self.batch_shape(*shapes) + self.event(*shapes)
        else:
            self.shape = self.size if self.size and not self.event_ndim else None

    def batch_shape(self, *shapes: Shape) -> Shape:
        """The shape of the batch of independent draws, given the shapes of the parameters."""
        batches = []
        for (key, rule), shape in zip(self.parameters, shapes, strict=True):
            if len(shape) < rule.ndim or 0 in shape[len(shape) - rule.ndim :]:
                raise BadValue(f"{self.label}: {key} must be {rule.text}; its shape is {shape}.")
            batches.append(shape[: len(shape) - rule.ndim])
        given = broadcast(self, batches) if any(batches) else ()
        if not given or not self.size:
            return given or self.size
        fits = len(given) <= len(self.size) and all(
            a in (1, b) for a, b in zip(reversed(given), reversed(self.size), strict=False)
        )
        if not fits or (self.expanded and given != self.size):
            source = "the data has shape" if self.expanded else "`shape` is"
            raise BadValue(
                f"{self.label}: its parameters have shape {given}, but {source} {self.size}. "
                "Make the two agree."
            )
        return self.size

    def accept_data(self, data: Any) -> None:
        """A single draw that nothing else uses expands to its data, as independent draws."""
        if self.shape == () and type(data) in SCALARS:
            return None
        shape = np.shape(data)
        batch = shape[: max(0, len(shape) - self.event_ndim)]
        single = self.shape is None or len(self.shape) == self.event_ndim
        if shape == self.shape or not (single or self.expanded):
            return super().accept_data(data)
        if self.used and self.shape is not None:
            raise BadValue(
                f"{self.label} has shape {self.shape} and other models use it, so it cannot take "
                f"data of shape {shape}. Make it with `shape={batch}`."
            )
        before = self.size, self.expanded, self.shape
        try:
            self.size, self.expanded = batch, True
            self._find_shape()
            return super().accept_data(data)
        except BadValue:
            self.size, self.expanded, self.shape = before
            raise

    def release_data(self) -> None:
        if self.expanded and not self.used:
            self.size, self.expanded = (), False
            self._find_shape()

    # Parameters

    def valid(self, *params: Any) -> Any:
        """Whether the parameters are allowed, for each draw of the batch."""
        tests = [rule.test(p) for (_, rule), p in zip(self.parameters, params, strict=True)]
        return reduce(operator.and_, tests, self.consistent(*params)[0])

    def check(self, *params: Any) -> None:
        """Raise `BadValue` unless the parameters are allowed."""
        for (key, rule), value, arg in zip(self.parameters, params, self.args, strict=True):
            self._check_one(key, rule, value, arg)
        holds, demand = self.consistent(*params)
        if not everywhere(holds):
            got = " and ".join(map(show, params))
            raise BadValue(f"{self.label}: {demand}, but its arguments are {got}.")

    def _check_one(self, key: str, rule: Parameter, value: Any, arg: Any = None) -> None:
        if isinstance(value, Model):
            raise BadType(f"{self.label}: a function gave a model as its {key}.{OTHER_MODEL}")
        try:
            holds = rule.test(value)
        except TypeError, ValueError:
            holds = False
        if holds is True or everywhere(holds):
            return
        where = ""
        if np.ndim(holds):
            at = tuple(np.argwhere(~holds)[0].tolist())
            value, where = value[at], f" at index {at[0] if len(at) == 1 else at}"
        advice = "Change that argument."
        if arg is not None and not arg.fixed:
            advice = f"Give {arg.label} a prior or a transform that keeps it so."
            if isinstance(arg, Distribution) and arg.continuous and not arg.event_ndim:
                advice += " `Truncated(m, low, high)` cuts a prior off."
        raise BadValue(
            f"{self.label}: {key} must be {rule.text}, but it is {show(value)}{where}. {advice}"
        )

    def prepare(self, *values: Any) -> tuple[Shape, tuple[Any, ...]]:
        """The batch's shape and the checked parameters, from the values of the arguments."""
        for (_, rule), value in zip(self.parameters, values, strict=True):
            if type(value) not in (float, int) or rule.ndim or rule.test(value) is not True:
                break
        else:
            if self.consistent(*values)[0] is True:
                return self.size, values
        params = tuple(np.asarray(v) if isinstance(v, list | tuple) else v for v in values)
        params = tuple(p + 0 if getattr(p, "dtype", type(p)) == bool else p for p in params)  # noqa: E721
        batch = self.batch_shape(*map(np.shape, params))
        self.check(*params)
        return batch, params

    # Densities of plain values. Callers silence NumPy's floating-point warnings.

    def pointwise(self, x: Any, *params: Any) -> Any:
        """`log_density`, and minus infinity outside the support."""
        inside = self.support(*params).contains(x)
        if inside is True or inside is False:
            return self.log_density(x, *params) if inside else -math.inf
        return np.where(inside, self.log_density(x, *params), -math.inf)

    def log_observed(self, x: Any, missing: NDArray[np.bool_], *params: Any) -> Any:
        """The log density of each draw's entries that are not `missing`."""
        return np.where(self._missing_draws(missing), 0.0, self.pointwise(x, *params))

    def complete(self, rng: Rng, x: Any, missing: NDArray[np.bool_], *params: Any) -> Any:
        """`x` with its `missing` entries drawn, given the others."""
        return np.where(missing, self.draw(rng, self._missing_draws(missing).shape, *params), x)

    def _missing_draws(self, missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
        axes = tuple(range(-self.event_ndim, 0))
        whole = np.asarray(missing.all(axis=axes))
        if (whole != missing.any(axis=axes)).any():
            raise Unsupported(
                f"{self.label}: a draw is only partly missing. Give all its entries, or none."
            )
        return whole

    # The extension protocol

    def init_rand(self, rng: Rng, *values: Any) -> Any:
        batch, params = self.prepare(*values)
        return plain(self.draw(rng, batch or None, *params))

    def log_density_rand(self, rand: Any, *values: Any) -> float:
        batch, params = self.prepare(*values)
        if batch or self.event_ndim or type(rand) not in (float, int, bool):
            rand = np.asarray(rand)
            if rand.shape != batch + self.event(*map(np.shape, params)):
                return -math.inf
            return float(np.sum(self.pointwise(rand + 0, *params)))
        return float(self.pointwise(rand, *params))

    def density_rand(self, rand: Any, *values: Any) -> float:
        return math.exp(self.log_density_rand(rand, *values))
