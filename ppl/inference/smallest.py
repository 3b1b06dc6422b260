"""Small sets of items that conflict, given a test that more items can only turn true."""

import random
from collections.abc import Callable
from contextlib import suppress

HITTING_STEPS = 400_000  # sets that all the searches for a hitting set may look at


class Spent(Exception):
    """A search has done all the work that it may."""


def quick_explain[T](items: list[T], impossible: Callable[[list[T]], bool]) -> list[T]:
    """Junker's QuickXplain: drop runs of items, the last first, halving a run that is needed."""
    needed: list[T] = []
    runs = [(0, len(items))] if items else []
    while runs:
        start, end = runs.pop()
        rest = items[:start] + needed
        if rest and impossible(rest):
            continue
        if end - start == 1:
            needed.append(items[start])
        else:
            runs += [(start, (start + end) // 2), ((start + end) // 2, end)]
    return needed


def smallest[T](
    items: list[T], found: list[T], impossible: Callable[[list[T]], bool]
) -> tuple[list[T], bool]:
    """A conflict that is no larger than `found`, and whether none is smaller.

    A *correction* is a set without which the rest can hold, so every conflict meets every one.
    A smaller set that meets all those known is either a conflict, or grows into a new correction.
    The search ends early if `impossible` raises `Spent`.
    """
    if len(found) in (1, len(items)):
        return found, True

    def test(places: list[int]) -> bool:
        return bool(places) and impossible([items[i] for i in places])

    everything, needed, rng = range(len(items)), set(found), random.Random(0)
    corrections = _Corrections()
    with suppress(Spent):
        for i in everything:
            if items[i] in needed and not test([j for j in everything if j != i]):
                corrections.add([i])
        while (chosen := corrections.hit(len(found) - 1)) is not None:
            if test(chosen):
                found = [items[i] for i in quick_explain(chosen, test)]
            else:
                others = sorted(set(everything).difference(chosen))
                rng.shuffle(others)
                corrections.add(_left_out(chosen, others, test))
        return found, True
    return found, False


def _left_out(kept: list[int], others: list[int], test: Callable[[list[int]], bool]) -> list[int]:
    """Add to `kept` all of `others` that can hold with it, by halving, and return the rest."""
    left, runs = [], [others]
    while runs:
        run = runs.pop()
        if not test(kept + run):
            kept = kept + run
        elif len(run) == 1:
            left += run
        else:
            runs += [run[len(run) // 2 :], run[: len(run) // 2]]
    return left


class _Corrections:
    """Sets of places, each as the bits of an integer."""

    def __init__(self) -> None:
        self.sets: list[int] = []
        self.steps = 0

    def add(self, places: list[int]) -> None:
        self.sets.append(sum(1 << place for place in places))

    def hit(self, most: int) -> list[int] | None:
        """At most so many places that meet every set, by branch and bound. None if none do."""
        pending: list[tuple[list[int], list[int]]] = [([], self.sets)]
        while pending:
            chosen, sets = pending.pop()
            self.steps += len(sets)
            if self.steps > HITTING_STEPS:
                raise Spent
            if not sets:
                return chosen
            sets = sorted(sets, key=int.bit_count)
            if sets[0] and len(chosen) + _disjoint(sets) <= most:
                bit = sets[0] & -sets[0]
                pending.append((chosen, [s & ~bit for s in sets]))
                pending.append(([*chosen, bit.bit_length() - 1], [s for s in sets if not s & bit]))
        return None


def _disjoint(sets: list[int]) -> int:
    """A number of the sets that share no place, and so each need one of their own."""
    count = used = 0
    for places in sets:
        if not places & used:
            count, used = count + 1, used | places
    return count
