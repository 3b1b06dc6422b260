"""The bridge to ArviZ and netCDF."""

import os
import re
import secrets
import shutil
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ppl.inference.labels import value_labels
from ppl.inference.likelihood import as_row, pointwise
from ppl.inference.outcomes import Outcomes
from ppl.inference.trace import as_numbers, categories
from ppl.model.conditions import Equals
from ppl.model.evidence import Fact

if TYPE_CHECKING:
    from ppl.inference.posterior import Posterior

SAMPLE_DIMS = ("chain", "draw")
UNNAMED = "observed"

type Categories = dict[str, list[Any]]  # by name, so that an index means the same in every group


def to_tree(
    post: Posterior, log_likelihood: bool = False, posterior_predictive: bool = False
) -> xr.DataTree:
    """ArviZ's groups. Weighted draws are resampled, and every variable holds numbers."""
    trace, observed = post.trace, _observed(post)
    draws = ((name, post.draws(model)) for name, model in post.problem.names.items())
    stats = {n: post.by_chain(post.resampled(trace.stat(n).ravel())) for n in trace.stat_names}
    known: Categories = {}
    groups = {
        "posterior": _dataset(post, draws, known),
        "sample_stats": xr.Dataset({name: (SAMPLE_DIMS, stat) for name, stat in stats.items()}),
    }
    if observed and posterior_predictive:
        fresh = ((n, _join([post.predict(f.model) for f in fs], 2)) for n, fs in observed.items())
        groups["posterior_predictive"] = _dataset(post, fresh, known)
    if observed:
        data = ((name, _join([_data(f) for f in facts], 0)) for name, facts in observed.items())
        groups["observed_data"] = _dataset(post, data, known, leading=())
    if observed and log_likelihood:
        groups["log_likelihood"] = _dataset(post, _likelihoods(post, observed), {})
    groups["posterior"].attrs = _provenance(post)
    return as_tree(groups)


def as_tree(groups: dict[str, xr.Dataset]) -> xr.DataTree:
    """The groups, with each dimension numbered from 0, as ArviZ expects."""
    numbered = {
        name: group.assign_coords({d: np.arange(n) for d, n in group.sizes.items()})
        for name, group in groups.items()
    }
    return xr.DataTree.from_dict(numbered)


def save(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write beside the target and then rename, so that a failure leaves an earlier file whole."""
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    # In memory first: HDF5 does not recover from a write that fails, as on a full disk.
    content = tree.to_netcdf(engine="h5netcdf")
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        scratch.unlink(missing_ok=True)


def _observed(post: Posterior) -> dict[str, list[Fact]]:
    """Observations by variable. Those that share a name, or have none, share a variable."""
    variables: dict[str, list[Fact]] = {}
    for fact in post.problem.evidence:
        if isinstance(fact.payload, Equals):
            name = post.names_of.get(fact.model) or fact.model.name or UNNAMED
            variables.setdefault(name, []).append(fact)
    return variables


def _data(fact: Fact) -> NDArray[Any]:
    seen = fact.payload
    if seen.missing is None:
        return as_row(seen.value)[0, ...]
    gap: Any = None if seen.value.dtype == object else np.nan
    return np.asarray(np.where(seen.missing, gap, seen.value))


def _likelihoods(
    post: Posterior, observed: dict[str, list[Fact]]
) -> Iterable[tuple[str, NDArray[Any]]]:
    """LOO wants a single variable, so several single observations share one."""
    facts = [fact for group in observed.values() for fact in group]
    terms = {fact: pointwise(post.predictor, fact) for fact in facts}
    singles = {n for n, group in observed.items() if all(terms[f].ndim == 1 for f in group)}
    variables: dict[str, list[NDArray[Any]]] = {}
    for name, group in observed.items():
        shared = len(singles) > 1 and name in singles
        found = [post.by_chain(post.resampled(terms[fact])) for fact in group]
        variables.setdefault(UNNAMED if shared else name, []).extend(found)
    return ((name, _join(arrays, 2)) for name, arrays in variables.items())


def _join(arrays: list[NDArray[Any]], leading: int) -> NDArray[Any]:
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate([a.reshape(*a.shape[:leading], -1) for a in arrays], axis=-1)


def _dataset(
    post: Posterior,
    arrays: Iterable[tuple[str, NDArray[Any]]],
    known: Categories,
    leading: tuple[str, ...] = SAMPLE_DIMS,
) -> xr.Dataset:
    variables: dict[str, Any] = {}
    taken = set(SAMPLE_DIMS)
    for name, values in arrays:
        numbers, attributes = _encode(post, values, known.setdefault(name, []))
        legal = re.sub(r"[/\x00-\x1f]|^\.*$", "_", name)
        while taken & {legal, f"{legal}_dim_0"}:
            legal += "_"
        if legal != name:
            attributes["long_name"] = name
        dims = [f"{legal}_dim_{i}" for i in range(numbers.ndim - len(leading))]
        taken.update([legal, *dims])
        variables[legal] = ((*leading, *dims), numbers, attributes)
    return xr.Dataset(variables)


def _encode(
    post: Posterior, values: NDArray[Any], distinct: list[Any]
) -> tuple[NDArray[Any], dict[str, Any]]:
    """Booleans become 0 and 1, and other values indices into the attribute `categories`.

    `distinct` holds the categories that the variable has so far, and gains the new ones.
    """
    numbers = None if distinct else as_numbers(values)
    if numbers is not None:
        return numbers.astype(np.int64) if numbers.dtype == bool else numbers, {}
    distinct[:] = categories([*distinct, *Outcomes(values.ravel()).merged().items()])[0]
    codes = categories([*distinct, *values.ravel().tolist()])[1][len(distinct) :]
    labels = [label.replace("\0", "␀") for label in value_labels(post.names_of, distinct)]
    return codes.reshape(values.shape), {"categories": labels}


def _provenance(post: Posterior) -> dict[str, Any]:
    facts = {
        "inference_library": "ppl-workbench",
        "inference_library_version": version("ppl-workbench"),
        "verdict": post.verdict.text,
        "plan": repr(post.plan),
        "log_evidence": post.log_evidence,
        "log_evidence_error": post.log_evidence_error,
    }
    return {name: fact for name, fact in facts.items() if fact is not None}
