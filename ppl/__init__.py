"""Object-oriented probabilistic programming."""

from contextlib import nullcontext as Universe
