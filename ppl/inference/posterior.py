"""`Posterior`: what every method of inference returns."""

from __future__ import annotations  # `inspect.signature` would look for the names of type checking

import difflib
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadType, BadValue
from ppl.inference.outcomes import Outcomes
from ppl.inference.predict import Predictor
from ppl.inference.recall import Moment, Recall, Replay, facts_of
from ppl.inference.sampler import PlanStep
from ppl.inference.seeds import Seed
from ppl.inference.trace import Trace, as_array
from ppl.inference.verdict import Verdict, judge, judge_size
from ppl.model.core import Model
from ppl.model.evidence import Evidence, Fact
from ppl.model.values import plain, show
from ppl.structure.problem import Problem

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Outcomes", "Plan", "Posterior", "UsedEvidence"]

Key = Model[Any] | str


class Plan(tuple[PlanStep, ...]):
    """What ran on which part of the model, and why."""

    def __repr__(self) -> str:
        lines = (f"{s.method} ({s.engine}) on {s.part}: {s.reason}" for s in self)
        return "\n".join(lines)


class UsedEvidence(NamedTuple):
    """A piece of evidence as it stood when the run began, and the line that attached it."""

    text: str
    origin: str
    handle: Evidence

    def __repr__(self) -> str:
        return f"{self.text}  [{self.origin}]"


class Posterior:
    """The joint distribution of the reported models, given the evidence.

    Its methods take a model or its name, and also deterministic models built on reported ones.
    Later edits to evidence and knobs do not change it.

    >>> rain = ppl.Flip(0.3, name="rain")
    >>> _ = ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.1), name="wet").condition(True)
    >>> post = ppl.sample(rain, seed=1)
    >>> round(post.prob(rain), 1), round(post.prob(~rain), 1), post.draws("rain").shape
    (0.8, 0.2, (4, 1000))
    """

    exact = False  # the outcomes carry no Monte Carlo error

    def __init__(
        self,
        problem: Problem,
        trace: Trace | Callable[[], Trace],
        plan: Iterable[PlanStep],
        *,
        log_weights: NDArray[Any] | None = None,
        log_evidence: float | None = None,
        log_evidence_error: float | None = None,
        independent: bool = False,
        partial: bool = False,
        verdict: Verdict | None = None,
        details: Mapping[str, Any] | None = None,
        remarks: Iterable[str] = (),
        replay: Replay | None = None,
    ) -> None:
        self.problem, self.plan = problem, Plan(plan)
        self.log_evidence, self.log_evidence_error = log_evidence, log_evidence_error
        self._log_weights = log_weights
        self.independent, self.partial = independent, partial
        self.details = dict(details or {})
        self._trace, self._verdict, self._remarks = trace, verdict, tuple(remarks)
        self._replay, self._made = replay, Moment.now(problem)

    # Questions

    def prob(self, model: Key, value: Any = True) -> Any:
        """The probability of a value, a predicate or a `Condition`; by entry, for an array.

        >>> die = ppl.DiscreteUniform(1, 4)
        >>> round(ppl.exact(die).prob(die, lambda face: face > 1), 6)
        0.75
        """
        model = self.find(model)
        return plain(self.outcomes(model).possible().prob(value, self.problem.label(model)))

    def mean(self, model: Key) -> Any:
        """The mean: a number, or an array of the model's shape.

        >>> die = ppl.DiscreteUniform(1, 4)
        >>> round(ppl.exact(die).mean(die), 6)
        2.5
        """
        return plain(self._numbers(model).mean())

    def std(self, model: Key) -> Any:
        """The standard deviation.

        >>> coin = ppl.Flip(0.5)
        >>> round(ppl.exact(coin).std(coin), 6)
        0.5
        """
        return plain(self._numbers(model).std())

    def quantile(self, model: Key, level: Any) -> Any:
        """The quantile at a level from 0 to 1, or at each of several.

        >>> die = ppl.DiscreteUniform(1, 4)
        >>> ppl.exact(die).quantile(die, 0.6)
        3.0
        """
        return plain(self._numbers(model).quantiles(level))

    def frequencies(self, model: Key) -> dict[Any, float]:
        """Each value's probability. Lists and arrays are keyed as tuples.

        >>> mission = ppl.Dist((1, "attack"), (3, "defend"))
        >>> {value: round(p, 6) for value, p in ppl.exact(mission).frequencies(mission).items()}
        {'attack': 0.25, 'defend': 0.75}
        """
        merged = self.outcomes(self.find(model)).possible().merged()
        keys = map(_key, merged.items())
        return dict(zip(keys, np.asarray(merged.weights).tolist(), strict=True))

    def draws(self, model: Key) -> NDArray[Any]:
        """The draws, shaped (chain, draw, ...). Weighted ones are resampled to equal weights.

        >>> x = ppl.Normal(0, 1, shape=3)
        >>> ppl.sample(x, draws=50).draws(x).shape
        (4, 50, 3)
        """
        return self.by_chain(self.resampled(self.recall.values(self.find(model))))

    def predict(self, model: Key, seed: Seed = 0) -> NDArray[Any]:
        """Draw a model afresh, once for each draw of all that it depends on.

        The model may be observed, or new. The result is shaped like `draws`, and paired with it.

        >>> mean = ppl.Normal(0, 10)
        >>> _ = ppl.Normal(mean, 1).condition([4.8, 5.1, 5.0, 5.1])
        >>> post = ppl.sample(mean, seed=1)
        >>> round(float(post.predict(ppl.Normal(2 * mean, 1)).mean()))
        10
        """
        return self.by_chain(self.predictor.predict(self.find(model), self._picks, seed))

    def outcomes(self, model: Model[Any]) -> Outcomes:
        """The model's values and their weights, from which every figure is computed."""
        column = self.trace.columns.get(model)
        if column is None or column.domain is None or column.shape:
            return Outcomes(self.recall.values(model), self.trace_weights)
        totals = np.bincount(self.trace.cells(model).ravel().astype(np.intp), self.trace_weights)
        return Outcomes(as_array(column.domain)[: len(totals)], totals / totals.sum())

    # Trust

    @cached_property
    def verdict(self) -> Verdict:
        """Whether the result can be trusted, in plain words and in figures."""
        verdict = self._verdict
        if verdict is None and self.trace_weights is not None:
            template = f"ESS {{:,.0f}} from {len(self.trace_weights):,} weighted draws"
            verdict = judge_size(self.effective_draws, template)
        elif verdict is None:
            verdict = judge(self.trace, self.problem.names, self.problem.is_fixed, self.independent)
        if not self.partial:
            return verdict
        text = verdict.text.removeprefix("converged: ")
        return verdict._replace(converged=False, text=f"partial result; {text}")

    @property
    def converged(self) -> bool:
        """R-hat is at most 1.01, ESS at least 1,000, no chain is stuck and none diverged."""
        return self.verdict.converged

    @cached_property
    def evidence(self) -> tuple[UsedEvidence, ...]:
        """The evidence that was used, in the order attached."""
        return tuple(map(self.describe, self.facts))

    @property
    def notes(self) -> list[str]:
        """Remarks on the run and its data: why it stopped, what is missing, what came twice."""
        lost = 0 if self.exact else self.trace.total("failed")
        failed = [f"{lost:,} proposals overflowed or failed to factorise, and were rejected."]
        return [*self._remarks, *self.problem.notes, *failed * bool(lost)]

    # Other forms

    def summary(self, *models: Key) -> pd.DataFrame:
        """A table with a row for each number, and for each outcome of what is not a number.

        >>> coin = ppl.Flip(0.25, name="coin")
        >>> ppl.exact(coin).summary()
                      mean    sd note
        coin = False  0.75 0.433
        coin = True   0.25 0.433
        """
        from ppl.inference.summary import summarise

        chosen = {self.problem.label(model): model for model in map(self.find, models)}
        return summarise(self, chosen or self.problem.names)

    def to_arviz(self, log_likelihood: bool = False, posterior_predictive: bool = False) -> Any:
        """The draws, their statistics and the data, in the form that ArviZ takes.

        >>> x = ppl.Normal(0, 1, name="x")
        >>> ppl.sample(x, draws=50).to_arviz().posterior["x"].shape
        (4, 50)
        """
        from ppl.inference.export import to_tree

        return to_tree(self, log_likelihood, posterior_predictive)

    def save(self, path: str | os.PathLike[str], **groups: bool) -> None:
        """Write a netCDF file for `arviz.from_netcdf`. `groups` are as for `to_arviz`.

        A save that fails leaves an earlier file as it was.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ppl.sample(coin=ppl.Flip(0.5)).save(f"{folder}/coin.nc")
        """
        from ppl.inference.export import save, to_tree

        save(to_tree(self, **groups), path)

    def __repr__(self) -> str:
        from ppl.inference.display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ppl.inference.display import as_html

        return as_html(self)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("details", ()):
            return self.details[name]
        raise AttributeError(f"A {type(self).__name__} has no attribute {name!r}.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trace": self.trace, "_replay": None}

    # For the other parts of the package

    @cached_property
    def trace(self) -> Trace:
        """The draws as they were made."""
        return self._trace if isinstance(self._trace, Trace) else self._trace()

    @cached_property
    def recall(self) -> Recall:
        """The values of any model at those draws."""
        return Recall(self.problem, self.trace, self._made, self._replay)

    @cached_property
    def predictor(self) -> Predictor:
        """What draws models afresh at those draws."""
        return Predictor(self.recall)

    @property
    def facts(self) -> list[Fact]:
        """The conditions, constraints and interventions in force."""
        return facts_of(self.problem)

    @property
    def effective_draws(self) -> float:
        """What the draws would be worth if they were independent: fewer, if they have weights."""
        if self.trace_weights is None:
            return float(self.trace.chains * self.trace.draws)
        return float(1 / np.square(self.trace_weights).sum())

    def find(self, key: Key) -> Model[Any]:
        """A model, given itself or its name."""
        if isinstance(key, Model):
            return key
        if isinstance(key, Evidence):
            key.refuse()
        if not isinstance(key, str):
            raise BadType(f"Give one model or its name, not {show(key)}.")
        if key in self.problem.names:
            return self.problem.names[key]
        named = [model for model in self.problem.models if model.name == key]
        if len(named) == 1:
            return named[0]
        known = list(self.problem.names)
        close = difflib.get_close_matches(key, known) or known
        raise BadValue(f"No reported model is called {key!r}. Try one of {show(close)}.")

    @cached_property
    def names_of(self) -> dict[Model[Any], str]:
        """The name of each reported model."""
        return {model: name for name, model in reversed(self.problem.names.items())}

    def describe(self, fact: Fact) -> UsedEvidence:
        """A fact in words."""
        label = self.names_of.get(fact.model) or fact.model.name or repr(fact.model)
        return UsedEvidence(fact.describe(label), fact.handle.origin, fact.handle)

    def resampled(self, values: NDArray[Any]) -> NDArray[Any]:
        """Values that have a row for each draw of `trace`, at equal weights."""
        return values if self.trace_weights is None else values[self._picks]

    def by_chain(self, values: NDArray[Any]) -> NDArray[Any]:
        """Values that have a row for each draw, shaped (chain, draw, ...)."""
        shaped = values.reshape(self.trace.chains, self.trace.draws, *values.shape[1:])
        return np.require(shaped, requirements="W")

    def _numbers(self, key: Key) -> Outcomes:
        model = self.find(key)
        return self.outcomes(model).possible().numeric(self.problem.label(model))

    @cached_property
    def trace_weights(self) -> NDArray[np.float64] | None:
        """The weights of the rows of `trace`, if any. They are already counted in `draws`."""
        if self._log_weights is None:
            return None
        weights = np.exp(self._log_weights - np.max(self._log_weights)).ravel()
        return np.asarray(weights / weights.sum())

    @cached_property
    def _picks(self) -> NDArray[np.intp]:
        """The rows of `trace` that stand for it at equal weights, by systematic resampling."""
        size = self.trace.chains * self.trace.draws
        if self.trace_weights is None:
            return np.arange(size)
        return np.searchsorted(np.cumsum(self.trace_weights), (np.arange(size) + 0.5) / size)


def _key(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(_key, value))
    return plain(value) if isinstance(value, Hashable) else repr(value)
