"""One seed, and a stream of its own for each chain."""

import numpy as np

from ppl.errors import BadValue

Seed = int | np.integer | np.random.SeedSequence | np.random.Generator | None


def seed_sequence(seed: Seed) -> np.random.SeedSequence:
    """The root of a run's streams. A generator is advanced; anything else is left as it is."""
    if isinstance(seed, np.random.SeedSequence):
        return seed
    if isinstance(seed, np.random.Generator):
        return np.random.SeedSequence(seed.integers(2**63, size=2).tolist())
    if seed is None or (isinstance(seed, int | np.integer) and seed >= 0):
        return np.random.SeedSequence(None if seed is None else int(seed))
    raise BadValue(f"seed must be a whole number from 0 up, or None, but it is {seed!r}.")


def chain_generators(seed: Seed, chains: int, first: int = 0) -> list[np.random.Generator]:
    """Independent generators. The first ones are the same however many are asked for."""
    root = seed_sequence(seed)
    return [
        np.random.default_rng(np.random.SeedSequence(root.entropy, spawn_key=(*root.spawn_key, i)))
        for i in range(first, first + chains)
    ]
