"""Bayesian networks from files."""

import gzip
import itertools
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ppl.errors import BadType, BadValue, Unsupported
from ppl.model.chain import CPD, Dist
from ppl.model.core import Model

if TYPE_CHECKING:
    from ppl.bif import Variable


class Network(Mapping[str, Model[str]]):
    """The models of a Bayesian network by name, parents first: `net["rain"]` or `net.rain`."""

    def __init__(self, models: Mapping[str, Model[str]]) -> None:
        self._models = dict(models)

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
        models[variable.name] = _model(variable, models, states)
    return Network(models)


def _contents(path: str | os.PathLike[str]) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise BadType(f"read_network takes the path of a BIF file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    try:
        return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise BadValue(f"{path} cannot be read ({error}). Check the path and the file.") from error


def _model(
    variable: "Variable", models: Mapping[str, Model[str]], states: Mapping[str, tuple[str, ...]]
) -> Model[str]:
    rows = variable.table.reshape(-1, len(variable.states)).tolist()
    if not variable.parents:
        return Dist(*zip(rows[0], variable.states, strict=True), name=variable.name)
    keys = itertools.product(*(states[p] for p in variable.parents))
    table = {
        k if len(k) > 1 else k[0]: Dist(*zip(row, variable.states, strict=True))
        for k, row in zip(keys, rows, strict=True)
    }
    return CPD(*(models[p] for p in variable.parents), table, name=variable.name)
