import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ppl.live import record
from ppl.live.record import Record
from ppl.structure.draws import Batch


def batch(numbers, diverging=(), width=1):
    stats = {"lp": -numbers.astype(float), "diverging": np.isin(numbers, diverging)}
    return Batch((np.tile(numbers[:, None], width),), stats)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=12), st.lists(st.integers(0, 2000)))
def test_it_keeps_evenly_spaced_draws_and_every_divergence(sizes, diverging):
    kept, made, seen = Record({}, most=100), 0, []
    for size in sizes:
        kept.add([batch(np.arange(made, made + size), diverging)] * 2)
        made += size
        seen.append((kept.trace, kept.trace.stat("lp")))
    numbers = kept.trace.batches[1].blocks[0][:, 0]
    assert numbers.tolist() == list(range(0, made, kept.stride))
    assert min(made, 50) <= len(numbers) <= 100
    marked = np.flatnonzero(kept.trace.stat("diverging")[0])
    assert set(marked) == {at // kept.stride for at in diverging if at < made}
    assert all(np.array_equal(trace.stat("lp"), then) for trace, then in seen)


def test_wide_draws_are_held_to_a_number_of_bytes(monkeypatch):
    monkeypatch.setattr(record, "MAX_BYTES", 1_000_000)
    kept = Record({})
    for start in range(0, 5000, 100):
        kept.add([batch(np.arange(start, start + 100), width=1000)])
    assert 500_000 <= kept.trace.batches[0].blocks[0].nbytes <= 1_000_000
