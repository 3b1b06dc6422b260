"""The exponential, the logarithm and their kin, without branches or calls, so that loops vectorise.

Each is within a few units in the last place, and treats infinities and NaN as NumPy does.
"""

import math

import numpy as np

from ppl.kernels.jit import inner

inline = inner(forceinline=True, fastmath={"contract"})

# log(2) as a sum, the first part of which has trailing zeros and so multiplies exactly.
LOG_2_HIGH, LOG_2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest integer in the low bits.
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
E2, E3, E4, E5, E6, E7, E8, E9, E10, E11, E12, E13 = (1 / math.factorial(k) for k in range(2, 14))


@inline
def _split_exp(x: float) -> tuple[float, float, float]:
    """exp(x) = (1 + small) first second. It takes two powers of 2 to reach the subnormals."""
    x = -746.0 if x < -746.0 else x
    x = 710.0 if x > 710.0 else x
    rounded = x * (1 / math.log(2)) + ROUNDER
    k = rounded - ROUNDER
    r = x - k * LOG_2_HIGH - k * LOG_2_LOW
    s = r * r
    even = E2 + s * (E4 + s * (E6 + s * (E8 + s * (E10 + s * E12))))
    odd = E3 + s * (E5 + s * (E7 + s * (E9 + s * (E11 + s * E13))))
    power = np.float64(rounded).view(np.int64) << 40 >> 40
    first = np.int64((power >> 1) + 1023 << 52).view(np.float64)
    second = np.int64(power - (power >> 1) + 1023 << 52).view(np.float64)
    return r + s * (even + r * odd), float(first), float(second)


@inline
def exp(x: float) -> float:
    small, first, second = _split_exp(x)
    return (1 + small) * first * second


@inline
def tanh(x: float) -> float:
    small, first, second = _split_exp(-2 * abs(x))
    less_one = small * (first * second) + (first * second - 1)
    return math.copysign(less_one / (2 + less_one), x)


@inline
def _twice_arctanh(s: float) -> float:
    """For |s| up to 0.1716, which is (m - 1) / (m + 1) at the square root of 2."""
    z = s * s
    w = z * z
    even = 2 / 3 + w * (2 / 7 + w * (2 / 11 + w * (2 / 15 + w * (2 / 19))))
    odd = 2 / 5 + w * (2 / 9 + w * (2 / 13 + w * (2 / 17 + w * (2 / 21))))
    return 2 * s + s * z * (even + z * odd)


@inline
def log(x: float) -> float:
    """k log(2) + log(m), for m near 1."""
    subnormal = x < 2.0**-1022
    bits = np.float64(x * 2.0**54 if subnormal else x).view(np.int64)
    power = bits - ROOT_HALF_BITS >> 52
    m = np.int64(bits - (power << 52)).view(np.float64)
    k = float(np.int32(power)) - (54.0 if subnormal else 0.0)
    result = k * LOG_2_HIGH + (_twice_arctanh((m - 1) / (m + 1)) + k * LOG_2_LOW)
    result = result if x < math.inf else x
    return float(result if x > 0 else -math.inf if x == 0 else math.nan)


@inline
def log1p(x: float) -> float:
    """The logarithm of the rounded sum, corrected for the rounding."""
    u = 1 + x
    correction = (x - (u - 1)) / u
    return log(u) + (correction if abs(correction) < 1 else 0.0)


@inline
def _log1p_of_fraction(x: float) -> float:
    """For x from 0 to 1, with one division."""
    high = x > math.sqrt(2) - 1
    s = (x - 1 if high else x) / (x + 3 if high else x + 2)
    return _twice_arctanh(s) + (math.log(2) if high else 0.0)


@inline
def expit(x: float) -> float:
    small = exp(-abs(x))
    return (1.0 if x > 0 else small) / (1 + small)


@inline
def share(a: float, b: float) -> float:
    return expit(0.0 if a == b else a - b)


@inline
def log_expit(x: float) -> float:
    return (x if x < 0 else 0.0) - _log1p_of_fraction(exp(-abs(x)))


@inline
def logaddexp(a: float, b: float) -> float:
    gap = 0.0 if a == b else abs(a - b)
    return (a if a > b else b) + _log1p_of_fraction(exp(-gap))


@inline
def xlogy(x: float, y: float) -> float:
    product = x * log(y)
    return 0.0 if (x == 0) & (y == y) else product


@inline
def xlog1py(x: float, y: float) -> float:
    product = x * log1p(y)
    return 0.0 if (x == 0) & (y == y) else product


@inline
def floor_divide(a: float, b: float) -> float:
    """NumPy's, which agrees with `remainder`. Numba's rounds the quotient first: 1 // 0.1 is 10."""
    left = np.fmod(a, b)
    quotient = (a - left) / b - (1.0 if left != 0 and (left < 0) != (b < 0) else 0.0)
    return float(a / b if b == 0 else np.ceil(quotient - 0.5))
