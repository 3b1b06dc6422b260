"""Makes one array model of a *column*: the models that stand at one place in each turn of a loop.

Each step looks at a whole column through `map` and `attrgetter`, so a member costs no Python call.
"""

from collections.abc import Collection, Generator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.functions import Call, Slot, elementwise, stack
from ppl.model.operators import Eq, Op, Ufunc
from ppl.model.syntax import index

MAX_DEPTH = 500  # operations between an observation and a latent
MAX_KINDS = 16  # of unlike models in one column

Members = tuple[Model[Any], ...]
Shape = tuple[int, ...]

_LIKENESS = attrgetter("__class__", "origin", "shape", "kind")
_PRODUCTS = (np.matmul, np.dot)


class Unlike(Exception):
    """A column has no array form."""


class Column(NamedTuple):
    """A `model` whose first axis runs over the members, unless they all are that one: `shared`."""

    model: Model[Any]
    shared: bool = False

    @property
    def shape(self) -> Shape:
        """That of a member."""
        return (self.model.shape or ())[not self.shared :]


Steps = Generator[Members, Column, Column]  # asks for the columns that it is made from


class Columns:
    """Makes the array models. `places` gives the array and the row that stand for a member.

    It lists the `reported` members and, `with_latents`, all latents. Otherwise those stay as they
    are, and are stacked. `shared` holds each random model that a whole column is.
    """

    def __init__(self, reported: Collection[Model[Any]], with_latents: bool) -> None:
        self.reported, self.with_latents = set(reported), with_latents
        self.places: dict[Model[Any], tuple[Model[Any], int]] = {}
        self.shared: dict[Model[Any], None] = {}
        self._done: dict[Members, Column] = {}

    def observed(self, members: Members) -> Model[Any]:
        """The array of some like distributions. Raises `Unlike`, and then notes nothing."""
        before = dict(self.places), dict(self.shared), dict(self._done)
        try:
            return self._run(members, self._distribution(members)).model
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
        if first.shape is None or first.kind is None:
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
            arrays.append(_spread((yield group), len(group)))
        rows = {member: row for row, member in enumerate(m for group in groups for m in group)}
        return Column(_rows(_joined(arrays), list(map(rows.__getitem__, members))))

    def _alike(self, members: Members) -> Steps:
        """Distinct models of one class, from one line."""
        first = members[0]
        if isinstance(first, Distribution):
            return (yield from self._latents(members))
        if type(first) not in (Op, Ufunc, Eq) or any(map(attrgetter("fixed"), members)):
            raise Unlike
        args = []
        for column in _arguments(members):
            args.append((yield column))
        array = _operation(members, args)
        if not self.reported.isdisjoint(members):
            self._place(members, array)
        return Column(array)

    def _latents(self, members: Members) -> Steps:
        first, places = members[0], self.places
        if not first.continuous:
            raise Unlike  # finite latents are better left as they are, one variable each
        if not self.with_latents:
            return Column(_made(first, stack, members, (len(members), *(first.shape or ()))))
        if places.keys().isdisjoint(members):
            found = yield from self._distribution(members)
            if not places.keys().isdisjoint(members):
                raise Unlike  # some are made from others
            self._place(members, found.model)
            return found
        arrays, rows = zip(*[places.get(m) or (None, 0) for m in members], strict=True)
        if len(set(arrays)) == 1:
            return Column(_rows(arrays[0], rows))
        by_array: dict[Any, list[Model[Any]]] = {}
        for member, array in zip(members, arrays, strict=True):
            by_array.setdefault(array, []).append(member)
        parts, order = [], dict[Model[Any], int]()
        for own in by_array.values():
            parts.append((yield from self._latents(tuple(own))).model)
            order |= {member: row for row, member in enumerate(own, len(order))}
        return Column(_rows(_joined(parts), [order[member] for member in members]))

    def _distribution(self, members: Members) -> Steps:
        first: Any = members[0]
        batch = first.shape[: len(first.shape) - first.event_ndim]
        args = []
        for column, (_, rule) in zip(_arguments(members), first.parameters, strict=True):
            args.append(_lined_up((yield column), len(batch) + rule.ndim))
        array: Any = _copy(members, args, (len(members), *first.shape))
        array.size, array.expanded = (len(members), *batch), False
        return Column(array)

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
        return list(zip(*map(attrgetter("args"), members), strict=True))
    except ValueError:
        raise Unlike from None


def _operation(members: Any, args: list[Column]) -> Model[Any]:
    first = members[0]
    f, shape = first.f, (len(members), *first.shape)
    if isinstance(first, Ufunc) or _is_call(members, (np.where, np.clip), len(args)):
        return _copy(members, [_lined_up(arg, len(first.shape)) for arg in args], shape)
    if f is stack and not any(arg.shape for arg in args):
        parts = _made(first, stack, [_spread(arg, len(members)) for arg in args], shape[::-1])
        return _call(first, np.transpose, [parts], shape)
    if getattr(f, "function", None) is index and len(args) == 1:
        return _entries(members, args[0], shape)
    if _is_call(members, (np.sum,), 1) and len(args[0].shape) == 1:
        return _call(first, np.sum, [_spread(args[0], len(members))], shape, axis=-1)
    if len(args) == 2 and _is_call(members, _PRODUCTS, 2):
        return _product(first, args[0], args[1], shape)
    raise Unlike


def _is_call(members: Any, functions: tuple[Any, ...], count: int) -> bool:
    """Whether all the members call one of some functions, on `count` models and nothing else."""
    f = members[0].f
    if type(f) is not Call or f.function not in functions or len(members[0].args) != count:
        return False
    calls = list(map(attrgetter("f.function", "f.template", "f.options"), members))
    return calls.count((f.function, tuple(map(Slot, range(count))), {})) == len(calls)


def _entries(members: Any, source: Column, shape: Shape) -> Model[Any]:
    """Indexing by whole numbers, which may differ from member to member."""
    keys = [template[1] for template in map(attrgetter("f.template"), members)]
    if set(map(type, keys)) != {tuple}:
        keys = list(zip(keys))
    if len(set(map(len, keys))) > 1:
        raise Unlike
    axes = list(zip(*keys, strict=True))
    types = {kind for axis in axes for kind in set(map(type, axis))}
    if not types or not all(kind is int or issubclass(kind, np.integer) for kind in types):
        raise Unlike
    whole = source.model.shape or ()
    places = [np.arange(len(members))] * (not source.shared) + [np.array(a, int) for a in axes]
    rows = np.ravel_multi_index(places, whole[: len(places)], mode="wrap")
    if len(places) == 1:
        return _rows(source.model, rows, members[0])
    size = int(np.prod(whole[: len(places)]))
    return _rows(_reshaped(source.model, (size, *shape[1:])), rows, members[0])


def _product(first: Model[Any], a: Column, b: Column, shape: Shape) -> Model[Any]:
    if len(a.shape) == 1 and a.shared and a.shape == b.shape:
        a, b = b, a
    if len(a.shape) == 1 and not a.shared and b.shared and len(b.shape) in (1, 2):
        return _call(first, np.matmul, [a.model, b.model], shape)
    if a.shared or len(a.shape) != 1 or a.shape != b.shape:
        raise Unlike
    terms = _made(first, elementwise(np.multiply), [a.model, b.model], a.model.shape or ())
    return _call(first, np.sum, [terms], shape, axis=-1)


# Models are made without their constructors, which would tie them to the user's.


def constant(values: Sequence[Any]) -> Constant[Any]:
    """The array of some numbers, or of arrays of one shape."""
    try:
        array = np.array(values)
    except ValueError:
        raise Unlike from None
    if array.dtype.kind not in "biuf":
        raise Unlike
    return Constant(array)


def _copy(members: Members, args: Sequence[Model[Any]], shape: Shape) -> Model[Any]:
    first, last = members[0], members[-1]
    model = object.__new__(type(first))
    vars(model).update(vars(first), args=tuple(args), shape=shape)
    model.name = first.name and last.name and f"one of {first.name} to {last.name}"
    return model


def _made(like: Model[Any], f: Any, args: Sequence[Model[Any]], shape: Shape) -> Model[Any]:
    model = object.__new__(Op)
    model.f, model.args, model.shape, model.kind = f, tuple(args), shape, like.kind
    model.origin, model.serial, model.continuous = like.origin, like.serial, like.continuous
    model.fixed = all(arg.fixed for arg in args)
    return model


def _call(like: Model[Any], function: Any, args: Any, shape: Shape, **options: Any) -> Model[Any]:
    return _made(like, Call(function, tuple(map(Slot, range(len(args)))), options), args, shape)


def _rows(array: Model[Any], rows: Any, like: Model[Any] | None = None) -> Model[Any]:
    shape = (len(rows), *(array.shape or ())[1:])
    return _call(array if like is None else like, index, [array, constant(rows)], shape)


def _reshaped(model: Model[Any], shape: Shape) -> Model[Any]:
    if type(model) is Constant:
        return Constant(np.reshape(model.value, shape))
    return _made(model, Call(np.reshape, (Slot(0), shape), {}), [model], shape)


def _lined_up(column: Column, rank: int) -> Model[Any]:
    """A column's model, with axes put in so that it broadcasts as members of that `rank` did."""
    model, missing = column.model, rank - len(column.shape)
    if column.shared or not missing:
        return model
    return _reshaped(model, ((model.shape or ())[0], *(1,) * missing, *column.shape))


def _spread(column: Column, count: int) -> Model[Any]:
    """A column's model, with a row for each member even if it is shared."""
    if not column.shared:
        return column.model
    return _rows(_reshaped(column.model, (1, *column.shape)), np.zeros(count, int))


def _joined(arrays: list[Model[Any]]) -> Model[Any]:
    if len(arrays) == 1:
        return arrays[0]
    if len({array.kind == "bool" for array in arrays}) > 1:
        raise Unlike
    shapes = [array.shape or () for array in arrays]
    widest = next((array for array in arrays if array.kind == "real"), arrays[0])
    f = Call(np.concatenate, (tuple(map(Slot, range(len(arrays)))),), {})
    return _made(widest, f, arrays, (sum(shape[0] for shape in shapes), *shapes[0][1:]))
