"""The models that operators and NumPy's functions build, and their shapes."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

import numpy as np

from ppl.errors import BadType, BadValue
from ppl.model.compose import Apply, ListModel, gather
from ppl.model.core import Constant, Model, Wrapper, as_model
from ppl.model.data import frozen, is_array, split
from ppl.model.evidence import Evidence
from ppl.model.functions import BITWISE, Call, Elementwise, Slot, elementwise, stack
from ppl.model.inverses import INVERSES
from ppl.model.syntax import index
from ppl.model.values import SCALARS, everywhere, kind_of, plain, show

_LABELLED = 'To choose among labels, write `Dist((0.2, "a"), (0.8, "b"))`, with each weight first.'
_NOTHING = np.dtype("V0")
_MATMUL = Call(np.matmul, (Slot(0), Slot(1)), {})
_LISTS = (list, tuple, range)
_WHOLE = (int, np.integer)
_NOT_NUMBERS = (str, bytes, type(None), np.datetime64, np.timedelta64, date, timedelta)
_HELD = (Model, Wrapper, Evidence)
_OF_BITS = frozenset({*BITWISE, np.left_shift, np.right_shift})
_KEEPS_INTEGERS = frozenset(
    {np.add, np.subtract, np.multiply, np.floor_divide, np.remainder, np.negative, np.positive}
    | {np.abs, np.maximum, np.minimum, np.sign, np.square, *_OF_BITS}
)
# Functions whose result's shape depends on the values of their arguments.
_RAGGED = frozenset(
    {np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.repeat, np.bincount, np.compress}
    | {np.extract, np.delete, np.trim_zeros, np.setdiff1d, np.union1d, np.intersect1d, np.linspace}
)


class Op(Apply[Any]):
    """An `Apply` whose function `f` takes part in NumPy's dispatch, so it needs no tracing."""

    def __init__(self, f: Callable[..., Any], *args: Any, name: str | None = None) -> None:
        Model.__init__(self, *args, name=name)
        self.f = f
        for arg in self.args:
            if not arg.fixed:
                return
        self.fixed = True

    @property
    def label(self) -> str:
        """Its name, or else its operation and the line that made it."""
        text = super().label
        operation = getattr(getattr(self, "f", None), "__name__", "operation")
        return self.name or f"`{operation}`" + text.removeprefix(type(self).__name__)

    def __repr__(self) -> str:
        text = super().__repr__()
        return text if self.name else self.f.__name__ + text[text.index("(") :]


class Ufunc(Op):
    """An `Op` that works entry by entry. `f.ufunc` is NumPy's function."""

    _constructors = 2

    def __init__(self, ufunc: np.ufunc, *args: Any, name: str | None = None) -> None:
        f = elementwise(ufunc)
        super().__init__(f, *args, name=name)
        first, last = self.args[0], self.args[-1]
        kinds = {first.kind, last.kind} if len(args) < 3 else {arg.kind for arg in self.args}
        if first.shape == last.shape and len(args) < 3:
            self.shape = first.shape
        elif all(arg.shape is not None for arg in self.args):
            self.shape = broadcast(self, [arg.shape or () for arg in self.args])
        if ufunc in _OF_BITS and "real" in kinds:
            raise BadType(
                f"{self.label} needs Booleans or whole numbers, but was given real ones. A power "
                "is `x ** 2`, and comparisons need brackets: `(x > 0) & (x < 1)`."
            )
        if f.logical or (ufunc in BITWISE and kinds == {"bool"}):
            self.kind = "bool"
        elif None not in kinds:
            self.kind = "int" if ufunc in _KEEPS_INTEGERS and "real" not in kinds else "real"
        else:
            _refuse_text(self)
        if ufunc in INVERSES and (first.continuous or last.continuous):
            shifts = ufunc in (np.add, np.subtract)
            self.continuous = shifts or (_is_nonzero(first) and _is_nonzero(last))


def _refuse_text(op: Op) -> None:
    """Refuse arithmetic between numbers and a column of text or dates, or None."""
    for arg in op.args if any(arg.kind for arg in op.args) else ():
        if type(arg) is Constant and not arg.kind and isinstance(arg.value, np.ndarray | None):
            cells = np.asarray(arg.value).ravel()
            for cell in cells if cells.dtype == object else cells[:1]:
                if isinstance(cell, _NOT_NUMBERS):
                    raise BadType(
                        f"{op.label} needs numbers, but was given {show(cell)}. Convert the data, "
                        "as with `pd.to_numeric`, or code its categories with `pd.get_dummies`."
                    )


def _rounded(rounding: Elementwise, model: Model[Any]) -> Model[Any]:
    """`round`, `math.floor` and their like, which give integers."""
    if model.kind in ("bool", "int"):
        return model + 0
    whole = Ufunc(rounding.ufunc, model)
    whole.f, whole.kind = rounding, "int"
    return whole


def _is_nonzero(model: Model[Any]) -> bool:
    return model.continuous or (isinstance(model, Constant) and everywhere(model.value != 0))


class Eq(Ufunc):
    """Whether two models' values are equal, by entry for arrays. `a == b` builds it.

    >>> agree = ppl.Eq(ppl.Flip(0.5), ppl.Flip(0.5))
    >>> ppl.exact(agree).prob(agree)
    0.5
    """

    def __init__(self, a: Any, b: Any, *, name: str | None = None) -> None:
        super().__init__(np.equal, *_compared(a, b), name=name)

    def accept_data(self, data: Any) -> None:
        super().accept_data(data)
        a, b = self.args
        if (a.continuous or b.continuous) and a is not b and np.any(data):
            better = "`m.condition(value)`" if a.fixed or b.fixed else "`(a - b).condition(0)`"
            raise BadValue(
                f"{self.label} tests a continuous value for equality, which has probability zero. "
                f"Write {better} to observe it by its density, or use an interval."
            )


def _compared(a: Any, b: Any) -> tuple[Any, Any]:
    """The two sides of `==`. A list is an array only beside a model of arrays."""
    if getattr(a, "shape", None) or getattr(b, "shape", None):
        return as_operand(a), as_operand(b)
    return gather(a), gather(b)


def broadcast(model: Model[Any], shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The shape that the arguments of `model` broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise BadValue(f"{model.label}: the shapes {listed} do not broadcast together.") from None


def as_operand(value: Any) -> Model[Any]:
    """A model for an argument of arithmetic: a list or a column becomes an array."""
    if isinstance(value, Model):
        if not isinstance(value, ListModel) or not _is_even(value.args):
            return value
        value = list(value.args)
    elif isinstance(value, np.generic):
        return as_model(plain(value))
    elif type(value) in SCALARS or not (isinstance(value, _LISTS) or is_array(value)):
        return as_model(value)
    elif not _holds_models(value):
        return Constant(value if type(value) is np.ndarray else frozen(value))
    if is_array(value):
        value = np.asarray(np.ma.filled(value, np.nan) if np.ma.isMA(value) else value)
    items = [as_operand(item) for item in value]
    stacked = Op(stack, *items)
    shapes, kinds = {item.shape for item in items}, {item.kind for item in items}
    if len(shapes - {None}) > 1:
        raise BadValue(f"{stacked.label}: cannot stack the shapes {sorted(shapes - {None})}.")  # type: ignore[type-var]
    if (shape := items[0].shape) is not None and None not in shapes:
        stacked.shape = (len(items), *shape)
    if None not in kinds:
        stacked.kind = next(kind for kind in ("real", "int", "bool") if kind in kinds)
    stacked.continuous = all(item.continuous for item in items)
    return stacked


def _is_even(items: tuple[Model[Any], ...]) -> bool:
    """Whether some models are numbers, or arrays of them, of one shape."""
    return len({item.shape for item in items}) == 1 and all(item.kind for item in items)


def _holds_models(value: Any) -> bool:
    if is_array(value):
        cells = np.asarray(value)
        return cells.dtype == object and any(map(_holds_models, cells.flat))
    if isinstance(value, list | tuple):
        return any(type(item) not in SCALARS and _holds_models(item) for item in value)
    if isinstance(value, Evidence):
        value.refuse()
    return isinstance(value, Model | Wrapper)


def call(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The model for a NumPy function, or for indexing, of models and plain values."""
    if "out" in options:
        raise BadType("A model cannot be stored in an array. Write `a = a + m`, not `a += m`.")
    if function is np.equal:
        return Eq(*args)
    if function is np.not_equal:
        return Ufunc(function, *_compared(*args))
    if isinstance(function, np.ufunc) and not (function.signature or options or function.nout > 1):
        return Ufunc(np.logical_not if function is np.invert else function, *map(as_operand, args))
    if isinstance(function, Elementwise):
        return _rounded(function, as_operand(args[0]))
    if function in (np.shape, np.ndim, np.size) and (shape := args[0].shape) is not None:
        return function(np.broadcast_to(0, shape), *args[1:], **options)
    if function is index:
        if isinstance(args[0], ListModel) and isinstance(args[1], int):
            return args[0].args[args[1]]
        if isinstance(args[0], Model) and isinstance(args[1], _WHOLE) and type(args[1]) is not bool:
            return _entry(args[0], int(args[1]))
        args = args[0], _as_key(args[1], getattr(args[0], "kind", True) is None)
    if function is np.matmul and not options:
        return _product(*map(as_operand, args))
    if function is np.where:  # so that both sides are models, as those of an `If` are
        args = tuple(as_operand(arg) if kind_of(arg) else arg for arg in args)
    models: list[Model[Any]] = []
    template = _template(args, models)
    slots = {key: _template(option, models) for key, option in options.items()}
    return _with_shape(Op(Call(function, template, slots), *models))


def _entry(whole: Model[Any], at: int) -> Model[Any]:
    """`whole[at]`, which loops ask for often enough to skip the search for its shape."""
    op = Op(Call(index, (Slot(0), at), {}), whole := as_operand(whole))
    if not (whole.kind and whole.shape and -whole.shape[0] <= at < whole.shape[0]):
        return _with_shape(op)  # type: ignore[no-any-return]
    op.shape, op.kind, op.continuous = whole.shape[1:], whole.kind, whole.continuous
    return op


def _product(a: Model[Any], b: Model[Any]) -> Model[Any]:
    """`a @ b`. That with a vector, as in a loop over rows, needs no search for its shape."""
    op = Op(_MATMUL, a, b)
    if not (a.shape and a.shape[-1:] == b.shape and a.kind and b.kind):
        _refuse_text(op)
        return _with_shape(op)  # type: ignore[no-any-return]
    op.shape, op.kind = a.shape[:-1], "real" if "real" in (a.kind, b.kind) else "int"
    return op


def _as_key(key: Any, takes_labels: bool) -> Any:
    """An index, in which a single Boolean model counts as 0 or 1 and not as a mask."""
    if type(key) is tuple:
        return tuple(_as_key(part, takes_labels) for part in key)
    if isinstance(key, Model | Wrapper):
        model = as_model(key)
        return model + 0 if model.kind == "bool" and model.shape == () else model
    if isinstance(key, list):
        return as_operand(key)
    if is_array(key) and not _holds_models(key):
        _check_positions(key, takes_labels)
    return key


def _check_positions(key: Any, takes_labels: bool) -> None:
    """Refuse a column of indices that holds labels or gaps. pandas codes a gap as -1."""
    cells, gaps = split(key)
    if kind_of(cells) == "int" and (not isinstance(key, np.ndarray) or key.itemsize < 4):
        gaps = gaps | (cells == -1)
    if gaps.any():
        raise BadValue(
            f"The index {show(np.asarray(key))} has a missing entry at {np.argmax(gaps)}: NaN, or "
            "pandas' code -1. Drop those rows, or give them a group of their own. "
            "If -1 means the last entry, pass a list."
        )
    if not takes_labels and kind_of(cells) not in ("int", "bool"):
        raise BadType(
            f"An index holds whole numbers from 0, not {show(cells.ravel()[:3])}. Write "
            "`.astype(int)` for numbers, or `pd.factorize(labels)[0]` for labels."
        )


def _template(arg: Any, models: list[Model[Any]]) -> Any:
    """An argument with a `Slot` for each model and array in it, which go to `models`."""
    if isinstance(arg, _HELD) or is_array(arg):
        models.append(as_operand(arg))
        return Slot(len(models) - 1)
    if type(arg) in (tuple, list):
        return type(arg)([_template(item, models) for item in arg])
    if type(arg) is slice:
        return slice(*_template((arg.start, arg.stop, arg.step), models))
    return arg


def _with_shape(op: Op) -> Any:
    """Find the shape and kind of a call's result by making it on stand-in values."""
    f: Any = op.f
    if not all(arg.shape is not None and arg.kind for arg in op.args) or _is_ragged(f, op.args):
        return op
    try:
        if f.function is index:
            return _indexed(op)
        with np.errstate(all="ignore"):
            example = f(*map(_stand_in, op.args))
    except np.linalg.LinAlgError:
        return op
    except (ValueError, IndexError, TypeError) as error:
        shapes = " and ".join(str(arg.shape) for arg in op.args)
        hint = " Indices count from 0." if "out of bounds" in str(error) else ""
        raise BadValue(f"{op.label} cannot take the shapes {shapes}: {error}.{hint}") from None
    if isinstance(example, tuple | list):
        return [_like(op[i], part) for i, part in enumerate(example)]
    return _like(op, example)


def _indexed(op: Op) -> Op:
    """Index an array whose entries take no room, as the result may be far larger than its parts."""
    whole, *keys = op.args
    op.shape = np.shape(op.f(np.empty(whole.shape or (), _NOTHING), *map(_stand_in, keys)))
    op.kind, op.continuous = whole.kind, whole.continuous
    return op


def _like(op: Model[Any], example: Any) -> Model[Any]:
    op.shape, op.kind = np.shape(example), kind_of(example)
    return op


def _is_ragged(f: Call, args: tuple[Model[Any], ...]) -> bool:
    if f.function is not index:
        return f.function in _RAGGED or (f.function is np.where and len(f.template) == 1)
    keys = f.template[1] if type(f.template[1]) is tuple else (f.template[1],)
    ends = [end for k in keys if type(k) is slice for end in (k.start, k.stop, k.step)]
    masks = [arg for arg in args[1:] if arg.kind == "bool" and not isinstance(arg, Constant)]
    return bool(masks) or any(type(end) is Slot for end in ends)


def _stand_in(model: Model[Any]) -> Any:
    if isinstance(model, Constant):
        return model.value
    shape = model.shape or ()
    if model.kind == "real" and len(shape) > 1 and shape[-1] == shape[-2]:
        return np.broadcast_to(np.eye(shape[-1]), shape)
    value = {"bool": False, "int": 0, "real": 1.0}[model.kind or "real"]
    return np.broadcast_to(value, shape) if shape else value


def as_numeric(owner: str, parameter: str, value: Any) -> Model[Any]:
    """A model for a distribution's parameter."""
    model = as_operand(value)
    if isinstance(model, Constant) and model.kind is None:
        advice = _LABELLED if parameter == "weights" else "Convert it, or pass a name as `name=`."
        raise BadType(
            f"{owner}: {parameter} must be numeric or a model, not {show(value)}. {advice}"
        )
    return model
