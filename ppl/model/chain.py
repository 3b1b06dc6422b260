"""`Chain`, the probability monad's bind, and the classes that inherit from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from ppl.errors import BadType, BadValue
from ppl.model.compose import Inverter, Inverters, gather, split_function
from ppl.model.conditions import Condition
from ppl.model.core import Model, NoRandModel, as_model
from ppl.model.discrete import Select
from ppl.model.evidence import Evidence, Fact
from ppl.model.move import Move
from ppl.model.operators import as_operand
from ppl.model.universe import Scope, current_universe, scope, serials
from ppl.model.values import show

_KINDS = ("bool", "int", "real")


class Chain[T](NoRandModel[T]):
    """The value of the model that `f` returns for the values of `args`.

    Evidence that `f` attaches counts only while its result is the active one.

    >>> sides = ppl.Dist((1, 2), (1, 4))
    >>> roll = ppl.Chain(sides, lambda n: ppl.DiscreteUniform(1, n))
    >>> round(ppl.exact(roll).prob(roll, 1), 6)
    0.375
    """

    inverters: tuple[Inverter | None, ...] | None = None
    results: tuple[Model[Any], ...] | None = None  # all of them, where they exist beforehand

    @overload
    def __init__[A](
        self,
        a: Model[A],
        f: Callable[[A], Model[T]],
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
        f: Callable[[A, B], Model[T]],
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
        args, self.f, self.inverters = split_function(type(self), args, f, inverter)
        self.opens = True
        super().__init__(*map(gather, args), name=name)

    def expand(self, *values: Any) -> Model[T]:
        """The result for these values of the arguments. Engines cache it for the run."""
        return branch(self, self.f, values)

    def compute_value(self, rand: Any, *values: Any) -> T:
        """The last of `values`, which is the active result's."""
        return values[-1]  # type: ignore[no-any-return]

    def active_args(self, *values: Any) -> Sequence[Model[Any]]:
        """The arguments, and then the result for their values."""
        return (*self.args, self.expand(*values)) if len(values) == len(self.args) else self.args

    def proposal_scheme(self, move: Move, condition: Condition | None) -> None:
        """Propose the result (1/2), an argument (1/4), or both (1/4).

        The result is not proposed alone if it shares models with the arguments. The chances of
        the other two then double, which the acceptance ratio corrects for.
        """
        way = move.choose((0 if move.result_shares_models() else 2, 1, 1))
        if way == 0:
            move.propose_result(condition)
            return
        move.propose_any_arg(condition)
        if way == 2:
            move.renew_result(condition)

    def links(self) -> tuple[Model[Any], ...]:
        return self.args + (self.results or ())


def branch(chain: Model[Any], f: Callable[..., Any], values: Iterable[Any]) -> Model[Any]:
    """Call a Chain's function, and tie the evidence that it attaches to its result."""
    handles: list[Evidence] = []
    began = next(serials)
    token = scope.set(Scope(chain.home or current_universe(), 0, None, handles, scope.get().made))
    try:
        returned = f(*values)
        if returned is None:
            raise BadType(
                f"The function of {chain.label} returned None for {show(list(values))}. "
                "Return a model, or `Constant(None)`."
            )
        result = as_model(gather(returned))
        if not handles:
            return vars(result).get("_scoped", result)  # type: ignore[no-any-return]
        scoped = Scoped(result, _in_force(handles))
        if result.serial > began and not result.fixed:
            # A memoised function will return this result again, and attach nothing then.
            vars(result)["_scoped"] = scoped
        return scoped
    finally:
        scope.reset(token)


def _in_force(handles: list[Evidence]) -> tuple[Fact, ...]:
    """The facts of a branch, where a later condition replaces an earlier one on its model."""
    latest = {(h.model if h.sole else h): h for h in handles}
    return tuple(h.fact for h in latest.values() if h.enabled)


class Scoped[T](NoRandModel[T]):
    """A Chain's result together with `evidence`, which counts while this model is active.

    The first argument is the result, and the others are the models of the evidence. A fact that
    is in several active models counts once.
    """

    def __init__(self, result: Model[T], evidence: tuple[Fact, ...]) -> None:
        super().__init__(result, *(fact.model for fact in evidence))
        self.evidence = evidence
        self.shape, self.kind, self.continuous = result.shape, result.kind, result.continuous

    def compute_value(self, rand: Any, *values: Any) -> T:
        return values[0]  # type: ignore[no-any-return]

    def proposal_scheme(self, move: Move, condition: Condition | None) -> None:
        move.propose_arg(self.args[0], condition)


class Switch[T](Chain[T]):
    """A Chain that picks among results made beforehand. A subclass defines `pick`."""

    results: tuple[Model[Any], ...]

    def __init__(self, args: Iterable[Any], results: Iterable[Any], name: str | None) -> None:
        Model.__init__(self, *args, name=name)
        self.results = tuple([as_model(gather(result)) for result in results])
        self.join(self.results)
        shapes, kinds = {r.shape for r in self.results}, {r.kind for r in self.results}
        self.shape = shapes.pop() if len(shapes) == 1 else None
        self.kind = None if None in kinds else max(kinds, key=_KINDS.index)
        self.continuous = all(result.continuous for result in self.results)

    def pick(self, *values: Any) -> int:
        """The index in `results` for these values of the arguments."""
        raise NotImplementedError

    def expand(self, *values: Any) -> Model[T]:
        return self.results[self.pick(*values)]

    @property
    def f(self) -> Callable[..., Any]:  # type: ignore[override]
        """The function from the arguments' values to the result."""
        return self.expand


class If[T](Switch[T]):
    """`then` where `test` is true, else `otherwise`. An array-valued test picks by entry.

    >>> wet = ppl.If(ppl.Flip(0.5), ppl.Flip(0.5), False)
    >>> round(ppl.exact(wet).prob(wet), 6)
    0.25
    """

    def __new__(cls, test: Any = None, *branches: Any, **options: Any) -> Any:
        if options:
            branches += tuple(options[k] for k in ("then", "otherwise") if k in options)
        if len(branches) != 2 and cls is If and test is not None:
            raise BadType(
                "If takes a test and two branches. Write `If(test, a, b)`, or "
                "`If(test, then=a, otherwise=b)`."
            )
        if not getattr(test, "shape", None) and type(test) is not list:
            return super().__new__(cls)
        chosen: Any = np.where(as_operand(test), *branches)
        chosen.name = options.get("name")
        return chosen

    def __init__(
        self,
        test: Any,
        then: Model[T] | T,
        otherwise: Model[T] | T,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__((test,), (then, otherwise), name)
        if (given := self.args[0]).continuous or (given.fixed and _is_fraction(test)):
            raise BadType(
                f"The test of {self.label} must be true or false, but {given.label} is a real "
                "number. Write `If(Flip(p), a, b)` for a probability, or compare it with a value."
            )

    def pick(self, *values: Any) -> int:
        test = values[0]
        if type(test) is not bool and (test is None or isinstance(test, np.ndarray | list | str)):
            raise BadValue(
                f"The test of {self.label} must be true or false, but it is {show(test)}. "
                "Compare it with a value, or use `np.where` for an array of tests."
            )
        return 0 if test else 1


def _is_fraction(value: Any) -> bool:
    return isinstance(value, float) and 0 < value < 1


class Dist[T](Switch[T]):
    """One of several `(weight, model)` clauses, chosen in proportion to its weight.

    >>> mission = ppl.Dist((1, "attack"), (3, "defend"))
    >>> round(ppl.exact(mission).prob(mission, "attack"), 6)
    0.25
    """

    def __init__(self, *clauses: Any, name: str | None = None) -> None:
        if len(clauses) == 1 and not isinstance(clauses[0], tuple | Model | Mapping):
            clauses = tuple(clauses[0])
        for clause in clauses or [None]:
            if not isinstance(clause, tuple | list) or len(clause) != 2:
                raise BadType(f"Dist takes `(weight, model)` pairs, but was given {show(clause)}.")
        weights, results = zip(*clauses, strict=True)
        choice = Select(list(weights), name=name and f"the choice of {name}")
        super().__init__((choice,), results, name)

    def pick(self, *values: Any) -> int:
        return int(values[0])


class CPD[T](Switch[T]):
    """A table from the values of the parents to a model. With one parent the keys are bare.

    >>> rain = ppl.Flip(0.5)
    >>> wet = ppl.CPD(rain, {True: ppl.Flip(0.75), False: ppl.Flip(0.25)})
    >>> _ = wet.condition(True)
    >>> round(ppl.exact(rain).prob(rain), 6)
    0.75
    """

    def __init__(self, *args: Any, name: str | None = None) -> None:
        *parents, table = args or [None]
        if not parents or not isinstance(table, Mapping) or not table:
            raise BadType("CPD takes its parents and then a table: `CPD(a, b, {(x, y): model})`.")
        for key in table if len(parents) > 1 else ():
            if not isinstance(key, tuple) or len(key) != len(parents):
                raise BadValue(
                    f"{name or 'CPD'} has {len(parents)} parents, so each key is a tuple of "
                    f"{len(parents)} values, but one is {show(key)}."
                )
        self.rows = {key: row for row, key in enumerate(table)}
        super().__init__(parents, table.values(), name)

    def pick(self, *values: Any) -> int:
        key = values if len(values) > 1 else values[0]
        try:
            return self.rows[key]
        except KeyError, TypeError:
            raise BadValue(
                f"The table of {self.label} has no row for {show(key)}. Its rows are "
                f"{show(list(self.rows))}. Add the missing one."
            ) from None
