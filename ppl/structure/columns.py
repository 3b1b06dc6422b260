"""Makes one array model of a *column*: the models that stand at one place in each turn of a loop.

Each step looks at a whole column through `map` and `attrgetter`, so a member costs no Python call.
"""

from collections.abc import Collection, Generator
from operator import attrgetter, methodcaller
from typing import Any

from ppl.model.chain import Chain, If
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.functions import stack
from ppl.model.operators import Eq, Op, Ufunc
from ppl.structure.graph import Graph
from ppl.structure.stacking import (
    Column,
    Members,
    Unlike,
    are_one_call,
    constant,
    drawn,
    joined,
    made,
    operation,
    rows_of,
    spread,
)
from ppl.structure.templates import template

MAX_DEPTH = 500  # operations between an observation and a latent
MAX_KINDS = 16  # of unlike models in one column

_LIKENESS = attrgetter("__class__", "origin", "shape", "kind")
_ARGS, _LINKS = attrgetter("args"), methodcaller("links")


Steps = Generator[Members, Column, Column]  # asks for the columns that it is made from


class Columns:
    """Makes the array models. `places` gives the array and the row that stand for a member.

    It lists the `reported` members, Applies and, `with_latents`, all latents. Otherwise those stay
    as they are, and are stacked. `shared` holds each random model that a whole column is.
    """

    def __init__(self, reported: Collection[Model[Any]], with_latents: bool, tracing: bool) -> None:
        self.reported, self.with_latents = set(reported), with_latents
        self.places: dict[Model[Any], tuple[Model[Any], int]] = {}
        self.shared: dict[Model[Any], None] = {}
        self.branches = False  # whether an `If` has become `np.where`, with both branches active
        self._done: dict[Members, Column] = {}
        self.trials = Graph({}, tracing)  # where functions are tried

    def observed(self, members: Members) -> Model[Any]:
        """The array of some like observed models. Raises `Unlike`, and then notes nothing."""
        before = dict(self.places), dict(self.shared), dict(self._done)
        try:
            steps = self._distribution if isinstance(members[0], Distribution) else self._alike
            steps = self._called if type(members[0]) is Chain else steps
            found = self._run(members, steps(members))
            if found.shared or (found.finite and not self.shared):
                raise Unlike  # tables serve a loop of finite models better
            if not self.reported.isdisjoint(members):
                self._place(members, found.model)
            return found.model
        except Unlike:
            self.places, self.shared, self._done = before
            raise

    def _run(self, root: Members, steps: Steps) -> Column:
        pending, found = [(root, steps)], None
        while pending:
            members, steps = pending[-1]
            try:
                wanted = steps.send(found)  # type: ignore[arg-type]
            except StopIteration as end:
                found = self._done[members] = end.value
                pending.pop()
                continue
            if (found := self._done.get(wanted)) is None:
                depth = len(pending)
                if depth > MAX_DEPTH or (depth.bit_count() == 1 and _recurs(wanted, pending)):
                    raise Unlike
                pending.append((wanted, self._column(wanted)))
        return self._done[root]

    def _column(self, members: Members) -> Steps:
        first, distinct = members[0], dict.fromkeys(members)
        if first.fixed and first.kind is None:
            raise Unlike
        if len(distinct) == 1:
            if not first.fixed:
                self.shared[first] = None
            return Column(first, True)
        if type(first) is Constant and set(map(type, distinct)) == {Constant}:
            return Column(constant(list(map(attrgetter("_value"), members))))
        groups = like_groups(tuple(distinct))
        if len(groups) > MAX_KINDS or any(group[0].shape != first.shape for group in groups):
            raise Unlike
        if len(groups) == 1 and len(distinct) == len(members):
            return (yield from self._alike(members))
        arrays = []
        for group in groups:
            arrays.append(spread((yield group), len(group)))
        if None in (array.kind for array in arrays):
            raise Unlike
        rows = {member: row for row, member in enumerate(m for group in groups for m in group)}
        return Column(rows_of(joined(arrays), list(map(rows.__getitem__, members))))

    def _alike(self, members: Members) -> Steps:
        """Distinct models of one class, from one line."""
        first = members[0]
        if isinstance(first, Distribution):
            return (yield from self._latents(members))
        if type(first) is Apply:
            return (yield from self._called(members))
        if type(first) not in (Op, Ufunc, Eq, If) or any(map(attrgetter("fixed"), members)):
            raise Unlike
        if type(first) is If and not self.with_latents:
            raise Unlike
        args, count = [], len(self.places)
        for place, column in enumerate(_arguments(members)):
            args.append((yield column))
            if type(first) is If and (len(self.places) > count if place else args[0].shared):
                raise Unlike  # `np.where` would draw what an inactive branch does not
            count = len(self.places)
        self.branches = self.branches or type(first) is If
        if all(arg.shared for arg in args) and are_one_call(members):
            return Column(first, True)
        found = operation(members, args)
        if not self.reported.isdisjoint(members):
            self._place(members, found.model)
        return found

    def _latents(self, members: Members) -> Steps:
        first, places = members[0], self.places
        if not first.continuous:
            is_choice = type(first) in (Flip, Select) and first.shape == ()
            if not (is_choice and self.with_latents and places.keys().isdisjoint(members)):
                raise Unlike
        if not self.with_latents:
            if first.shape is None:
                raise Unlike
            return Column(made(first, stack, members, (len(members), *(first.shape or ()))))
        if places.keys().isdisjoint(members):
            found = yield from self._distribution(members)
            if not places.keys().isdisjoint(members):
                raise Unlike  # some are made from others
            self._place(members, found.model)
            return Column(found.model, finite=not first.continuous)
        arrays, rows = zip(*[places.get(m) or (None, 0) for m in members], strict=True)
        if len(set(arrays)) == 1:
            return Column(rows_of(arrays[0], rows))
        by_array: dict[Any, list[Model[Any]]] = {}
        for member, array in zip(members, arrays, strict=True):
            by_array.setdefault(array, []).append(member)
        parts, order = [], dict[Model[Any], int]()
        for own in by_array.values():
            parts.append((yield from self._latents(tuple(own))).model)
            order |= {member: row for row, member in enumerate(own, len(order))}
        return Column(rows_of(joined(parts), [order[member] for member in members]))

    def _distribution(self, members: Members) -> Steps:
        args = []
        for column in _arguments(members):
            args.append((yield column))
        return drawn(members, args)

    def _called(self, members: Members) -> Steps:
        """Applies or Chains of one user's function."""
        args = []
        for column in _arguments(members):
            args.append((yield column))
        if all(arg.model.fixed or arg.finite for arg in args):
            raise Unlike  # tables serve them better
        found, uses, test = template(members, args, self.trials)
        self.trials.rewrites[found.model] = test
        self.shared |= dict.fromkeys(uses)
        if type(members[0]) is Apply or not self.reported.isdisjoint(members):
            self._place(members, spread(found, len(members)) if found.shared else found.model)
        return found

    def _place(self, members: Members, array: Model[Any]) -> None:
        self.places.update((member, (array, row)) for row, member in enumerate(members))


def like_groups(models: Members) -> list[Members]:
    """Models, grouped by their class, line, shape and function."""
    found = []
    for group in _split(models, _LIKENESS):
        first = group[0]
        own = "family" if isinstance(first, Distribution) else "f.__name__"
        own = "f" if isinstance(first, Ufunc) else own
        found += _split(group, attrgetter(own)) if isinstance(first, Distribution | Op) else [group]
    return found


def _split(models: Members, key: Any) -> list[Members]:
    keys = list(map(key, models))
    if keys.count(keys[0]) == len(keys):
        return [models]
    groups: dict[Any, list[Model[Any]]] = {}
    for own, model in zip(keys, models, strict=True):
        groups.setdefault(own, []).append(model)
    return list(map(tuple, groups.values()))


def _recurs(column: Members, above: list[tuple[Members, Steps]]) -> bool:
    """Whether a column is an earlier one, moved by some turns of the loop."""
    middle = column[len(column) // 2]
    alike = (c for c, _ in above[:-1] if c[len(c) // 2].origin == middle.origin)
    return not middle.fixed and any(middle in set(c) for c in alike if len(c) >= len(column) > 1)


def _arguments(members: Members) -> list[Members]:
    try:
        return list(zip(*map(_LINKS if type(members[0]) is If else _ARGS, members), strict=True))
    except ValueError:
        raise Unlike from None
