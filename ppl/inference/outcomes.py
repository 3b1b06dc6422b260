"""A model's posterior as weighted values, and the figures that follow from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadType, BadValue
from ppl.inference.trace import NUMBERS, as_array, as_numbers, categories
from ppl.model.conditions import Condition, is_predicate
from ppl.model.values import plain, same, show


class Outcomes(NamedTuple):
    """Values along the first axis, and weights that sum to one. `None` means equal weights.

    Weights of the same shape as an array's values give each entry's marginal, and nothing joint.
    """

    values: NDArray[Any]
    weights: NDArray[np.float64] | None = None

    @property
    def by_entry(self) -> bool:
        """Whether each entry has weights of its own."""
        return self.weights is not None and self.weights.ndim > 1

    def entries(self, count: int) -> Outcomes:
        """The first `count` entries of an array's values, along one axis."""

        def flat(array: Any) -> Any:
            return array.reshape(len(array), -1)[:, :count]

        return Outcomes(flat(self.values), flat(self.weights) if self.by_entry else self.weights)

    def possible(self) -> Outcomes:
        """Without the values of weight zero, which may be undefined."""
        if self.weights is None or self.by_entry or (kept := self.weights > 0).all():
            return self
        return Outcomes(self.values[kept], self.weights[kept])

    def items(self) -> list[Any]:
        """The values as a user's function takes them."""
        return self.values.tolist() if self.values.ndim == 1 else list(self.values)

    def merged(self) -> Outcomes:
        """Each distinct value once, in increasing order if there is one. Marginals are pooled."""
        if self.by_entry:
            return Outcomes(self.values.ravel(), np.asarray(self.weights).ravel()).merged()
        if self.values.ndim == 1 and self.values.dtype.kind in "biuf":
            distinct, codes = np.unique(self.values, return_inverse=True)
        else:
            found, codes = categories(self.items())
            order = _order(found)
            distinct, codes = as_array([found[i] for i in order]), np.argsort(order)[codes]
        totals = np.bincount(codes, self.weights)
        return Outcomes(distinct, totals / totals.sum())

    def numeric(self, label: str) -> Outcomes:
        """The same, with the values as an array of numbers."""
        numbers = as_numbers(self.values)
        if numbers is None:
            raise BadType(
                f"{label} takes values such as {show(self.values[0])}, which are not numbers of "
                "one shape. Use `prob` or `frequencies`, or `Apply` a function that gives a number."
            )
        return Outcomes(numbers, self.weights)

    def mean(self) -> Any:
        """The mean of numeric values."""
        if self.weights is None:
            return self.values.mean(axis=0)
        if self.by_entry:
            return np.sum(self.weights * np.where(self.weights > 0, self.values, 0), axis=0)
        return np.dot(self.weights, self.values.reshape(len(self.values), -1)).reshape(
            self.values.shape[1:]
        )

    def std(self) -> Any:
        """The standard deviation of numeric values. It is infinite if a value is."""
        with np.errstate(invalid="ignore", over="ignore"):
            shifted = Outcomes(self.values - self.values[0].astype(float), self.weights)
            squares = np.square(shifted.values - shifted.mean())
            spread = np.sqrt(Outcomes(squares, self.weights).mean())
        return np.where(np.isinf(self.values).any(axis=0), np.inf, spread)

    def quantiles(self, levels: Any) -> NDArray[Any]:
        """The smallest values with at least these shares of the weight at or below them."""
        if not np.all(np.greater_equal(levels, 0) & np.less_equal(levels, 1)):
            raise BadValue(f"A quantile is from 0 to 1, as 0.95 is, but it is {show(levels)}.")
        values = self.values.astype(float, copy=False)
        found = np.quantile(values, levels, axis=0, weights=self.weights, method="inverted_cdf")
        return np.asarray(found)

    def prob(self, test: Any, label: str) -> Any:
        """The weight of a value, or of the values that pass a test. Arrays give one per entry."""
        if isinstance(test, Condition) or is_predicate(test):
            distinct = self.merged() if self.values.dtype.kind in "biu" else self
            verdicts = np.array([test(value) for value in distinct.items()])
            if verdicts.dtype.kind not in "biuf":
                raise BadType(
                    f"The test of {label} gave {show(verdicts.flat[0])}. Return True or False."
                )
            return np.minimum(Outcomes(verdicts.astype(bool), distinct.weights).mean(), 1)
        self._check_comparable(test, label)
        if self.values.dtype != object and isinstance(test, NUMBERS):
            hits = self.values == test
        else:
            hits = np.array([same(value, test) for value in self.items()])
        return np.minimum(Outcomes(hits, self.weights).mean(), 1)

    def _check_comparable(self, wanted: Any, label: str) -> None:
        """Refuse a value of the wrong sort, whose probability would be a misleading zero."""
        if self.values.dtype == object:
            flag = isinstance(wanted, bool | np.bool_)
            only_text = all(isinstance(value, str) for value in self.values.flat)
            fits = not (only_text and isinstance(wanted, NUMBERS)) and not (
                flag and not any(isinstance(value, NUMBERS) for value in self.values.flat)
            )
        elif isinstance(wanted, bool | np.bool_):
            fits = self.values.dtype.kind == "b" or bool(np.isin(self.values, (0, 1)).all())
        else:
            fits = not isinstance(wanted, str | set | frozenset | dict | None)
            fits = fits and np.shape(wanted) in ((), self.values.shape[1:])
        if not fits:
            examples = [plain(value) for value in self.merged().items()[:6]]
            raise BadValue(
                f"{label} takes values such as {show(examples)}, so it is never {show(wanted)}. "
                "Give `prob` one of its values, or a predicate such as `lambda x: x > 0`."
            )


def _order(values: list[Any]) -> list[int]:
    positions = list(range(len(values)))
    if all(isinstance(value, (str, tuple, list, *NUMBERS)) for value in values):
        try:
            return sorted(positions, key=values.__getitem__)
        except TypeError, ValueError:
            pass
    return positions
