"""Rewrites a function so that a trace takes both sides of an `if` in one run, and joins them.

A loop with a test in each turn then has one path, not two to the power of its length. Only an `if`
that does nothing but assign to names or return is rewritten, or one that `spelling` makes so.
`merging.Merger` is what it calls.
Whatever the function calls is patched first, so that methods and local imports are traced too.
"""

import ast
import dis
import linecache
from collections import defaultdict
from functools import lru_cache
from types import CodeType
from typing import Any

from ppl.structure.spelling import (
    RESULT,
    as_choice,
    as_one_statement,
    assigning_result,
    has,
    without_continue,
    without_filter,
)

MERGER, PATCH = "_ppl_merger", "_ppl_patch"  # the globals that rewritten code calls
MAX_COPIES = 6  # `if`s that may both return and go on, each of which doubles the code after it

_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # as a notebook's cell may
_EFFECTS = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_MUTATORS = frozenset({"next", "pop", "popleft", "popitem", "setdefault", "send", "append"})
# Where these instructions stand depends on what else was compiled along with a function.
_INCIDENTAL = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP"})


@lru_cache(maxsize=256)
def rewritten(code: CodeType) -> CodeType:
    """The function's code with its `if`s joined, or `code` itself if its source is not at hand."""
    pairs = _compiled("".join(linecache.getlines(code.co_filename)), code.co_filename)
    ours = _outline(code)
    found = pairs.get((code.co_name, code.co_firstlineno), ())
    same = (new for old, new in found if _outline(old) == ours)
    return next((new for new in same if new.co_freevars == code.co_freevars), code)


@lru_cache(maxsize=16)
def _compiled(source: str, file: str) -> dict[tuple[str, int], list[tuple[CodeType, CodeType]]]:
    """Each function of a file as written and as rewritten, by its name and first line."""
    try:
        tree = ast.parse(source)
        before = _functions(compile(tree, file, "exec", _FLAGS, dont_inherit=True))
    except SyntaxError:  # the file has changed, or is not plain Python
        return {}
    tree = ast.fix_missing_locations(_Joiner().visit(tree))
    after = _functions(compile(tree, file, "exec", _FLAGS, dont_inherit=True))
    alike = (place for place in before if len(before[place]) == len(after[place]))
    return {place: list(zip(before[place], after[place], strict=True)) for place in alike}


def _functions(module: CodeType) -> dict[tuple[str, int], list[CodeType]]:
    found, codes = defaultdict(list), [module]
    for code in codes:
        found[code.co_name, code.co_firstlineno].append(code)
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return found


def _outline(code: CodeType) -> list[Any]:
    """What a function does, to tell that a file still holds the source that it came from."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    return [
        step.opname
        if step.opcode in dis.hasjump
        else _outline(step.argval)
        if isinstance(step.argval, CodeType)
        else (step.opname, repr(step.argval))
        for step in steps
    ]


def _call(method: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(MERGER, ast.Load()), method, ast.Load()), [*args], [])


def _begin(test: ast.expr, sides: list[Any], *args: ast.expr) -> ast.Call:
    """The start of a choice. If a side may change an object, those that it names are watched."""
    begun = _call("begin", test, *args)
    if not has(sides, ast.Call | ast.AugAssign):
        return begun
    names = {n.id for side in sides for n in ast.walk(side) if isinstance(n, ast.Name)}
    return _call("watch", begun, _locals(), *map(ast.Constant, sorted(names)))


def _joined(begun: ast.expr, then: ast.expr, otherwise: ast.expr) -> ast.Call:
    nothing = ast.Constant(None)
    first, second = ast.IfExp(begun, then, nothing), ast.IfExp(_call("other"), otherwise, nothing)
    return _call("join", first, second)


def _locals() -> ast.Call:
    return ast.Call(ast.Name("locals", ast.Load()), [], [])


def _is_quiet(*nodes: ast.AST) -> bool:
    """Whether code shows no sign of an effect, so that it may run where Python would skip it."""
    calls = (part.func for n in nodes for part in ast.walk(n) if isinstance(part, ast.Call))
    called = {getattr(f, "attr", None) or getattr(f, "id", None) for f in calls}
    return not has(nodes, _EFFECTS) and not called & _MUTATORS


def _only_assigns(statements: list[ast.stmt], *allowed: type) -> bool:
    for statement in statements:
        if isinstance(statement, ast.If):
            fits = _only_assigns(statement.body + statement.orelse, *allowed)
        elif isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            fits = not has(targets, ast.Subscript | ast.Attribute)
        else:
            fits = isinstance(statement, (ast.Pass, *allowed))
        if not (fits and _is_quiet(statement)):
            return False
    return True


def _assigned(node: ast.AST) -> set[str]:
    """The names that some code assigns to. Those of a comprehension are its own."""
    if isinstance(node, ast.Name):
        return {node.id} if type(node.ctx) is ast.Store else set()
    parts = () if isinstance(node, ast.comprehension) else ast.iter_child_nodes(node)
    return set().union(*map(_assigned, parts))


class _Joiner(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if has(node.body, ast.Global | ast.Nonlocal):
            return node
        start = len(node.body)
        while start and _only_assigns(node.body[start - 1 : start], ast.Return):
            start -= 1
        tests = [n for s in node.body[start:] for n in ast.walk(s) if isinstance(n, ast.If)]
        copies = [n for n in tests if has([n], ast.Return) and type(n.body[-1]) is not ast.Return]
        if tests and len(copies) <= MAX_COPIES:
            node.body[start:] = assigning_result(node.body[start:])
            node.body.append(ast.Return(ast.Name(RESULT, ast.Load())))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _is_quiet(node):
            return self.generic_visit(node)
        test = _begin(self.visit(as_choice(node.test)), [node.body, node.orelse])
        return _joined(test, self.visit(node.body), self.visit(node.orelse))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        """`a and b` as `b if a else a`, with `a` worked out once."""
        first, *rest = node.values
        if not _is_quiet(*rest):
            return self.generic_visit(node)
        sides = [rest[0] if len(rest) == 1 else ast.BoolOp(node.op, rest), _call("tested")]
        test = _begin(self.visit(first), rest)
        sides[0] = self.visit(sides[0])
        return _joined(test, *(sides if isinstance(node.op, ast.And) else sides[::-1]))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        choice = as_choice(node)
        return self.generic_visit(node) if choice is node else self.visit(choice)

    def visit_For(self, node: ast.For) -> ast.AST:
        node.body = without_continue(node.body)
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        if (single := as_one_statement([node])) is not None:
            return self.visit(ast.copy_location(single, node))
        names = sorted(_assigned(node))
        draws = isinstance(node.test, ast.Yield)  # the test itself runs once in any case
        parts: list[ast.stmt] = node.body + node.orelse if draws else [node]
        if not names or not _only_assigns(parts):
            return self.generic_visit(node)
        test, state = self.visit(as_choice(node.test)), _locals()
        test = _begin(test, node.body + node.orelse, state, *map(ast.Constant, names))
        node.test = ast.Constant(None)  # it is not to be visited again
        self.generic_visit(node)
        targets: list[ast.expr] = [
            ast.Tuple([ast.Name(n, ast.Store()) for n in names], ast.Store())
        ]
        return [
            ast.If(test, node.body, []),
            ast.Assign(targets, _call("rewind", state)),
            ast.If(_call("other"), node.orelse or [ast.Pass()], []),
            ast.Assign(targets, _call("finish", state)),
        ]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        without_filter(node)
        self.generic_visit(node)
        node.func = ast.Call(ast.Name(PATCH, ast.Load()), [node.func], [])
        return node

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1 and _is_quiet(node):
            return self.visit(as_choice(node))
        self.generic_visit(node)
        if len(node.ops) > 1 or not isinstance(op := node.ops[0], ast.Is | ast.IsNot):
            return node
        return _call("identical", node.left, *node.comparators, ast.Constant(type(op) is ast.Is))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if type(node.ctx) is not ast.Load or has([node.slice], ast.Slice | ast.Starred):
            return node
        return _call("item", node.value, node.slice)
