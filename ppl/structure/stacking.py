"""The array forms of operations, for the columns of a loop."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ppl.model.chain import If
from ppl.model.core import Constant, Model
from ppl.model.functions import Call, Slot, elementwise, stack
from ppl.model.operators import Op, Ufunc
from ppl.model.syntax import index

Members = tuple[Model[Any], ...]
Shape = tuple[int, ...]

_PRODUCTS = (np.matmul, np.dot)


class Unlike(Exception):
    """A column has no array form."""


class Column(NamedTuple):
    """A `model` whose first axis runs over the members, unless they all are that one: `shared`.

    A `finite` one depends on a coin or a choice of each member, so its rows must stay in order.
    """

    model: Model[Any]
    shared: bool = False
    finite: bool = False

    @property
    def shape(self) -> Shape:
        """That of a member."""
        return (self.model.shape or ())[not self.shared :]


def operation(members: Any, args: list[Column]) -> Column:
    """The column of like operations on these columns."""
    first, finite = members[0], any(arg.finite for arg in args)
    own = first.shape or ()
    shape, by_entry = (len(members), *own), [lined_up(arg, len(own)) for arg in args]
    if first.shape is None and (any(arg.shape for arg in args) or not isinstance(first, Ufunc)):
        raise Unlike
    if isinstance(first, If) and not own and first.kind:
        return Column(_call(first, np.where, by_entry, shape), finite=finite)
    if isinstance(first, Ufunc) or _is_call(members, (np.where, np.clip), len(args)):
        return Column(copied(members, by_entry, shape), finite=finite)
    if _is_call(members, (index,), 2) and args[0].shared and not args[1].shape:
        if args[1].model.kind != "int" or args[1].shared:
            raise Unlike
        return Column(_call(first, index, [arg.model for arg in args], shape), finite=finite)
    if finite or isinstance(first, If):
        raise Unlike
    return Column(_rearranged(members, args, shape))


def drawn(members: Members, args: list[Column]) -> Column:
    """The column of like distributions with these columns of parameters."""
    first: Any = members[0]
    shape = first.shape or ()
    batch = shape[: len(shape) - first.event_ndim]
    if first.shape is None and (first.event_ndim or first.size or any(a.shape for a in args)):
        raise Unlike
    ranks = [len(batch) + rule.ndim for _, rule in first.parameters]
    array: Any = copied(
        members, list(map(lined_up, args, ranks, strict=True)), (len(members), *shape)
    )
    array.size, array.expanded = (len(members), *batch), False
    return Column(array, finite=any(arg.finite for arg in args))


def are_one_call(members: Any) -> bool:
    """Whether like operations have the very same function."""
    first = members[0]
    function = getattr(first.f, "function", None)
    return isinstance(first, Ufunc) or _is_call(members, (function,), len(first.args))


def _rearranged(members: Any, args: list[Column], shape: Shape) -> Model[Any]:
    first, f = members[0], members[0].f
    if f is stack and not any(arg.shape for arg in args):
        parts = made(first, stack, [spread(arg, len(members)) for arg in args], shape[::-1])
        return _call(first, np.transpose, [parts], shape)
    if getattr(f, "function", None) is index and len(args) == 1:
        return _entries(members, args[0], shape)
    if getattr(f, "function", None) is index and _has_scalar_keys(members, args):
        return made(first, f, [arg.model for arg in args], shape)
    if _is_call(members, (np.sum,), 1) and len(args[0].shape) == 1:
        return _call(first, np.sum, [spread(args[0], len(members))], shape, axis=-1)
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


def _has_scalar_keys(members: Any, args: list[Column]) -> bool:
    """Whether all index one array in one way, by whole numbers of which some are columns."""
    f, (source, *keys) = members[0].f, args
    whole, key = f.template
    if whole != Slot(0) or type(key) is not tuple or not {*map(type, key)} <= {Slot, int}:
        return False
    if not source.shared or all(k.shared for k in keys):
        return False
    scalar = all(k.model.kind == "int" and not k.shape for k in keys)
    return scalar and all(member.f.template == f.template for member in members)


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
        return rows_of(source.model, rows, members[0])
    size = int(np.prod(whole[: len(places)]))
    return rows_of(_reshaped(source.model, (size, *shape[1:])), rows, members[0])


def _product(first: Model[Any], a: Column, b: Column, shape: Shape) -> Model[Any]:
    if len(a.shape) == 1 and a.shared and a.shape == b.shape:
        a, b = b, a
    if len(a.shape) == 1 and not a.shared and b.shared and len(b.shape) in (1, 2):
        return _call(first, np.matmul, [a.model, b.model], shape)
    if a.shared or len(a.shape) != 1 or a.shape != b.shape:
        raise Unlike
    terms = made(first, elementwise(np.multiply), [a.model, b.model], a.model.shape or ())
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


def copied(members: Members, args: Sequence[Model[Any]], shape: Shape) -> Model[Any]:
    """The first member again, with other arguments and another shape."""
    first, last = members[0], members[-1]
    model = object.__new__(type(first))
    vars(model).update(vars(first), args=tuple(args), shape=shape)
    model.name = first.name and last.name and f"one of {first.name} to {last.name}"
    return model


def made(like: Model[Any], f: Any, args: Sequence[Model[Any]], shape: Shape) -> Model[Any]:
    """An operation that takes its kind and its line from another model."""
    model = object.__new__(Op)
    model.f, model.args, model.shape, model.kind = f, tuple(args), shape, like.kind
    model.origin, model.serial, model.continuous = like.origin, like.serial, like.continuous
    model.fixed = all(arg.fixed for arg in args)
    return model


def _call(like: Model[Any], function: Any, args: Any, shape: Shape, **options: Any) -> Model[Any]:
    return made(like, Call(function, tuple(map(Slot, range(len(args)))), options), args, shape)


def rows_of(array: Model[Any], rows: Any, like: Model[Any] | None = None) -> Model[Any]:
    """Some rows of an array model."""
    shape = (len(rows), *(array.shape or ())[1:])
    return _call(array if like is None else like, index, [array, constant(rows)], shape)


def _reshaped(model: Model[Any], shape: Shape) -> Model[Any]:
    if type(model) is Constant:
        return Constant(np.reshape(model.value, shape))
    return made(model, Call(np.reshape, (Slot(0), shape), {}), [model], shape)


def lined_up(column: Column, rank: int) -> Model[Any]:
    """A column's model, with axes put in so that it broadcasts as members of that `rank` did."""
    model, missing = column.model, rank - len(column.shape)
    if column.shared or missing <= 0:
        return model
    return _reshaped(model, ((model.shape or ())[0], *(1,) * missing, *column.shape))


def spread(column: Column, count: int) -> Model[Any]:
    """A column's model, with a row for each member even if it is shared."""
    if column.finite or column.model.shape is None:
        raise Unlike
    if not column.shared:
        return column.model
    return rows_of(_reshaped(column.model, (1, *column.shape)), np.zeros(count, int))


def joined(arrays: list[Model[Any]]) -> Model[Any]:
    """Array models, end to end."""
    if len(arrays) == 1:
        return arrays[0]
    if len({array.kind == "bool" for array in arrays}) > 1:
        raise Unlike
    shapes = [array.shape or () for array in arrays]
    widest = next((array for array in arrays if array.kind == "real"), arrays[0])
    f = Call(np.concatenate, (tuple(map(Slot, range(len(arrays)))),), {})
    return made(widest, f, arrays, (sum(shape[0] for shape in shapes), *shapes[0][1:]))
