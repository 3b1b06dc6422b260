"""`Apply`, and the classes that inherit from it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

from ppl.errors import BadType
from ppl.model.conditions import Condition, Equals, PairCondition
from ppl.model.core import Model, NoRandModel
from ppl.model.values import show

# From a condition on a result to one on an argument, which every satisfying state must meet.
Inverter = Callable[..., Any]
Inverters = Inverter | Sequence[Inverter | None] | None


def split_function(
    cls: type, args: tuple[Any, ...], f: Any, inverter: Inverters
) -> tuple[tuple[Any, ...], Callable[..., Any], tuple[Inverter | None, ...] | None]:
    """The arguments, the function and the inverters of a call like `Apply(*args, f)`."""
    if f is None and args:
        args, f = args[:-1], args[-1]
    if not callable(f):
        raise BadType(
            f"{cls.__name__} takes its function last, as in `{cls.__name__}(a, b, f)`, "
            f"but the last argument is {show(f)}."
        )
    if inverter is None:
        return args, f, None
    inverters = (inverter,) if callable(inverter) else tuple(inverter)
    if len(inverters) != len(args):
        raise BadType(
            f"{cls.__name__} has {len(args)} arguments and {len(inverters)} inverters. "
            "Give one for each argument, with None where there is none."
        )
    return args, f, inverters


class Apply[T](NoRandModel[T]):
    """The result of a plain function of the values of other models.

    >>> total = ppl.Apply(ppl.Flip(0.5), ppl.Flip(0.5), lambda a, b: a + b)
    >>> ppl.exact(total).prob(total, 1)
    0.5
    """

    inverters: tuple[Inverter | None, ...] | None = None

    @overload
    def __init__[A](
        self,
        a: Model[A],
        f: Callable[[A], T],
        /,
        *,
        inverter: Inverters = None,
        name: str | None = None,
    ) -> None: ...
    @overload
    def __init__[A, B](
        self,
        a: Model[A],
        b: Model[B],
        f: Callable[[A, B], T],
        /,
        *,
        inverter: Inverters = None,
        name: str | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self, *args: Any, f: Any = None, inverter: Inverters = None, name: str | None = None
    ) -> None: ...
    def __init__(
        self, *args: Any, f: Any = None, inverter: Inverters = None, name: str | None = None
    ) -> None:
        args, self.f, inverters = split_function(type(self), args, f, inverter)
        if inverters:
            self.inverters = inverters
        super().__init__(*(map(gather, args) if _has_lists(args) else args), name=name)

    def compute_value(self, rand: Any, *values: Any) -> T:
        return self.f(*values)  # type: ignore[no-any-return]


def _has_lists(args: tuple[Any, ...]) -> bool:
    return any(type(arg) in (list, tuple) for arg in args)


def gather(arg: Any) -> Any:
    """A list or tuple that holds models, as a model of that list. Anything else as it is."""
    if type(arg) not in (list, tuple):
        return arg
    items = [gather(item) for item in arg]
    if not any(isinstance(item, Model) for item in items):
        return arg
    return ListModel(items) if type(arg) is list else Apply(*items, make_tuple)


def make_tuple(*values: Any) -> tuple[Any, ...]:
    """The function of a model of tuples."""
    return values


def make_list(*values: Any) -> list[Any]:
    """The function of a model of lists."""
    return list(values)


def _half(position: int) -> Inverter:
    def invert(condition: Condition) -> Condition | None:
        if isinstance(condition, PairCondition):
            return (condition.first, condition.second)[position]
        if isinstance(condition, Equals) and condition.missing is None:
            is_pair = isinstance(condition.value, list | tuple) and len(condition.value) == 2
            return Equals(condition.value[position]) if is_pair else None
        return None

    return invert


class Pair[A, B](Apply[tuple[A, B]]):
    """The pair of two models' values.

    >>> both = ppl.Pair(ppl.Flip(0.5), ppl.Flip(0.5))
    >>> ppl.exact(both).prob(both, (True, False))
    0.25
    """

    f = staticmethod(make_tuple)
    inverters = (_half(0), _half(1))

    def __init__(self, first: Model[A] | A, second: Model[B] | B, *, name: str | None = None):
        Model.__init__(self, first, second, name=name)

    def __len__(self) -> int:
        return 2


def _first(pair: Any) -> Any:
    return pair[0]


def _second(pair: Any) -> Any:
    return pair[1]


class First[T](Apply[T]):
    """The first half of a pair.

    >>> left = ppl.First(ppl.Pair(ppl.Flip(0.25), "x"))
    >>> round(ppl.exact(left).prob(left), 6)
    0.25
    """

    inverters = (lambda condition: PairCondition(condition, None),)

    def __init__(self, pair: Model[tuple[T, Any]], *, name: str | None = None) -> None:
        super().__init__(pair, _first, name=name)


class Second[T](Apply[T]):
    """The second half of a pair.

    >>> right = ppl.Second(ppl.Pair("x", ppl.Flip(0.25)))
    >>> round(ppl.exact(right).prob(right), 6)
    0.25
    """

    inverters = (lambda condition: PairCondition(None, condition),)

    def __init__(self, pair: Model[tuple[Any, T]], *, name: str | None = None) -> None:
        super().__init__(pair, _second, name=name)


class ListModel[T](Apply[list[T]]):
    """The list of several models' values.

    >>> coins = ppl.ListModel(ppl.Flip(0.5) for _ in range(3))
    >>> ppl.exact(coins).prob(coins, all)
    0.125
    """

    f = staticmethod(make_list)

    def __init__(self, models: Iterable[Model[T] | T], *, name: str | None = None) -> None:
        Model.__init__(self, *map(gather, models), name=name)

    def __len__(self) -> int:
        return len(self.args)

    def __iter__(self) -> Iterator[Model[T]]:
        return iter(self.args)
