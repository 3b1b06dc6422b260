"""Other ways to write a piece of Python, in which its tests are ones that `rewriting` can join."""

import ast
import copy
from collections.abc import Iterable
from typing import Any

RESULT = "_ppl_result"


def has(nodes: Iterable[ast.AST], kinds: Any) -> bool:
    """Whether some code has a part of one of these kinds."""
    return any(isinstance(part, kinds) for node in nodes for part in ast.walk(node))


def assigning_result(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Statements in which each `return` sets `RESULT`, with what follows it moved to an `else`."""
    for at, statement in enumerate(statements):
        if isinstance(statement, ast.Return):
            value = statement.value or ast.Constant(None)
            return [*statements[:at], ast.Assign([ast.Name(RESULT, ast.Store())], value)]
        if isinstance(statement, ast.If) and has([statement], ast.Return):
            then = assigning_result(statement.body + copy.deepcopy(statements[at + 1 :]))
            otherwise = assigning_result(statement.orelse + statements[at + 1 :])
            return [*statements[:at], ast.If(statement.test, then, otherwise)]
    return assigning_result([*statements, ast.Return(None)])


def without_continue(body: list[ast.stmt]) -> list[ast.stmt]:
    """A loop's body, with what follows an `if` that ends in `continue` moved to its `else`."""
    for at, statement in enumerate(body):
        match statement:
            case ast.If(test, [*then, ast.Continue()], otherwise):
                rest = without_continue(otherwise + body[at + 1 :])
                return [*body[:at], ast.If(test, then or [ast.Pass()], rest)]
    return body


def without_filter(call: ast.Call) -> None:
    """Change `sum(x for ... if test)` to `sum(x if test else 0 for ...)`."""
    match call:
        case ast.Call(ast.Name("sum"), [ast.GeneratorExp() | ast.ListComp() as items], []):
            tests = items.generators[-1].ifs
            while tests and not isinstance(items.elt, ast.Starred):
                items.elt = ast.IfExp(tests.pop(), items.elt, ast.Constant(0))


def as_choice(test: ast.expr) -> ast.expr:
    """A test with `and`, `or`, `not` and `a < b < c` written as conditional expressions."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return ast.IfExp(test.operand, ast.Constant(False), ast.Constant(True))
    if isinstance(test, ast.Compare) and len(test.ops) > 1:
        sides = [test.left, *test.comparators]
        links = zip(copy.deepcopy(sides), test.ops, test.comparators, strict=False)
        return as_choice(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for a, op, b in links]))
    if not isinstance(test, ast.BoolOp):
        return test
    first, *rest = test.values
    later = as_choice(rest[0] if len(rest) == 1 else ast.BoolOp(test.op, rest))
    if isinstance(test.op, ast.And):
        return ast.IfExp(first, later, ast.Constant(False))
    return ast.IfExp(first, ast.Constant(True), later)


def as_one_statement(statements: list[ast.stmt]) -> ast.stmt | None:
    """An `if` whose sides differ only in their `_subject`, as one statement that chooses that."""
    match statements:
        case [ast.If(test, body, orelse)]:
            a, b = as_one_statement(body), as_one_statement(orelse)
            if a is None or b is None:
                return None
            a, b = copy.deepcopy((a, b))
            nothing = ast.Constant(None)
            choice = ast.IfExp(test, _swap(a, nothing), _swap(b, nothing))
            if ast.compare(a, b):
                _swap(a, choice)
                return a
        case [only] if _subject(only) and not has([only], ast.Starred):
            return only
    return None


def _subject(statement: ast.stmt) -> tuple[ast.AST, str] | None:
    """The node and the field that hold what a statement draws, observes, stores or appends."""
    match statement:
        case ast.Assign([_], ast.Yield(ast.expr()) as draw):
            return draw, "value"
        case ast.Assign([ast.Subscript() | ast.Attribute()]):
            return statement, "value"
        case ast.Expr(ast.Yield(ast.Call(ast.Attribute(attr="condition") as method))):
            return method, "value"
        case ast.Expr(ast.Yield(ast.Call(f, [_], []) as call) | (ast.Call(f, [_], []) as call)):
            name = getattr(f, "attr", None) or getattr(f, "id", None)
            return (call, "args") if name in ("append", "factor", "require") else None
    return None


def _swap(statement: ast.stmt, new: ast.expr) -> Any:
    """Put `new` in place of a statement's subject, and return that."""
    subject = _subject(statement)
    assert subject
    old = getattr(*subject)
    setattr(*subject, [new] if type(old) is list else new)
    return old[0] if type(old) is list else old
