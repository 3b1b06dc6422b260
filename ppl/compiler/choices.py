"""Lowers Chains as choices among their results, and works out when a model is active."""

from collections.abc import Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.algebra import SYMBOLIC_CELLS
from ppl.compiler.context import Context
from ppl.compiler.forms import Guarded
from ppl.compiler.nodes import Node
from ppl.compiler.values import POSTPONED, Failed, Late
from ppl.model.chain import Chain, If
from ppl.model.core import Model
from ppl.model.values import kind_of


class Choices:
    """Each expanded Chain has distinct *options*, and a *choice*: the index of the active one."""

    def __init__(self, context: Context) -> None:
        self.context, self.graph, self.algebra = context, context.graph, context.algebra
        # The traced functions of evidence, by their Scoped model, or None if they always count.
        self.extra: dict[Model[Any] | None, list[Model[Any]]] = {None: []}
        self._choices: dict[Model[Any], Any] = {}
        self._active: dict[Model[Any], Any] = {}

    def options(self, chain: Model[Any]) -> Sequence[Model[Any]]:
        """The distinct results of a Chain."""
        return self.graph.uses(chain)[len(chain.args) :]

    def choice(self, chain: Model[Any]) -> Any:
        """The index among its options of a Chain's result."""
        if chain not in self._choices:
            args = [self.algebra.definite(self.context.value(arg)) for arg in chain.args]
            self._choices[chain] = choice = self._choice(chain, args)
            if any(type(cell) is Failed for cell in values.cells(choice)):
                self.context.doubts.append((chain, choice))
        return self._choices[chain]

    def _choice(self, chain: Model[Any], args: list[Any]) -> Any:
        context, results = self.context, self.graph.results[chain]
        places = {option: k for k, option in enumerate(self.options(chain))}
        if isinstance(chain, If) and values.varies(args[0]):
            if values.shape_of(args[0]):
                raise self.algebra.refuse("tests an array", chain)
            ends = [places.get(result, 0) for result in chain.results]
            return context.call(np.where, args[0], *ends)
        rows = tuple([places[r] if isinstance(r, Model) else Failed(r) for r in results])
        domains = [self.graph.domains[arg] or () for arg in chain.args]
        args = list(map(context.finite, chain.args, args, strict=True))
        return self.algebra.apply(
            (rows, *map(id, domains)), partial(self._row, rows, domains), args
        )

    def _row(self, rows: tuple[Any, ...], domains: list[Any], *cells: Any) -> Any:
        at = 0
        for domain, cell in zip(domains, cells, strict=True):
            at = at * len(domain) + self.context.code(cell, domain)
        return rows[at]

    def lower(self, chain: Chain[Any]) -> Any:
        """The value of an expanded Chain."""
        known = self.context.values
        options = [known[option] for option in self.options(chain)]
        if any(type(option) in POSTPONED for option in options):
            force = lambda args: self.pick(args[0], args[1:])  # noqa: E731
            return Late(_option, [self.algebra.tabled(self.choice(chain)), *options], chain, force)
        return self.pick(self.choice(chain), options)

    def pick(self, choice: Any, options: Sequence[Any], merged: int = 0) -> Any:
        """The option that a choice points to, where the choice may be made on the tape."""
        if values.varies(choice):
            cells = [c for option in options for c in values.cells(option) if type(c) is not Failed]
            alike = all(type(c) is Node or kind_of(c) for c in cells)
            if alike and len(set(map(values.shape_of, cells))) == 1:
                return self.algebra.apply(
                    _Select, _Select(self.context), [choice, *options], SYMBOLIC_CELLS
                )
            choice = self.algebra.derive(choice, range(len(options)))
        return self.algebra.choose(choice, options, merged)

    # Activity

    @cached_property
    def always(self) -> set[Model[Any]]:
        """The models that are active in every state, once all evidence is traced."""
        return self.find_certain()

    def find_certain(self) -> set[Model[Any]]:
        """The models that are known by now to be active in every state."""
        problem = self.context.problem
        pending = [*problem.report, *(fact.model for fact in problem.evidence), *self.extra[None]]
        found = set(pending)
        while pending:
            model = pending.pop()
            for used in self._certain(model):
                if used not in found:
                    found.add(used)
                    pending.append(used)
        return found

    def _certain(self, model: Model[Any]) -> Sequence[Model[Any]]:
        """What is active whenever a model is."""
        own = model.args if len(self.graph.results.get(model, ())) > 1 else self.graph.uses(model)
        return [*own, *self.extra.get(model, ())]

    @cached_property
    def _users(self) -> dict[Model[Any], list[tuple[Model[Any], int | None]]]:
        """The users of each model, with its index if it is one of their options."""
        users: dict[Model[Any], list[tuple[Model[Any], int | None]]] = {}
        models = self.context.problem.models
        extra = [m for ms in self.extra.values() for m in ms]
        for model in dict.fromkeys([*models, *self.graph.order(extra)]):
            for used in self._certain(model):
                users.setdefault(used, []).append((model, None))
            for k, option in enumerate(self.options(model) if model in self.graph.results else ()):
                users.setdefault(option, []).append((model, k))
        return users

    def is_certain(self, model: Model[Any]) -> bool:
        """Whether a model is active in every state."""
        return not self.graph.results or model in self.always

    def active(self, root: Model[Any]) -> Any:
        """Whether a model is active: True, or a value that says so for each state."""
        if self.is_certain(root):
            return True
        known, pending = self._active, [root]
        while pending:
            model = pending[-1]
            users = [] if model in self.always else self._users.get(model, [])
            waiting = [u for u, _ in users if u not in known]
            if waiting:
                pending += waiting
            elif pending.pop() not in known:
                ways = [self._way(user, k) for user, k in users]
                known[model] = model in self.always or reduce(self.either, ways, False)
        return known[root]

    def _way(self, user: Model[Any], k: int | None) -> Any:
        active = self._active[user]
        return active if k is None else self.both(active, self.chosen(user, k))

    def chosen(self, chain: Model[Any], k: int) -> Any:
        """Whether a Chain's option `k` is its result."""
        chosen = self.context.weights.chosen(self.choice(chain), k)
        return self.algebra.apply(_Settled, _Settled(), [chosen])

    def both(self, a: Any, b: Any) -> Any:
        """Whether two gates are open."""
        if a is True or b is False or a is b:
            return b
        return a if b is True or a is False else self.context.call(np.logical_and, a, b)

    def either(self, a: Any, b: Any) -> Any:
        """Whether one of two gates is open."""
        if a is False or b is True or a is b:
            return b
        return a if b is False or a is True else self.context.call(np.logical_or, a, b)


class _Settled(Guarded):
    """A choice that has failed falls on no option."""

    def __call__(self, cell: Any) -> Any:
        return False if type(cell) is Failed else cell


class _Select(Guarded):
    def __init__(self, context: Context) -> None:
        self.algebra = context.algebra

    def __call__(self, choice: Any, *options: Any) -> Any:
        if type(choice) is not Node:
            return choice if type(choice) is Failed else options[choice]
        # An option that has failed raises while it is active, so any other may stand for it.
        sound = next((option for option in options if type(option) is not Failed), None)
        if sound is None:
            return options[0]
        node = self.algebra.select(choice, [sound if type(o) is Failed else o for o in options])
        node.span = min(values.span(o) for o in options if type(o) is not Failed)
        return node


def _option(choice: Any, *options: Any) -> Any:
    return options[int(choice)]
