"""The moves of a chain over the hidden sites of `Urns`."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.conjugate.urns import (
    CELL,
    CHILD_CELL,
    CHILD_ROW,
    GAP,
    OWN_CELL,
    ROW,
    SAME_CELL,
    SAME_ROW,
    SITE,
    WIDTH,
    Floats,
    Ints,
    Urns,
)
from ppl.kernels.jit import kernel
from ppl.kernels.stream import Stream, uniform

Values = NDArray[np.uint32]
SMALL = 1e-60  # a product below this moves into its logarithm
CHUNK = 12  # so many chances can be multiplied with no underflow


class Tally(NamedTuple):
    """A chain's state: each site's value, and the urns with the counted sites' draws in them."""

    values: Values
    mass: Floats  # by cell
    total: Floats  # by row
    inverse: Floats  # 1 / total, while simple sites are swept
    weights: Floats  # room for a number for each value of a site
    logs: Floats
    labels: Ints
    taken: Ints  # room for the cells of a site's children
    stream: Stream


def new_tally(urns: Urns, stream: Stream) -> Tally:
    """Room for a chain. `scatter` gives it a state."""
    widest = urns.width.max()
    return Tally(
        np.maximum(urns.observed, 0).astype(np.uint32),
        urns.prior.copy(),
        urns.prior_total.copy(),
        1 / urns.prior_total,
        np.zeros(widest),
        np.zeros(widest),
        np.zeros(widest, np.int64),
        np.zeros(np.diff(urns.first_child).max() + 1, np.int64),
        stream,
    )


@kernel(_nrt=False, forceinline=True)
def _view(urns: Urns, values: Values, site: Any) -> int:
    at = urns.base[site]
    for j in range(urns.parents.shape[1]):
        at += urns.strides[site, j] * values[np.uint64(urns.parents[site, j])]
    return urns.lookup[np.uint64(at)]  # type: ignore[no-any-return]


@kernel(_nrt=False, forceinline=True)
def _cell(urns: Urns, values: Values, site: Any) -> np.uint64:
    view = np.uint64(_view(urns, values, site))
    return np.uint64(urns.start[view] + values[site] * urns.step[view])


@kernel(_nrt=False, forceinline=True)
def _put(urns: Urns, tally: Tally, cell: np.uint64, sign: float) -> float:
    """Add a draw to its urn or take it out, and return the chance that it had before."""
    row = np.uint64(urns.cell_row[cell])
    mass, total, gain = tally.mass[cell], tally.total[row], sign * urns.gain[row]
    tally.mass[cell], tally.total[row] = mass + gain, total + gain
    return mass / total  # type: ignore[no-any-return]


@kernel(_nrt=False, forceinline=True)
def _choose(weights: Floats, first: int, step: int, count: int, dart: float) -> int:
    """Where a dart lands among weights. Rounding never leads to a weight of zero."""
    chosen = 0
    for value in range(count):
        if weights[first + value * step] > 0:
            chosen = value
            dart -= weights[first + value * step]
            if dart < 0:
                break
    return chosen


@kernel(_nrt=False)
def draw_sites(
    urns: Urns, sites: Ints, mass: Floats, total: Floats, values: Values, stream: Stream
) -> None:
    """Draw sites in turn given their parents, from urns that do not change."""
    for site in sites:
        view = _view(urns, values, site)
        dart = uniform(stream) * total[view >> 1]
        values[site] = _choose(mass, urns.start[view], urns.step[view], urns.width[site], dart)


@kernel(_nrt=False)
def recount(urns: Urns, tally: Tally) -> None:
    """Fill the urns afresh from the values."""
    for cell in range(len(urns.prior)):
        tally.mass[cell] = urns.prior[cell]
    for row in range(len(urns.gain)):
        tally.total[row] = urns.prior_total[row]
    mass, total, tokens = tally.mass, tally.total, urns.tokens
    if len(tokens) < len(urns.hidden):
        for site in urns.counted:
            _put(urns, tally, _cell(urns, tally.values, np.uint64(site)), 1.0)
        return
    for i in range(len(tokens)):
        value = tally.values[tokens[i, SITE]]
        mass[tokens[i, OWN_CELL] + value] += 1
        mass[tokens[i, CHILD_CELL] + value] += 1
    for cell in range(len(mass)):
        total[urns.cell_row[cell]] += mass[cell] - urns.prior[cell]


@kernel(_nrt=False)
def log_weight(urns: Urns, tally: Tally) -> float:
    """The log probability of the counted sites' values, given the other data."""
    lp, constants = 0.0, False
    for cell in range(len(urns.prior)):
        if tally.mass[cell] > urns.prior[cell] + 0.5:
            lp += math.lgamma(tally.mass[cell]) - math.lgamma(urns.prior[cell])
    for row in range(len(urns.gain)):
        lp -= math.lgamma(tally.total[row]) - math.lgamma(urns.prior_total[row])
        constants |= urns.gain[row] == 0
    for i in range(len(urns.counted) if constants else 0):
        at = _cell(urns, tally.values, urns.counted[i])
        if urns.gain[urns.cell_row[at]] == 0:
            lp += np.log(urns.prior[at])
    return lp


@kernel(_nrt=False)
def _sweep_tokens(tokens: NDArray[np.uint32], tally: Tally) -> None:
    """Most sites keep their value, so nothing is written until one is known to change."""
    values, mass, total, inverse = tally.values, tally.mass, tally.total, tally.inverse
    for row in range(len(total)):
        inverse[row] = 1 / total[row]
    for i in range(len(tokens)):
        own, cell, first = tokens[i, OWN_CELL], tokens[i, CHILD_CELL], tokens[i, CHILD_ROW]
        old, width = np.uint64(values[tokens[i, SITE]]), np.uint64(tokens[i, WIDTH])
        stay = (mass[own + old] - 1) * (mass[cell + old] - 1) / (total[first + old] - 1)
        leave = -mass[own + old] * mass[cell + old] * inverse[first + old]
        for k in range(width):
            leave += mass[own + k] * mass[cell + k] * inverse[first + k]
        dart = uniform(tally.stream) * (stay + leave) - stay
        if dart < 0:
            continue
        new = np.uint64(0)
        for k in range(width - np.uint64(1)):
            dart -= mass[own + k] * mass[cell + k] * inverse[first + k] * (k != old)
            new += np.uint64(dart >= 0)
        values[tokens[i, SITE]] = new
        for value, sign in ((old, -1.0), (new, 1.0)):
            mass[own + value] += sign
            mass[cell + value] += sign
            total[first + value] += sign
            inverse[first + value] = 1 / total[first + value]


@kernel(_nrt=False, forceinline=True)
def _choose_scaled(tally: Tally, width: int) -> int:
    """Draw a value in proportion to `weights * exp(logs)`."""
    weights, logs = tally.weights, tally.logs
    top, total = -np.inf, 0.0
    for value in range(width):
        top = max(top, logs[value]) if weights[value] > 0 else top
    for value in range(width):
        if logs[value] < top:
            weights[value] *= math.exp(logs[value] - top)
        total += weights[value]
    return _choose(weights, 0, 1, width, uniform(tally.stream) * total)


@kernel(_nrt=False)
def _sweep_classes(urns: Urns, tally: Tally) -> None:
    """Under the present value the children's draws are in the urns, so their counts run down."""
    mass, total, edges = tally.mass, tally.total, urns.edges
    for site in urns.classes:
        old, view = tally.values[site], urns.lookup[urns.base[site]]
        first, last = urns.first_child[site], urns.first_child[site + 1]
        for value in range(urns.width[site]):
            sign, shift = (-1.0, -1.0) if value == old else (1.0, 0.0)
            product = (
                mass[urns.start[view] + value * urns.step[view]] + shift * urns.gain[view >> 1]
            )
            log = 0.0
            for chunk in range(first, last, CHUNK):
                above = below = 1.0
                for j in range(np.uint64(chunk), np.uint64(min(chunk + CHUNK, last))):
                    at = np.uint64(value * edges[j, GAP])
                    above *= mass[edges[j, CELL] + at] + (sign * edges[j, SAME_CELL] + shift)
                    below *= total[edges[j, ROW] + at] + (sign * edges[j, SAME_ROW] + shift)
                product, log = _rescaled(product * (above / below), log)
            tally.weights[value], tally.logs[value] = product, log
        new = _choose_scaled(tally, urns.width[site])
        if new != old:
            _put_all(urns, tally, site, -1.0)
            tally.values[site] = new
            _put_all(urns, tally, site, 1.0)


@kernel(_nrt=False, forceinline=True)
def _rescaled(product: float, log: float) -> tuple[float, float]:
    return (1.0, log + math.log(product)) if 0 < product < SMALL else (product, log)


@kernel(_nrt=False, forceinline=True)
def _put_all(urns: Urns, tally: Tally, site: int, sign: float) -> tuple[float, float]:
    """`_put` a site and its children. Their joint chance is `product * exp(log)`."""
    first = urns.first_child[site]
    product, log = 1.0, 0.0
    for j in range(urns.first_child[site + 1] - first + 1):
        member = urns.children[np.uint64(first + j - 1)] if j else site
        cell = _cell(urns, tally.values, np.uint64(member))
        tally.taken[j] = cell
        product, log = _rescaled(product * _put(urns, tally, cell, sign), log)
    return product, log


@kernel(_nrt=False)
def _sweep_others(urns: Urns, tally: Tally) -> None:
    """Children may share an urn, so each value is tried by putting their draws in one by one."""
    weights, logs = tally.weights, tally.logs
    for site in urns.others:
        width = urns.width[site]
        _put_all(urns, tally, site, -1.0)
        for value in range(width):
            tally.values[site] = value
            weights[value], logs[value] = _put_all(urns, tally, site, 1.0)
            for j in range(urns.first_child[site + 1] - urns.first_child[site] + 1):
                _put(urns, tally, np.uint64(tally.taken[j]), -1.0)
        tally.values[site] = _choose_scaled(tally, width)
        _put_all(urns, tally, site, 1.0)


@kernel(_nrt=False)
def sweep(urns: Urns, tally: Tally, times: int) -> None:
    """Draw each hidden site given all the others, several times over."""
    for _ in range(times):
        _sweep_tokens(urns.tokens, tally)
        _sweep_classes(urns, tally)
        _sweep_others(urns, tally)


@kernel(_nrt=False)
def _rename(urns: Urns, tally: Tally, family: int) -> None:
    for i in range(len(urns.hidden)):
        if urns.family[i] == family:
            site = np.uint64(urns.hidden[i])
            tally.values[site] = tally.labels[tally.values[site]]
    recount(urns, tally)


@kernel(_nrt=False)
def relabel(urns: Urns, tally: Tally) -> float:
    """Propose that one family swap two labels, or shuffle them all. Returns the log weight."""
    labels, stream, before = tally.labels, tally.stream, log_weight(urns, tally)
    if not len(urns.hidden):
        return before
    member = int(uniform(stream) * len(urns.hidden))
    width, shuffle = urns.width[urns.hidden[member]], uniform(stream) < 0.5
    for k in range(width):
        labels[k] = k
    for k in range(width if shuffle else 1):
        a = k if shuffle else int(uniform(stream) * width)
        b = int(uniform(stream) * (k + 1 if shuffle else width))
        labels[a], labels[b] = labels[b], labels[a]
    _rename(urns, tally, urns.family[member])
    after = log_weight(urns, tally)
    if uniform(stream) < math.exp(after - before):
        return after
    for k in range(width):
        tally.weights[labels[k]] = k
    for k in range(width):
        labels[k] = int(tally.weights[k])
    _rename(urns, tally, urns.family[member])
    return before


@kernel(_nrt=False)
def run(urns: Urns, tally: Tally, sweeps: int, values: Values, mass: Floats, lp: Floats) -> None:
    """Make a draw for each entry of `lp`, and keep its values and urns in a row of the others."""
    for draw in range(len(lp)):
        sweep(urns, tally, sweeps)
        lp[draw] = relabel(urns, tally)
        for site in range(values.shape[1]):
            values[draw, site] = tally.values[site]
        for cell in range(mass.shape[1]):
            mass[draw, cell] = tally.mass[cell]
