"""Reads and checks the text of a Bayesian network in the Interchange Format (BIF)."""

import math
import re
from contextlib import suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, NoReturn

import numpy as np
from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from numpy.typing import NDArray

from ppl.errors import BadValue, LimitExceeded

ROW_TOLERANCE = 0.02  # how far rounding may take the sum of a row from 1
TABLE_CELLS = 2**24

# KEY and NUMBERS take a plainly written run of states or numbers as one token, which is quicker.
GRAMMAR = r"""
start: (_network | variable | probability)*
_network: "network" _TITLE? "{" _PROPERTY* "}"
variable: "variable" NAME "{" _PROPERTY* "type" "discrete" "[" COUNT "]" "{" states "}" ";" _end
probability: "probability" "(" NAME "|"? names ")" "{" (row | table | default | _PROPERTY)* "}"
row: (KEY | "(" states ")") numbers ";"
table: "table" numbers ";"
default: "default" numbers ";"
names: (","? NAME)*
states: STATE (","? STATE)*
numbers: NUMBERS (","? NUMBERS)*
_end: _PROPERTY* "}"

_TITLE: /[^\s{};][^\n{};]*/
_PROPERTY: /property\b("[^"\n]*"|[^;"]|"(?![^"\n]*"))*;/
NAME: /"[^"\n]*"|(?!\/[\/*])[^\s,;(){}|"]+/
STATE: /"[^"\n]*"|(?!\/[\/*])[^\s,;(){}"]+/
KEY.2: /\([^\s,;(){}"\/]+(, ?[^\s,;(){}"\/]+)*\)/
COUNT: /[0-9]{1,9}/
NUMBERS: NUMBER (/(?:[ \t]*,[ \t]*|[ \t]+)/ NUMBER)*
NUMBER: /[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?(?![\w.])/
%ignore /\s+/
%ignore /\/\/[^\n]*/
%ignore /\/\*.*?\*\//s
"""
TERMS = {"NAME": "a name", "STATE": "a state", "COUNT": "a count", "NUMBERS": "a number"}
TERMS |= {"KEY": "'('"}


class Variable(NamedTuple):
    """A variable of a network. `table` has an axis for each parent, and then one for `states`."""

    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    table: NDArray[np.float64]


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, parser="lalr")


def _text(token: Token) -> str:
    return token.strip('"')


def _states(key: Token) -> list[Token]:
    found = re.finditer("[^(, )]+", key)
    return [
        Token("STATE", s[0], line=key.line, column=(key.column or 0) + s.start()) for s in found
    ]


class Reader:
    """One file. Its errors start with `source` and the line and column."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.declared: dict[str, Token] = {}
        self.states: dict[str, dict[str, int]] = {}
        self.variables: dict[str, Variable] = {}
        blocks: list[Any] = self._parse(text).children
        for block in blocks:
            if block.data == "variable":
                self._declare(*block.children)
        for block in blocks:
            if block.data == "probability":
                self._define(*block.children)

    def ordered(self) -> list[Variable]:
        """The variables, each after its parents."""
        if not self.declared:
            raise BadValue(f"{self.source} declares no variable. Check that it is a BIF file.")
        for name, token in self.declared.items():
            if name not in self.variables:
                self._fail(token, f"{name} has no probabilities. Add `probability ( {name} ...`.")
        parents = {name: self.variables[name].parents for name in self.declared}
        try:
            return [self.variables[name] for name in TopologicalSorter(parents).static_order()]
        except CycleError as error:
            cycle = error.args[1]
            self._fail(self.declared[cycle[0]], f"{' -> '.join(cycle)} is a cycle. Remove an arc.")

    def _fail(self, place: Any, message: str) -> NoReturn:
        where = f"{self.source}, line {place.line}, column {place.column}"
        raise BadValue(f"{where}: {message}") from None

    def _parse(self, text: str) -> Tree[Token]:
        try:
            return _parser().parse(text)
        except UnexpectedCharacters as error:
            self._fail(error, f"{error.char!r} does not belong here. Correct or remove it.")
        except UnexpectedToken as error:
            wanted = {
                TERMS.get(name) or repr(_parser().get_terminal(name).pattern.value)
                for name in error.accepts
                if name[0] not in "_$"
            }
            found = repr(error.token.value[:40]) if error.token else "the end of the file"
            self._fail(error, f"expected {' or '.join(sorted(wanted))}, but found {found}.")

    def _declare(self, token: Token, count: Token, listed: Any) -> None:
        name, states = _text(token), {_text(s): k for k, s in enumerate(listed.children)}
        if name in self.declared:
            self._fail(token, f"{name} is declared twice. Remove or rename one.")
        if len(states) < len(listed.children):
            self._fail(token, f"{name} lists a state twice. Give each its own name.")
        if len(states) != int(count):
            self._fail(count, f"{name} has {count} states but lists {list(states)}. Correct one.")
        self.declared[name], self.states[name] = token, states

    def _define(self, token: Token, given: Any, *entries: Any) -> None:
        names = [self._known(t) for t in (*given.children, token)]
        *parents, name = names
        if name in self.variables:
            self._fail(token, f"{name} has two `probability` blocks. Remove one.")
        if len(set(names)) < len(names):
            self._fail(token, f"a variable occurs twice among {name} and its parents. Remove one.")
        shape = [len(self.states[n]) for n in names]
        if math.prod(shape) > TABLE_CELLS:
            raise LimitExceeded(
                f"{self.source}, line {token.line}: the table of {name} has {math.prod(shape):,} "
                f"cells, and the limit is {TABLE_CELLS:,}. Give it fewer parents."
            )
        table = np.full(shape, np.nan)
        for entry in sorted(entries, key=lambda entry: entry.data == "default"):
            self._fill(table, names, entry)
        for gap in np.argwhere(np.isnan(table[..., 0]))[:1]:
            key = ", ".join(list(self.states[p])[k] for p, k in zip(parents, gap, strict=True))
            self._fail(token, f"the table of {name} has no row for ({key}). Add it.")
        self.variables[name] = Variable(name, tuple(self.states[name]), tuple(parents), table)

    def _known(self, token: Token) -> str:
        if _text(token) not in self.declared:
            self._fail(token, f"{token} is not declared. Add `variable {token}`, or correct it.")
        return _text(token)

    def _fill(self, table: NDArray[np.float64], names: list[str], entry: Any) -> None:
        """Enter one row, the default row, or a whole table, where the last parent moves fastest."""
        tokens, name, width = entry.children[-1].children, names[-1], table.shape[-1]
        part = table[self._row(names, entry.children[0])] if entry.data == "row" else table
        cells = [float(cell) for token in tokens for cell in token.replace(",", " ").split()]
        wanted = part.size if entry.data == "table" else width
        if len(cells) != wanted:
            self._fail(tokens[0], f"{name} needs {wanted} numbers here, not {len(cells)}.")
        count, rows = len(cells) // width, []
        for row in (cells[at::count] for at in range(count)):
            if min(row) < 0 or abs((total := sum(row)) - 1) > ROW_TOLERANCE:
                problem = "must sum to 1 with none negative"
                self._fail(tokens[0], f"probabilities of {name} {problem}, but are {row}.")
            rows.append([cell / total for cell in row])
        if part.ndim == 1 and math.isnan(part[0]):
            part[:] = rows[0]
            return
        empty = np.isnan(part[..., 0])
        if entry.data != "default" and not empty.all():
            self._fail(tokens[0], f"this row of {name} was given before. Remove one.")
        part[empty] = rows

    def _row(self, names: list[str], given: Any) -> tuple[int, ...]:
        *parents, name = names
        if type(given) is Token:
            states = given[1:-1].replace(" ", "").split(",")
            with suppress(KeyError, ValueError):
                return tuple([self.states[p][s] for p, s in zip(parents, states, strict=True)])
        key = _states(given) if type(given) is Token else given.children
        if len(key) != len(parents):
            self._fail(key[0], f"a row of {name} names one state for each of {parents}.")
        for parent, token in zip(parents, key, strict=True):
            if _text(token) not in self.states[parent]:
                states = list(self.states[parent])
                self._fail(token, f"{parent} has no state {token}. Its states are {states}.")
        return tuple(self.states[p][_text(t)] for p, t in zip(parents, key, strict=True))
