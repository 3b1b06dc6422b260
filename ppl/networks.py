"""Bayesian networks from files."""

import gzip
import itertools
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadType, BadValue, Unsupported
from ppl.model.compose import Apply
from ppl.model.conditions import Condition, OneOf
from ppl.model.core import Model
from ppl.model.discrete import Select

if TYPE_CHECKING:
    from ppl.bif import Variable


class Network(Mapping[str, Model[str]]):
    """The models of a Bayesian network by name, parents first: `net["rain"]` or `net.rain`."""

    def __init__(self, models: Mapping[str, Model[str]]) -> None:
        self._models = dict(models)
        _living[id(self)] = self

    def __getitem__(self, name: str) -> Model[str]:
        return self._models[name]

    def __getattr__(self, name: str) -> Model[str]:
        if name == "_models":  # not yet set, while unpickling
            raise AttributeError(name)
        if name not in self._models:
            raise AttributeError(f"The network has no variable {name!r}. `list(net)` names them.")
        return self._models[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._models]

    def __repr__(self) -> str:
        names = ", ".join(itertools.islice(self, 12)) + ", …" * (len(self) > 12)
        return f"<Network of {len(self)} variables: {names}>"


_living: WeakValueDictionary[int, Network] = WeakValueDictionary()


def in_network_with(model: Model[Any]) -> list[Model[Any]]:
    """All the variables of the network that a model is one of, if any."""
    networks = [net for net in _living.values() if net._models.get(model.name or "") is model]
    return [variable for net in networks for variable in net._models.values()]


class Rows:
    """The function from the states of a variable's parents to its probabilities."""

    self_contained = True  # it reads nothing that can change

    def __init__(self, table: NDArray[np.float64], states: list[tuple[str, ...]]) -> None:
        rows = map(tuple, table.reshape(-1, table.shape[-1]).tolist())
        self.rows = dict(zip(itertools.product(*states), rows, strict=True))

    def __call__(self, *states: str) -> tuple[float, ...]:
        if states not in self.rows:
            raise ValueError(f"its parents have no such states as {states}")
        return self.rows[states]


class States:
    """The function from the index of a variable's state to its name."""

    self_contained = True

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def __call__(self, index: int) -> str:
        return self.names[index]

    def indices(self, condition: Condition) -> Condition:
        """The condition on the index that a condition on the name amounts to."""
        return OneOf([index for index, name in enumerate(self.names) if condition(name)])


def read_network(path: str | os.PathLike[str]) -> Network:
    """The network in a BIF file, or a gzipped one. Each model's values are its states, as strings.

    This needs the `networks` extra. Each row of probabilities is divided by its sum.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sky.bif")
    ...     _ = path.write_text('''
    ...         variable sky { type discrete [ 2 ] { clear, grey }; }
    ...         probability ( sky ) { table 0.75, 0.25; }''')
    ...     net = ppl.read_network(path)
    >>> round(ppl.exact(net).prob(net.sky, "grey"), 6)
    0.25
    """
    try:
        from charset_normalizer import from_bytes

        from ppl.bif import Reader
    except ModuleNotFoundError as error:
        raise Unsupported(
            f"read_network needs {error.name}. Run `pip install 'ppl-workbench[networks]'`."
        ) from error
    text = from_bytes(_contents(path), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise BadValue(f"{path} is not text. Give the path of a BIF file.")
    models: dict[str, Model[str]] = {}
    variables = Reader(str(text), str(path)).ordered()
    states = {variable.name: variable.states for variable in variables}
    for variable in variables:
        rows = Rows(variable.table, [states[parent] for parent in variable.parents])
        models[variable.name] = _model(variable, [models[p] for p in variable.parents], rows)
    return Network(models)


def _contents(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise BadType(f"read_network takes the path of a BIF file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    try:
        return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise BadValue(f"{path} cannot be read ({error}). Check the path and the file.") from error


def _model(variable: Variable, parents: list[Model[str]], rows: Rows) -> Model[str]:
    """A choice by the row that the parents select, named by its state."""
    weights: Model[tuple[float, ...]] | NDArray[np.float64] = variable.table
    if parents:
        weights = Apply(*parents, rows, name=f"the row of {variable.name}")
    choice = Select(weights, name=f"the choice of {variable.name}")
    states = States(variable.states)
    return Apply(choice, states, inverter=states.indices, name=variable.name)
