"""Programs written straight onto a tape, and a check of draws against exact expectations."""

import numpy as np

from ppl.compiler.program import IntegerInputs, Program
from ppl.compiler.tape import Builder
from ppl.inference.diagnostics import ess_of_mean


def program_of(density, dimension=0, bounds=(), ordered=True):
    """A program whose draws are the position followed by the integers. `density` takes both."""
    builder = Builder()
    q = builder.position((dimension,)) if dimension else None
    k = builder.integers((len(bounds),)) if len(bounds) else None
    terms = density(*[x for x in (q, k) if x is not None])
    low, high = np.array(bounds, float).reshape(-1, 2).T
    integers = IntegerInputs(low, high, np.clip(0, low, high), np.full(len(low), ordered))
    tape = builder.finish(terms if isinstance(terms, list) else [terms], [])
    return Program({}, read, tape=tape, dimension=dimension, integers=integers)


def read(positions, integers):
    return (positions if integers is None else np.hstack([positions, integers]),)


def normal_program(mean, covariance):
    precision = np.linalg.inv(covariance)
    return program_of(lambda q: -0.5 * (q - mean) * (precision @ (q - mean)), len(mean))


def warm_chains(sampler, seed=1, chains=4):
    rngs = np.random.default_rng(seed).spawn(chains)
    states = [sampler.init(rng, sampler.warmup) for rng in rngs]
    for state in states:
        sampler.advance(state, sampler.warmup)
    return states


def run(sampler, draws, seed=1):
    """Draws shaped (cell, chain, draw), and each statistic shaped (chain, draw)."""
    batches = [sampler.advance(state, draws) for state in warm_chains(sampler, seed)]
    stats = {name: np.array([b.stats[name] for b in batches]) for name in batches[0].stats}
    return np.array([batch.blocks[0] for batch in batches]).transpose(2, 0, 1), stats


def assert_mean(values, expected, least_ess=300):
    """The mean over (chain, draw) is within 4.5 Monte Carlo errors, and that error is small."""
    values = np.array(values, float, order="C").reshape(-1, *np.shape(values)[-2:])
    ess = ess_of_mean(values)
    error = values.std(axis=(1, 2)) / np.sqrt(ess)
    assert ess.min() > least_ess
    np.testing.assert_array_less(np.abs(values.mean(axis=(1, 2)) - expected), 4.5 * error)
