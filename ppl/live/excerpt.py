"""The cells of a notebook that a model needs, so that copied code runs in a fresh kernel."""

import ast
import sys
import textwrap
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from ppl.live.expressions import free_names
from ppl.model.cells import cells
from ppl.model.evidence import Evidence
from ppl.model.values import SCALARS

LIVE = {"Workbench", "ppl_widgets", "get_ipython", "display", "print"}  # statements that stay out
ASKING = {"sample", "exact", "forward", "importance", "smc", "advi", "most_probable", "plt"}


class Cell(NamedTuple):
    """The statements of a cell that take part in building a model."""

    key: str | None
    source: str
    reads: set[str]
    writes: set[str]
    touches: set[str]  # the names whose objects it may change


def excerpt(
    names: set[str], handles: Iterable[Evidence], variables: Mapping[str, Any]
) -> list[str]:
    """The cells that attached `handles`, that set `names` or may have changed them, and so on.

    It errs towards too many. Outside a notebook there are none.
    """
    notebook, owners = _notebook(variables), {handle.cell for handle in handles} - {None}
    needed, chosen = set(names), set[int]()
    while True:
        mutable = {name for name in needed if _is_mutable(variables.get(name))}
        more = {
            i
            for i, cell in enumerate(notebook)
            if cell.key in owners or cell.writes & needed or cell.touches & mutable
        }
        if more <= chosen:
            return [notebook[i].source for i in sorted(chosen)]
        chosen |= more
        needed = needed.union(*(notebook[i].reads for i in more))


def _is_mutable(value: Any) -> bool:
    return not (type(value) in SCALARS or callable(value) or isinstance(value, ModuleType))


def _notebook(variables: Mapping[str, Any]) -> list[Cell]:
    """Each cell as it last ran. Those from before `import ppl` are known only from the history."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        return []
    history = [text.strip() for text in shell.history_manager.input_hist_raw]
    first = next((i for i, text in enumerate(history) if "ppl" in text), 0)
    earlier = [(None, text) for text in dict.fromkeys(history[:first])]
    benches = (k for k, v in variables.items() if type(v).__module__.startswith("ppl_widgets"))
    live = LIVE | {name for name in benches if name.strip("_")}  # `_` is also a loop's variable
    sources = [*earlier, *cells.sources.items()]
    found = (_cell(key, shell.transform_cell(text), live) for key, text in sources)
    return [cell for cell in found if cell.source]


def _cell(key: str | None, source: str, live: set[str]) -> Cell:
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        statements = []
    kept = [s for s in statements if not _is_live(s, live)]
    nodes = [node for statement in kept for node in ast.walk(statement)]
    writes = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    writes |= {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    writes |= {(n.asname or n.name).partition(".")[0] for n in nodes if isinstance(n, ast.alias)}
    reads = set[str]().union(*map(free_names, kept))
    changing = [] if key in cells.failed else [s for s in kept if not _only_asks(s)]
    touches = set[str]().union(*map(free_names, changing))
    return Cell(key, _text(source, statements, kept), reads, writes, touches)


def _only_asks(statement: ast.stmt) -> bool:
    """Whether a statement runs inference, plots, or just shows a value."""
    if not isinstance(statement, ast.Expr | ast.Assign):
        return False
    nodes = list(ast.walk(statement))
    words = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    acts = isinstance(statement, ast.Assign) or any(isinstance(node, ast.Call) for node in nodes)
    return bool(words & ASKING) or not acts


def _is_live(statement: ast.stmt, live: set[str]) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return statement.module in live
    if not isinstance(statement, ast.Expr | ast.Assign):
        return False
    return any(isinstance(n, ast.Name) and n.id in live for n in ast.walk(statement))


def _text(source: str, statements: list[ast.stmt], kept: list[ast.stmt]) -> str:
    """The source as it was written, less the statements that are not kept."""
    dropped = {
        n for s in statements if s not in kept for n in range(s.lineno, (s.end_lineno or 0) + 1)
    }
    if not kept or any({s.lineno, s.end_lineno} & dropped for s in kept):
        return "\n".join(map(ast.unparse, kept))
    lines = [line for n, line in enumerate(source.splitlines(), 1) if n not in dropped]
    return textwrap.dedent("\n".join(lines)).strip()
