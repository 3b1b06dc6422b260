"""How many particles may run at once."""

from ppl.errors import LimitExceeded

MAX_CELLS = 2**28  # values that a population, or a result, holds
BATCH_CELLS = 2**24  # values held at a time, where particles need not run together


def check_size(size: int, cells: int, what: str) -> None:
    """Refuse to hold more than `MAX_CELLS` values."""
    if size * max(cells, 1) > MAX_CELLS:
        raise LimitExceeded(
            f"{size:,} {what} of {cells:,} values each are past the limit of {MAX_CELLS:,} values. "
            f"Ask for at most {MAX_CELLS // max(cells, 1):,} {what}."
        )


def batch_sizes(size: int, cells: int, most: int = 2**16) -> list[int]:
    """Nearly equal sizes that sum to `size`, each small enough to hold."""
    batches = -(-size // min(most, max(64, BATCH_CELLS // cells)))
    return [size // batches + (i < size % batches) for i in range(batches)]
