"""Python that reproduces the state of a run: its knobs, its evidence and its method."""

import ast
import enum
from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.errors import Unsupported
from ppl.live import expressions
from ppl.live.excerpt import excerpt
from ppl.live.listing import Listing
from ppl.live.methods import Settings
from ppl.live.run import Run
from ppl.live.wording import OWNER, typed_text
from ppl.model.conditions import Between, Equals, NoneOf, OneOf
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, INTERVENTION, Evidence
from ppl.model.values import show
from ppl.structure.naming import paths_from


def as_code(run: Run, listing: Listing, whole: bool = True) -> str:
    """The edits and a call that gives `posterior`; if `whole`, after the cells that they need."""
    writer, handles = _Writer(run), listing.handles()
    lines = [f"{writer.address(knob)}.value = {knob.value!r}" for knob in listing.knobs.values()]
    for handle in handles:
        if handle.owner == OWNER and handle.enabled:
            lines.append(writer.attaching(handle))
        elif handle.owner != OWNER and not handle.enabled:
            lines.append(writer.switching_off(handle, handles))
    lines.append(f"posterior = {_call(run.settings, writer.arguments())}")
    state = "\n".join([*writer.bindings.values(), *lines])
    needed = expressions.free_names(ast.parse(state))
    imports = "".join(line for name, line in _IMPORTS.items() if name in needed)
    cells = excerpt(needed - set(_IMPORTS), handles, run.catalogue.variables()) if whole else []
    return "\n\n".join([*cells, f"# The state of the workbench\n{imports}{state}\n"])


_IMPORTS = {"np": "import numpy as np\n", "ppl": "import ppl\n"}


def _call(settings: Settings, models: str) -> str:
    seed = f"seed={settings.seed}"
    if settings.has_chains:
        options = {"method": settings.method, "chains": settings.chains} | settings.options
        return (
            f"ppl.sample({models}, {', '.join(f'{k}={v!r}' for k, v in options.items())}, {seed})"
        )
    return {
        "exact": f"ppl.exact({models})",
        "importance": f"ppl.importance({models}, {seed})",
        "smc": f"ppl.smc({models}, {seed})",
        "advi": f"ppl.advi({models}, {seed})",
        "fullrank": f"ppl.advi({models}, family='fullrank', {seed})",
    }[settings.method]


class _Writer:
    """Finds each thing among the user's variables. A name is never pasted in as code."""

    def __init__(self, run: Run) -> None:
        self.bindings: dict[str, str] = {}  # for names that typed expressions use
        self._catalogue = run.catalogue
        self._variables = run.catalogue.variables()
        self._paths = {model: path for path, model in paths_from(self._variables)}

    def address(self, thing: Any) -> str:
        """An expression for a model, a value or one of the user's objects."""
        found = self._find(thing)
        if found is None:
            name = self._catalogue.name(thing) if isinstance(thing, Model) else show(thing)
            raise Unsupported(
                f"No variable holds {name}, so code cannot name it. Assign it to one."
            )
        return found

    def _find(self, thing: Any) -> str | None:
        if isinstance(thing, Model):
            return self._paths.get(thing)
        if isinstance(thing, enum.Enum):
            return f"{type(thing).__qualname__}[{thing.name!r}]"
        if isinstance(thing, np.ndarray | np.generic):
            return self._find(thing.tolist())
        if thing is None or isinstance(thing, bool | int | float | str | bytes):
            return (
                f"float('{thing}')"
                if isinstance(thing, float) and not np.isfinite(thing)
                else repr(thing)
            )
        for name, value in self._variables.items():
            if value is thing and name[0] != "_":
                return name
        if type(thing) in (list, tuple):
            items = ", ".join(map(self.address, thing))
            return f"[{items}]" if type(thing) is list else f"({items}{',' * (len(thing) == 1)})"
        if type(thing) is dict:
            pairs = (f"{self.address(key)}: {self.address(item)}" for key, item in thing.items())
            return "{" + ", ".join(pairs) + "}"
        return self._find_inside(thing)

    def _find_inside(self, thing: Any) -> str | None:
        for attribute, held in getattr(thing, "__dict__", {}).items():
            path = self._paths.get(held, "") if isinstance(held, Model) else ""
            if path.endswith(f".{attribute}"):
                return path.removesuffix(f".{attribute}")
        for name, value in self._variables.items():
            keyed = isinstance(value, dict) and all(isinstance(key, str | int) for key in value)
            items = (
                value.items() if keyed else enumerate(value) if type(value) in (list, tuple) else ()
            )
            for key, item in items if name[0] != "_" and name not in ("In", "Out") else ():
                if item is thing:
                    return f"{name}[{key!r}]"
        return repr(thing) if hasattr(thing, "__dataclass_fields__") else None

    def arguments(self) -> str:
        """The workbench's own arguments."""
        models, named = self._catalogue.given
        keywords = [
            f"{key}={self.address(thing)}"
            if expressions.is_identifier(key)
            else f"**{{{key!r}: {self.address(thing)}}}"
            for key, thing in named.items()
        ]
        return ", ".join([*map(self.address, models), *keywords])

    def attaching(self, handle: Evidence) -> str:
        """The statement that attaches evidence which was made in a workbench."""
        fact = handle.fact
        if text := typed_text(fact):
            return self._typed(text, handle)
        model, payload = self.address(fact.model), fact.payload
        if fact.kind == INTERVENTION:
            return f"{model}.intervene({self.address(payload)})"
        if isinstance(payload, Between):
            given = f"ppl.Between({self.address(payload.low)}, {self.address(payload.high)})"
        elif isinstance(payload, NoneOf | OneOf):
            given = f"ppl.{type(payload).__name__}({self.address(list(payload.values))})"
        else:
            given = self.address(payload.value if isinstance(payload, Equals) else payload)
        return f"{model}.condition({given})"

    def _typed(self, text: str, handle: Evidence) -> str:
        tree = expressions.parse(text)
        self._bind(expressions.free_names(tree))
        if handle.kind != CONDITION:
            return f"{_operand(tree)}.constrain(lambda weight: weight)"
        subject, value = (
            expressions.subject(tree, text, self._catalogue.namespace())[0],
            handle.fact.payload.value,
        )
        return f"{_operand(subject)}.condition({self.address(value)})"

    def _bind(self, names: Iterable[str]) -> None:
        namespace = self._catalogue.namespace()
        for name in sorted(names):
            if (
                name in _IMPORTS
                or name not in namespace
                or self._variables.get(name) is namespace[name]
            ):
                continue
            is_function = namespace[name] is expressions.LIBRARY.get(name)
            self.bindings[name] = (
                f"{name} = {f'np.{name}' if is_function else self.address(namespace[name])}"
            )

    def switching_off(self, handle: Evidence, handles: list[Evidence]) -> str:
        """The statement that switches off a cell's evidence, found by the line that attached it."""
        line = handle.origin.partition("`")[2]
        if handle.sole and (path := self._find(handle.model)):
            return f"ppl.current_universe().find({path}, {handle.kind!r}).enabled = False"
        alike = [h for h in handles if h.owner != OWNER and h.origin.endswith(line)]
        found = f"[e for e in ppl.current_universe().evidence if e.origin.endswith({line!r})]"
        return f"{found}[{alike.index(handle) - len(alike)}].enabled = False"


def _operand(tree: ast.expr) -> str:
    source = ast.unparse(tree)
    return (
        source
        if isinstance(tree, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        else f"({source})"
    )
