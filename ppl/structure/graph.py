"""The graph of everything that some models use, with their domains, tables and expansions."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from ppl.errors import ModelError
from ppl.model.chain import Chain, Switch
from ppl.model.compose import Apply
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.values import value_key
from ppl.structure import replay
from ppl.structure.exploring import Explorer
from ppl.structure.functions import Functions, spread
from ppl.structure.tables import Domain, Table, Tables


class Graph:
    """What `explore` has reached. A model has at most one of a table, results and a stand-in.

    `domains` gives each model's possible values, or None where they are not finite, and lists the
    models after all that they use. A domain may hold values that correlation rules out.
    `tables` has each Apply that was called on all combinations of its arguments.
    `results` has for each Chain with finite arguments its results, in C order; an entry is an
    exception where the function raised.
    `stand_ins` maps an Apply or a Chain to a model that has its value and calls no user's function.
    `rewrites` has for a rolled loop's array, or an unrolled program, a test that it does what the
    user's code does, given the values of some latents.
    `opaque` says why a model can run only on the objects, and `hidden` holds those Chains whose
    results are not all known. `faults` holds errors to raise if their model matters.
    """

    repeating = False  # a finished run is made again, so its rewrites need no more tests

    def __init__(self, forced: dict[Model[Any], Any], tracing: bool = True) -> None:
        self.forced, self.tracing = forced, tracing
        self.domains: dict[Model[Any], Domain | None] = {}
        self.tables: dict[Model[Any], Table] = {}
        self.results: dict[Model[Any], list[Model[Any] | Exception]] = {}
        self.stand_ins: dict[Model[Any], Model[Any]] = {}
        self.rewrites: dict[Model[Any], replay.Test] = {}
        self.opaque: dict[Model[Any], str] = {}
        self.hidden: dict[Model[Any], None] = {}
        self.faults: dict[Model[Any], ModelError] = {}
        self.shared = Tables()
        self.used: dict[Model[Any], tuple[Model[Any], ...]] = dict.fromkeys(forced, ())

    def explore(self, roots: Iterable[Model[Any]]) -> None:
        """Analyse `roots` and all that they may use."""
        self._explorer.explore(roots)

    def uses(self, model: Model[Any]) -> tuple[Model[Any], ...]:
        """A model's arguments, results and stand-in. An intervention cuts them all."""
        return self.used.get(model, model.args)

    def order(self, roots: Iterable[Model[Any]]) -> list[Model[Any]]:
        """The explored `roots` and all that they may use, each after what it uses."""
        ordered: dict[Model[Any], None] = {}
        for root in roots:
            stack = [(root, iter(self.uses(root)))] if root not in ordered else []
            while stack:
                for child in stack[-1][1]:
                    if child not in ordered:
                        stack.append((child, iter(self.uses(child))))
                        break
                else:
                    ordered[stack.pop()[0]] = None
        return list(ordered)

    def source(self, model: Model[Any]) -> Model[Any]:
        """A traced Apply's stand-in, whose shape may be known. Any other model itself."""
        while isinstance(model, Apply) and model in self.stand_ins:
            model = self.stand_ins[model]
        return model

    def result(self, chain: Chain[Any], values: Sequence[Any]) -> Model[Any]:
        """The result that `explore` found for these values. `LookupError` if it found none."""
        if isinstance(chain, Switch):
            return chain.expand(*values)
        results, at = self.results[chain], 0
        for arg, value in zip(chain.args, values, strict=True):
            domain = self.domains[arg] or ()
            at = at * len(domain) + self.shared.codes(domain)[value_key(value)]
        if isinstance(found := results[at], Exception):
            raise found
        return found

    def applied(self, f: Callable[..., Any], *models: Model[Any]) -> Model[Any]:
        """An explored `Apply` of `f`, such as a constraint's function or a predicate."""
        model: Model[Any] = Apply(*models, f)
        model.name = f"the evidence on {models[0].label}"
        self.explore([model])
        if model in self.faults:
            raise self.faults[model]
        return model

    def table(self, f: Callable[..., Any], domains: list[Domain], owner: Model[Any]) -> Table:
        """The shared table of any function over domains. An impure one raises."""
        table = self.shared.find(f, domains) or self.new_table(f, domains, owner)
        if self.faults and owner in self.faults:
            raise self.faults[owner]
        return table

    def confirms(self, model: Model[Any], values: Sequence[Any]) -> bool:
        """Whether a traced model's stand-in agrees with its function on these argument values."""
        return self.functions.confirms(model, values)

    def check_evidence(self, facts: Iterable[Fact]) -> None:
        """Raise an error for a constraint or a predicate that is no function of its argument."""
        self.functions.check_evidence(facts)

    def new_table(self, f: Callable[..., Any], domains: list[Domain], owner: Model[Any]) -> Table:
        """Make a function's table, and file a fault if it is impure."""
        self.functions.check(owner, f, f, spread(domains))
        return self.shared.make(f, domains)

    @cached_property
    def functions(self) -> Functions:
        """What tries users' functions, and traces them."""
        return Functions(self)

    @cached_property
    def examples(self) -> replay.Examples:
        """A few draws from the prior, to try functions on."""
        return replay.Examples(self)

    @cached_property
    def _explorer(self) -> Explorer:
        return Explorer(self)

    def __getstate__(self) -> dict[str, Any]:
        helpers = ("examples", "functions", "_explorer")
        return {key: value for key, value in vars(self).items() if key not in helpers}
