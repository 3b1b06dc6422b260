"""Conditions and constraints that users type, as Python expressions over models.

Python's `and`, `or`, `not`, `in`, `a if test else b` and `a < x < b` cannot act on models, so
they are rewritten to the operators that can.
"""

import ast
import difflib
import keyword
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

import ppl
from ppl.errors import BadValue, ModelError
from ppl.model.core import Model
from ppl.model.values import show

MAX_LENGTH = 2000  # characters
EXAMPLE_LENGTH = 24
LIBRARY = {name: getattr(np, name) for name in ("exp", "log", "sqrt")} | {"np": np, "ppl": ppl}


class Mistake(ModelError):
    """A typed expression is at fault. `fix` is a likely correction of the whole of it."""

    def __init__(self, message: str, fix: str | None = None) -> None:
        super().__init__(message)
        self.fix = fix


def parse(text: str) -> ast.expr:
    """The tree of an expression, in the form that works on models."""
    if len(text) > MAX_LENGTH:
        raise Mistake(f"An expression has at most {MAX_LENGTH:,} characters. Use a cell for this.")
    try:
        tree: ast.expr = _ForModels().visit(ast.parse(text.strip(), mode="eval")).body
    except (SyntaxError, ValueError) as error:
        fixes = [text.replace("=", "==", 1), f"{text})", text.replace("&&", "and")]
        reason = getattr(error, "msg", error)
        fix = next(filter(_parses, fixes), None)
        raise Mistake(f"This is not a Python expression: {reason}.", fix) from None
    return tree


def evaluate(tree: ast.expr, text: str, names: Mapping[str, Any]) -> Any:
    """The value of `tree`, which is `text` or a part of it."""
    try:
        return eval(compile(ast.unparse(tree), "<workbench>", "eval"), dict(names))
    except NameError as error:
        known = [name for name in names if not name.startswith("_")]
        fix = _respelled(text, error.name, [*known, "True", "False"])
        raise Mistake(f"Nothing is called {error.name}.", fix) from None
    except AttributeError as error:
        raise Mistake(f"{error}.", _respelled(text, error.name, dir(error.obj))) from None
    except ModelError:
        raise
    except Exception as error:
        raise Mistake(f"{type(error).__name__}: {error}") from None


def subject(
    tree: ast.expr, text: str, names: Mapping[str, Any]
) -> tuple[ast.expr, Model[Any], Any]:
    """The part of a condition that is observed, its model, and the value that it must have."""
    if isinstance(tree, ast.Compare) and isinstance(tree.ops[0], ast.Eq):
        left, right = (evaluate(side, text, names) for side in (tree.left, tree.comparators[0]))
        if isinstance(left, Model) and not isinstance(right, Model):
            return tree.left, left, right
    model = require_model(evaluate(tree, text, names), text)
    if model.kind not in ("bool", None):
        raise BadValue(
            f"`{text}` is a number, and a condition is true or false. Compare it with a value, "
            "or add it as a constraint."
        )
    if model.shape:
        return ast.Call(_library("np.all"), [tree], []), model.all(), True
    return tree, model, True


def require_model(value: Any, text: str) -> Model[Any]:
    """The value of a typed expression, which must depend on a model."""
    if not isinstance(value, Model):
        raise BadValue(f"`{text}` is {show(value)} whatever happens. Mention a model in it.")
    return value


def free_names(tree: ast.AST) -> set[str]:
    """The names that some code reads. Built-in ones count, since a model may be called `sum`."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in nodes if isinstance(node.ctx, ast.Load)}


def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _parses(text: str) -> bool:
    try:
        ast.parse(text.strip(), mode="eval")
    except SyntaxError, ValueError:
        return False
    return True


def _respelled(text: str, wrong: str | None, known: Iterable[str]) -> str | None:
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches((wrong or "").lower(), spellings, n=1)
    if not close:
        return None
    tree = ast.parse(text.strip(), mode="eval")
    for node in ast.walk(tree):
        for field in ("id", "attr"):
            if getattr(node, field, None) == wrong:
                setattr(node, field, spellings[close[0]])
    return ast.unparse(tree)


def _library(name: str) -> ast.expr:
    return ast.parse(name, mode="eval").body


def _joined(parts: list[ast.expr], operator: ast.operator) -> ast.expr:
    return reduce(lambda left, right: ast.BinOp(left, operator, right), parts)


def _negated(test: ast.expr) -> ast.expr:
    return ast.Call(_library("np.logical_not"), [test], [])


class _ForModels(ast.NodeTransformer):
    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node  # its body works on plain values

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        return _joined(node.values, ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr())

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _negated(node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return ast.Call(_library("ppl.If"), [node.test, node.body, node.orelse], [])

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        sides = pairwise([node.left, *node.comparators])
        tests = [self._test(a, op, b) for (a, b), op in zip(sides, node.ops, strict=True)]
        return _joined(tests, ast.BitAnd())

    def _test(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
        if isinstance(operator, ast.Is | ast.IsNot):
            operator = ast.Eq() if isinstance(operator, ast.Is) else ast.NotEq()
        listed = right.elts if isinstance(right, ast.List | ast.Tuple | ast.Set) else []
        if isinstance(operator, ast.In | ast.NotIn) and listed:
            among = _joined([ast.Compare(left, [ast.Eq()], [item]) for item in listed], ast.BitOr())
            return among if isinstance(operator, ast.In) else _negated(among)
        return ast.Compare(left, [operator], [right])


def examples(models: list[tuple[str, Any]]) -> dict[str, str]:
    """A condition and a constraint that would work, given models' names and a value of each."""
    tests = [
        name
        if value is True
        else f"{name} != {value!r}"
        if type(value) is str
        else f"{name} > {value}"
        for name, value in models
        if isinstance(value, str | int | float)
    ] or ["a", "b"]
    either = " or ".join(tests[:2])
    condition = either if len(either) < EXAMPLE_LENGTH else tests[0]
    return {"condition": condition, "constraint": f"3 if {tests[0]} else 1"}
