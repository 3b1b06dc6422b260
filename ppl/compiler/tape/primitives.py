"""The elementwise primitives: each one's value and partial derivatives, written once.

A partial derivative is a NumPy expression of the result `y` and the arguments. It runs on numbers
and on `Dual`s in forward mode, and on `Expr`s in reverse mode, where it becomes part of the tape.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

Function = Callable[..., Any]

LOG_2, LOG_10 = math.log(2), math.log(10)
ROOT_2, ROOT_PI, ROOT_2_PI = math.sqrt(2), math.sqrt(math.pi), math.sqrt(2 * math.pi)


@dataclass(frozen=True, eq=False)
class Primitive:
    """A function of numbers, applied entry by entry.

    `partials` has one function for each argument, or None where the result is a step function of
    that argument. `scalar` is the version for kernels, where `value` is not a ufunc.
    """

    name: str
    value: Function
    partials: tuple[Function | None, ...]
    boolean: bool = False
    scalar: Function | None = None

    def __call__(self, *args: Any) -> Any:
        """Apply it to numbers, arrays, `Expr`s or `Dual`s."""
        leader = max(args, key=lambda arg: getattr(arg, "_precedence", -1))
        return leader._apply(self, args) if hasattr(leader, "_precedence") else self.value(*args)


PRIMITIVES: dict[str, Primitive] = {}


def define(value: Function, *partials: Function | None, name: str = "", **traits: Any) -> Primitive:
    """Add a primitive to the table."""
    primitive = Primitive(name or value.__name__, value, partials, **traits)
    PRIMITIVES[primitive.name] = primitive
    return primitive


def define_scalar(scalar: Function, *partials: Function | None) -> Primitive:
    """Add a primitive that NumPy lacks, from a function of floats that Numba can compile."""
    value = np.vectorize(scalar, otypes=[float])
    return define(value, *partials, name=scalar.__name__, scalar=scalar)


def _chain(a: Any, b: Any) -> Any:
    """The chain rule's product, in which zero beats infinity and NaN."""
    with np.errstate(invalid="ignore"):
        return np.where((a == 0) | (b == 0), 0.0, a * b)[()]


def checked_index(index: float, length: float) -> float:
    """An index counted from the front, or NaN if it is out of range or not whole."""
    if -length <= index < length and index == np.floor(index):
        return index + length if index < 0 else index
    return math.nan


def not_negative(x: float) -> float:
    """The square of the square root."""
    return x if x >= 0 else math.nan


def hurwitz(s: float, q: float) -> float:
    """The sum of (q + k)^-s over k >= 0 by Euler-Maclaurin: digamma's derivatives, but for sign."""
    if not q > -1e6:
        return math.nan
    total = 0.0
    while q < 20 + s:
        total += q**-s
        q += 1
    term, tail = s / q, q / (s - 1) + 0.5
    for weight in (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000):
        tail += weight * term
        term *= (s + 1) * (s + 2) / (q * q)
        s += 2
    return float(total + tail * q ** (12 - s))


def _numerical(function: Function, which: int) -> Function:
    """A fourth-order central difference in a positive shape parameter that has no closed form."""

    def partial(y: Any, *args: Any) -> Any:
        at = args[which]
        step = 1e-3 * at / np.sqrt(1 + at)
        f = [function(*args[:which], at + k * step, *args[which + 1 :]) for k in (-2, -1, 1, 2)]
        return (8 * (f[2] - f[1]) - (f[3] - f[0])) / (12 * step)

    return partial


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) - x - special.gammaln(a))


def _beta_density(y: Any, a: Any, b: Any, x: Any) -> Any:
    return np.exp(special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b))


def _student_density(y: Any, df: Any, t: Any) -> Any:
    return np.exp(-(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5)) / np.sqrt(df)


def _share(a: Any, b: Any) -> Any:
    """exp(a) / (exp(a) + exp(b)), also where both are infinite."""
    with np.errstate(invalid="ignore"):
        small = np.exp(-np.where(a == b, 0.0, np.abs(a - b)))
    return np.where(a > b, 1.0, small) / (1 + small)


def _erfcx_slope(y: Any, a: Any) -> Any:
    """The direct formula cancels for large arguments, where the asymptotic series takes over."""
    u = 0.5 / np.square(np.maximum(a, 50.0))
    series = -2 / ROOT_PI * u * (1 - 3 * u * (1 - 5 * u * (1 - 7 * u * (1 - 9 * u))))
    return np.where(a > 50, series, 2 * a * y - 2 / ROOT_PI)


chain = define(_chain, lambda y, a, b: b, lambda y, a, b: a, name="chain")
where = define(
    np.where,
    None,
    lambda y, test, a, b: (test != 0) * 1.0,
    lambda y, test, a, b: (test == 0) * 1.0,
    scalar=lambda test, a, b: a if test != 0 else b,
)
share: Primitive = define(
    _share, lambda y, a, b: y * share(b, a), lambda y, a, b: -y * share(b, a), name="share"
)
wrap = define_scalar(checked_index, None, None)
define_scalar(not_negative, lambda y, a: 1.0)
zeta: Primitive = define_scalar(hurwitz, None, lambda y, s, q: -s * zeta(s + 1, q))

define(np.add, lambda y, a, b: 1.0, lambda y, a, b: 1.0)
define(np.subtract, lambda y, a, b: 1.0, lambda y, a, b: -1.0)
define(np.multiply, lambda y, a, b: b, lambda y, a, b: a)
define(np.divide, lambda y, a, b: 1 / b, lambda y, a, b: -1 / b * y)
define(np.negative, lambda y, a: -1.0)
define(np.square, lambda y, a: 2 * a)
define(np.sqrt, lambda y, a: 0.5 / y)
define(np.cbrt, lambda y, a: 1 / (3 * y * y))
define(np.power, lambda y, a, b: chain(b, a ** (b - 1)), lambda y, a, b: special.xlogy(y, a))
define(np.absolute, lambda y, a: np.sign(a))
define(np.maximum, lambda y, a, b: (a >= b) * 1.0, lambda y, a, b: (a < b) * 1.0)
define(np.minimum, lambda y, a, b: (a <= b) * 1.0, lambda y, a, b: (a > b) * 1.0)
define(np.hypot, lambda y, a, b: chain(a, 1 / y), lambda y, a, b: chain(b, 1 / y))
define(np.remainder, lambda y, a, b: 1.0, lambda y, a, b: -(a // b))
define(np.fmod, lambda y, a, b: 1.0, lambda y, a, b: -np.rint((a - y) / b))
define(np.copysign, lambda y, a, b: np.sign(a) * np.sign(y), None)

define(np.exp, lambda y, a: y)
define(np.exp2, lambda y, a: y * LOG_2)
define(np.expm1, lambda y, a: np.exp(a))
define(np.log, lambda y, a: 1 / a)
define(np.log2, lambda y, a: 1 / LOG_2 / a)
define(np.log10, lambda y, a: 1 / LOG_10 / a)
define(np.log1p, lambda y, a: 1 / (1 + a))
define(np.logaddexp, lambda y, a, b: share(a, b), lambda y, a, b: share(b, a))

define(np.sin, lambda y, a: np.cos(a))
define(np.cos, lambda y, a: -np.sin(a))
define(np.tan, lambda y, a: 1 + y * y)
define(np.arcsin, lambda y, a: 1 / np.sqrt((1 - a) * (1 + a)))
define(np.arccos, lambda y, a: -1 / np.sqrt((1 - a) * (1 + a)))
define(np.arctan, lambda y, a: 1 / (1 + a * a))
define(np.arctan2, lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b))
define(np.sinh, lambda y, a: np.cosh(a))
define(np.cosh, lambda y, a: np.sinh(a))
define(np.tanh, lambda y, a: 4 * special.expit(2 * a) * special.expit(-2 * a))
define(np.arcsinh, lambda y, a: 1 / np.hypot(a, 1.0))
define(np.arccosh, lambda y, a: 1 / (np.sqrt(a - 1) * np.sqrt(a + 1)))
define(np.arctanh, lambda y, a: 1 / ((1 - a) * (1 + a)))

define(special.expit, lambda y, a: y * special.expit(-a))
define(special.log_expit, lambda y, a: special.expit(-a))
define(special.logit, lambda y, a: 1 / (a * (1 - a)))
define(special.xlogy, lambda y, a, b: np.log(b), lambda y, a, b: chain(a, 1 / b))
define(special.xlog1py, lambda y, a, b: np.log1p(b), lambda y, a, b: chain(a, 1 / (1 + b)))
define(special.gamma, lambda y, a: y * special.psi(a))
define(special.gammaln, lambda y, a: special.psi(a))
define(special.psi, lambda y, a: zeta(2.0, a))
define(
    special.betaln,
    lambda y, a, b: special.psi(a) - special.psi(a + b),
    lambda y, a, b: special.psi(b) - special.psi(a + b),
)
define(special.erf, lambda y, a: 2 / ROOT_PI * np.exp(-a * a))
define(special.erfc, lambda y, a: -2 / ROOT_PI * np.exp(-a * a))
define(special.erfcx, _erfcx_slope)
define(special.ndtr, lambda y, a: np.exp(-0.5 * a * a) / ROOT_2_PI)
define(special.log_ndtr, lambda y, a: 2 / ROOT_2_PI / special.erfcx(-a / ROOT_2))
define(special.ndtri, lambda y, a: ROOT_2_PI * np.exp(0.5 * y * y))
define(special.i0e, lambda y, a: special.i1e(a) - np.sign(a) * y)
define(special.i1e, lambda y, a: np.where(a == 0, 0.5, special.i0e(a) - y * (np.sign(a) + 1 / a)))
define(special.gammainc, _numerical(special.gammainc, 0), lambda y, a, x: _gamma_density(a, x))
define(special.gammaincc, _numerical(special.gammaincc, 0), lambda y, a, x: -_gamma_density(a, x))
define(
    special.betainc, _numerical(special.betainc, 0), _numerical(special.betainc, 1), _beta_density
)
define(special.stdtr, _numerical(special.stdtr, 0), _student_density)

for _step in (np.sign, np.floor, np.ceil, np.rint, np.trunc, np.floor_divide):
    define(_step, *[None] * _step.nin)
for _test in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.isfinite, np.isinf, np.isnan),
):
    define(_test, *[None] * _test.nin, boolean=True)

BY_FUNCTION = {primitive.value: primitive for primitive in PRIMITIVES.values()}
