"""Ways to look at a program with a tape, without sampling it."""

import math

import numpy as np

from ppl.compiler.lower import lower
from ppl.inference.mixed import read_summed
from ppl.kernels.stream import new_stream
from ppl.kernels.tape import gradient, workspace
from ppl.structure.problem import Problem


def lowered(*models, **options):
    return lower(Problem.of(list(models), evidence="all"), **options)


def density(program, position, integers=()):
    """The log density and its gradient."""
    work, slope = workspace(program.tape), np.empty(program.dimension)
    work[: len(integers)] = integers
    return gradient(program.tape, work, np.array(position, float), slope), slope


def values(program, model, positions, integers=None):
    """A model's value at each position."""
    positions = np.array(positions, float, ndmin=2)
    if program.summed:
        blocks = read_summed(program, new_stream(np.random.default_rng(0)), positions, integers)
    else:
        blocks = program.read(positions, integers)
    column = program.columns[model]
    cells = blocks[column.block][:, column.start : column.start + math.prod(column.shape)]
    cells = cells.reshape(len(cells), *column.shape)
    return np.array(column.domain)[cells] if column.domain else cells


def integrate(program, *models, points=121, reach=9.0):
    """The evidence and the posterior means, by the trapezoid rule over one or two positions."""
    axis = np.linspace(-reach, reach, points)
    grid = np.stack(np.meshgrid(*[axis] * program.dimension), -1).reshape(-1, program.dimension)
    weights = np.exp([density(program, q)[0] for q in grid]) * (axis[1] - axis[0]) ** grid.shape[1]
    grid, weights = grid[weights > 0], weights[weights > 0]
    means = [weights @ values(program, model, grid) / weights.sum() for model in models]
    return weights.sum(), *means


def slopes(f, q, step=1e-6):
    """The derivatives of `f` along each axis, by central differences."""
    return np.array([(f(q + d) - f(q - d)) / (2 * step) for d in step * np.eye(len(q))])
