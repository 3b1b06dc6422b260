"""Finds the sentence that a recursion is held to, and tells which values may be part of it."""

from collections.abc import Iterator
from types import FunctionType
from typing import Any

from ppl.model.conditions import Equals, PairCondition, Predicate
from ppl.model.core import Constant, Model
from ppl.model.evidence import Fact
from ppl.model.program import Continuation
from ppl.structure.callables import captured, names_in


class Sentences:
    """The texts that a model and its facts mention: strings, and lists or tuples of them."""

    def __init__(self, model: Model[Any], facts: tuple[Fact, ...]) -> None:
        sources = [getattr(model, "f", None), *model.args, *(fact.payload for fact in facts)]
        texts = [value for source in sources for value in _mentioned(source) if _is_text(value)]
        spaced = (text if " " in text and type(text) is str else " ".join(text) for text in texts)
        self.words = {word for text in spaced for word in text.split()}
        self.texts = ["".join("".join(text).split()) for text in texts]

    def may_hold(self, value: Any) -> bool:
        """Whether the strings in a value, in order, are a stretch of one of the texts."""
        stretch = "".join(self._strings(value).split())
        return any(stretch in text for text in self.texts)

    def _strings(self, value: Any) -> str:
        if not isinstance(value, list | tuple):
            return value if isinstance(value, str) else ""
        is_labelled = len(value) > 1 and isinstance(value[0], str)  # as the node of a tree is
        is_labelled = is_labelled and not self.words.issuperset(value[0].split())
        return "".join(map(self._strings, value[is_labelled:]))


def _is_text(value: Any) -> bool:
    is_row = isinstance(value, str | list | tuple) and len(value) > 1
    return is_row and all(isinstance(entry, str) for entry in value)


def _mentioned(source: Any) -> Iterator[Any]:
    if isinstance(source, Equals | Constant):
        yield source.value
    elif isinstance(source, PairCondition):
        yield from (*_mentioned(source.first), *_mentioned(source.second))
    elif isinstance(source, Predicate):
        yield from _mentioned(source.f)
    elif isinstance(source, Continuation):
        yield from (*source.start.args, *source.start.keywords.values())
        yield from _mentioned(source.function)
    elif type(source) is FunctionType:
        code = source.__code__
        yield from (*captured(source), *map(source.__globals__.get, names_in(code)))
        yield from (constant for constant in code.co_consts if constant is not source.__doc__)
