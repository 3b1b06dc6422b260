"""The log gamma function and its kin, without branches or calls, so that loops vectorise.

Each adds 8 to its arguments, where Stirling's series is exact to rounding, and comes back by the
recurrence. The error is about 1e-14, times the result if that is above 1.
"""

import math

from ppl.kernels.tape.elementary import inline, log, log1p

RANGE = 1e-100, 1e15  # of the arguments, within which no product here overflows
LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


@inline
def _rising(x: float) -> float:
    """x (x + 1) ... (x + 7), with its factors paired from both ends."""
    u = x * (x + 7)
    return u * (u + 6) * ((u + 10) * (u + 12))


@inline
def _stirling(z: float) -> float:
    """What Stirling's formula lacks of log gamma."""
    r = 1 / z
    s = r * r
    tail = 1 / 1188 + s * (-691 / 360360 + s * (1 / 156 - s * (3617 / 122400)))
    return r * (1 / 12 + s * (-1 / 360 + s * (1 / 1260 + s * (-1 / 1680 + s * tail))))


@inline
def gammaln(x: float) -> float:
    z = x + 8
    result = (z - 0.5) * log(z) - z + LOG_ROOT_2PI + _stirling(z) - log(_rising(x))
    return 0.0 if (x == 1) | (x == 2) else result


@inline
def psi(x: float) -> float:
    r, u = 1 / (x + 8), x * (x + 7)
    s = r * r
    tail = 1 / 132 + s * (-691 / 32760 + s * (1 / 12 - s * (3617 / 8160)))
    series = s * (1 / 12 + s * (-1 / 120 + s * (1 / 252 + s * (-1 / 240 + s * tail))))
    slope = (2 * x + 7) * ((2 * u + 6) * (u + 10) * (u + 12) + (2 * u + 22) * u * (u + 6))
    return log(x + 8) - 0.5 * r - series - slope / _rising(x)


@inline
def betaln(a: float, b: float) -> float:
    """The large terms of the three log gammas are cancelled in the formula."""
    small, large, whole = (a if a < b else b) + 8, (b if a < b else a) + 8, a + b + 16
    share = small / whole
    back = _rising(a + b) * _rising(a + b + 8) / (_rising(a) * _rising(b) * math.sqrt(large))
    series = LOG_ROOT_2PI + _stirling(small) + _stirling(large) - _stirling(whole)
    return (small - 0.5) * log(share) + large * log1p(-share) + log(back) + series


IN_RANGE = {"gammaln": gammaln, "psi": psi, "betaln": betaln}
