"""Variable elimination over a plan (see `ppl.compiler.elimination.layout`).

A bucket multiplies rescaled weights where that provably cannot underflow, and adds logarithms
where it might. Either way it leaves in its clique the distribution of its variable given its
separator, from which come marginals, gradients and draws.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import layout as at
from ppl.kernels.jit import inner, kernel
from ppl.kernels.stream import Stream, uniform

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Places = NDArray[np.uint64]

TINY = 1e-250  # a product of weights stays above this, or is taken in logarithms
LOG_TINY = math.log(TINY)


@kernel(_nrt=False)
def log_partition(code: Ints, tables: Floats, work: Floats) -> float:
    """The log of the sum of the weights of all states. It is NaN if a cell is NaN or +inf."""
    total = load_tables(code, tables, work)
    if not total > -np.inf:
        return total
    return total + eliminate(code, work, code, np.int64(0), np.bool_(False))  # type: ignore[arg-type]


@kernel(_nrt=False)
def table_gradient(code: Ints, tables: Floats, work: Floats, out: Floats) -> None:
    """Add to `out` the derivative of a finite `log_partition`, just taken, by each cell.

    That is the expected number of factors that use the cell.
    """
    spread(code, work, out, code[:0], out[:0])


@kernel(_nrt=False)
def draw(code: Ints, tables: Floats, work: Floats, stream: Stream, state: Ints) -> None:
    """Write into `state` an exact joint draw, after a finite `log_partition`."""
    draw_block(code, work, stream, state, np.int64(0))  # type: ignore[arg-type]


@kernel(_nrt=False)
def load_tables(code: Ints, tables: Floats, work: Floats) -> float:
    """Rescale the tables into their slots, and return the log of the scale taken out."""
    total = 0.0
    for s in range(code[at.SOURCE_COUNT]):
        source = code[at.SOURCE_LIST] + at.SOURCE_FIELDS * s
        start, size, slot = code[source + at.START], code[source + at.SIZE], code[source + at.SLOT]
        for i in range(size):
            if not tables[start + i] < np.inf:
                return np.nan
            work[slot + 1 + i] = tables[start + i]
        total += code[source + at.USES] * _rescale_logs(work, slot, size)
    return total


@inner()
def _rescale_logs(work: Floats, slot: int, size: int) -> float:
    """Put a slot that holds log weights into its proper form, and return the greatest."""
    cells = work[slot + 1 : slot + 1 + size]
    top, bottom = -np.inf, np.inf
    for x in cells:
        top = max(top, x)
        bottom = min(bottom, x if x > -np.inf else np.inf)
    if top == -np.inf:
        work[slot] = 0.0
    elif bottom - top > LOG_TINY:
        work[slot] = math.exp(bottom - top)
        for i in range(size):
            cells[i] = 1.0 if cells[i] == top else math.exp(cells[i] - top)
    else:
        work[slot] = 0.0
        for i in range(size):
            cells[i] -= top
    return top


@inner(forceinline=True)
def _rescale(work: Floats, slot: int, size: int) -> float:
    """Put a slot that holds weights into its proper form, and return the greatest."""
    cells = work[slot + 1 : slot + 1 + size]
    top, bottom = 0.0, np.inf
    for i in range(size):
        top = max(top, cells[i])
        bottom = min(bottom, cells[i] if cells[i] > 0 else np.inf)
    scale = 1 / top
    for i in range(size):
        cells[i] *= scale
    work[slot] = bottom * scale
    return top


@kernel(inline="always")
def _scratch(code: Ints, work: Floats) -> tuple[Places, Floats]:
    start, size = code[at.SCRATCH], code[at.LARGEST]
    return work[start : start + size].view(np.uint64), work[start + size : start + 2 * size]


@inner(forceinline=True)
def _first_input(code: Ints, bucket: int) -> int:
    return int(bucket + at.BUCKET_FIELDS + 2 * code[bucket + at.AXES])


@inner(forceinline=True)
def _next_input(code: Ints, bucket: int, record: int) -> int:
    return int(record + at.INPUT_FIELDS + code[bucket + at.AXES] + 2 * code[record + at.HELD])


@inner(forceinline=True)
def _locate(code: Ints, bucket: int, record: int, origin: int, places: Places) -> None:
    """For each cell of a clique, find the cell of an input whose table starts at `origin`."""
    axes = code[bucket + at.AXES]
    places[0], known = origin, np.uint64(1)
    for axis in range(axes):
        stride = np.uint64(code[record + at.INPUT_FIELDS + axis])
        filled, step = known, stride
        for _ in range(1, code[bucket + at.BUCKET_FIELDS + axes + axis]):
            for i in range(known):
                places[filled + i] = places[i] + step
            filled += known
            step += stride
        known = filled


@inner(forceinline=True)
def _combine(
    code: Ints, work: Floats, state: Ints, bucket: int, clique: Floats, places: Places
) -> bool:
    """Fill a clique with the product of its inputs. Return whether it holds logarithms."""
    least, record = 1.0, _first_input(code, bucket)
    for _ in range(code[bucket + at.INPUTS]):
        least *= work[code[record + at.INPUT_SLOT]]
        record = _next_input(code, bucket, record)
    in_logs = least < TINY
    for i in range(len(clique)):
        clique[i] = 0.0 if in_logs else 1.0
    record = _first_input(code, bucket)
    for _ in range(code[bucket + at.INPUTS]):
        slot, following = code[record + at.INPUT_SLOT], _next_input(code, bucket, record)
        origin = slot + 1
        for held in range(following - 2 * code[record + at.HELD], following, 2):
            origin += state[code[held]] * code[held + 1]
        _locate(code, bucket, record, origin, places)
        if in_logs:
            for i in range(len(clique)):
                clique[i] += math.log(work[places[i]]) if work[slot] else work[places[i]]
        else:
            for i in range(len(clique)):
                clique[i] *= work[places[i]]
        record = following
    return in_logs


@inner()
def _leave_logs(clique: Floats, tops: Floats) -> None:
    """Turn log weights into weights, taking the greatest of each row out into `tops`."""
    rows = len(tops)
    for row in range(rows):
        top = -np.inf
        for i in range(row, len(clique), rows):
            top = max(top, clique[i])
        for i in range(row, len(clique), rows):
            clique[i] = math.exp(clique[i] - top) if top > -np.inf else 0.0
        tops[row] = top


@inner()
def _keep_best(clique: Floats, rows: int) -> None:
    """Set to zero all but the first greatest cell of each row."""
    for row in range(rows):
        best = row
        for i in range(row + rows, len(clique), rows):
            if clique[i] > clique[best]:
                clique[best], best = 0.0, i
            else:
                clique[i] = 0.0


@inner(forceinline=True)
def _sum_rows(clique: Floats, message: Floats, inverse: Floats) -> None:
    """Sum each row into `message`, and divide the row by that."""
    rows = np.uint64(len(message))
    for row in range(rows):
        message[row] = clique[row]
    for start in range(rows, np.uint64(len(clique)), rows):
        for row in range(rows):
            message[row] += clique[start + row]
    for row in range(rows):
        inverse[row] = 1 / message[row] if message[row] > 0 else 0.0
    for start in range(np.uint64(0), np.uint64(len(clique)), rows):
        for row in range(rows):
            clique[start + row] *= inverse[row]


@kernel(inline="always")
def clique_of(code: Ints, work: Floats, bucket: int) -> Floats:
    """A bucket's clique."""
    return work[code[bucket + at.CLIQUE] : code[bucket + at.MESSAGE]]


@kernel(_nrt=False)
def eliminate(code: Ints, work: Floats, state: Ints, block: int, maximise: bool) -> float:
    """Sum or maximise over one block, with other variables as in `state`, after `load_tables`.

    Returns the log of the result, less the scale of the tables.
    """
    if block >= code[at.BLOCK_COUNT]:
        return 0.0
    places, spare = _scratch(code, work)
    tops = places.view(np.float64)
    total, scale, blocks = 0.0, 1.0, code[at.BLOCK_LIST]
    for b in range(code[blocks + block], code[blocks + block + 1]):
        bucket = code[at.HEADER + b]
        rows, slot = code[bucket + at.ROWS], code[bucket + at.MESSAGE]
        clique, message = clique_of(code, work, bucket), work[slot + 1 : slot + 1 + rows]
        in_logs = _combine(code, work, state, bucket, clique, places)
        if in_logs:
            _leave_logs(clique, tops[:rows])
        if maximise:
            _keep_best(clique, rows)
        _sum_rows(clique, message, spare)
        if in_logs:
            for row in range(rows):
                message[row] = tops[row] + math.log(message[row])
            total += _rescale_logs(work, slot, rows)
        else:
            scale *= _rescale(work, slot, rows)
        if not 1e-50 < scale < 1e50:
            total, scale = total + math.log(scale), 1.0
        if total == -np.inf:
            break
    return total + math.log(scale)


@kernel(_nrt=False)
def spread(code: Ints, work: Floats, by_cell: Floats, first: Ints, by_value: Floats) -> None:
    """Add the probability of each table cell to `by_cell`, and of each value to `by_value`.

    Either may be empty. The values of variable `v` start at `first[v]`. This follows `eliminate`,
    and replaces each message by the distribution of its separator.
    """
    places, belief = _scratch(code, work)
    for s in range(code[at.SOURCE_COUNT] if len(by_cell) else 0):
        source = code[at.SOURCE_LIST] + at.SOURCE_FIELDS * s
        by_cell[code[source + at.START]] += code[source + at.CONSTANT_USES]
    for b in range(code[at.BUCKET_COUNT]):
        bucket = code[at.HEADER + b]
        message = work[code[bucket + at.MESSAGE] + 1 :]
        for row in range(code[bucket + at.ROWS]):
            message[row] = code[bucket + at.AXES] == 1
    for b in range(code[at.BUCKET_COUNT] - 1, -1, -1):
        bucket = code[at.HEADER + b]
        rows, clique = np.uint64(code[bucket + at.ROWS]), clique_of(code, work, bucket)
        message = work[code[bucket + at.MESSAGE] + 1 :]
        for k in range(code[bucket + at.CARDINALITY]):
            total, start = 0.0, np.uint64(k) * rows
            for row in range(rows):
                belief[start + row] = share = clique[start + row] * message[row]
                total += share
            if len(by_value):
                by_value[first[code[bucket + at.VARIABLE]] + k] += total
        record = _first_input(code, bucket)
        for _ in range(code[bucket + at.INPUTS]):
            table = code[record + at.TABLE]
            target = work if table < 0 else by_cell
            if len(target):
                origin = code[record + at.INPUT_SLOT] + 1 if table < 0 else table
                _locate(code, bucket, record, origin, places)
                for i in range(len(clique)):
                    target[places[i]] += belief[i]
            record = _next_input(code, bucket, record)


@inner(forceinline=True)
def row_of(code: Ints, bucket: int, state: Ints) -> int:
    """The row of a bucket's clique that a state selects."""
    axes, first = code[bucket + at.AXES], bucket + at.BUCKET_FIELDS
    row = 0
    for i in range(first + axes - 2, first - 1, -1):
        row = row * code[np.uint64(i + axes)] + state[np.uint64(code[np.uint64(i)])]
    return row


@kernel(_nrt=False)
def draw_block(code: Ints, work: Floats, stream: Stream, state: Ints, block: int) -> None:
    """Draw the variables of a block that was just eliminated. After maximising, take the best."""
    if block >= code[at.BLOCK_COUNT]:
        return
    blocks = code[at.BLOCK_LIST]
    for b in range(code[blocks + block + 1] - 1, code[blocks + block] - 1, -1):
        bucket = code[at.HEADER + b]
        cell = code[bucket + at.CLIQUE] + row_of(code, bucket, state)
        left, value = uniform(stream), 0
        for k in range(code[bucket + at.CARDINALITY]):
            share = work[cell + k * code[bucket + at.ROWS]]
            value = k if (share > 0) & (left >= 0) else value
            left -= share
        state[code[bucket + at.VARIABLE]] = value
