"""NUTS, with jumps to fresh draws of a mixture that was fitted to the posterior."""

import numba
import numpy as np

from ppl.inference.continuous.chain import Chain, Draws
from ppl.inference.nuts import NutsSampler
from ppl.inference.sampler import PlanStep
from ppl.kernels.continuous import hamiltonian, jumps
from ppl.kernels.continuous.hamiltonian import STATS, Rule
from ppl.kernels.continuous.jumps import Bumps, Rhythm
from ppl.kernels.continuous.parts import address

WARMING, RARELY = 8, 40  # draws for each trajectory with one mode: in the warm-up, and after it


class JumpSampler(NutsSampler):
    """Each draw is some jumps, and then a trajectory. With only one mode, few draws have one."""

    def __init__(self, plain: NutsSampler, bumps: Bumps, modes: int, count: int) -> None:
        vars(self).update(vars(plain))
        self.bumps, self.modes, self.count = bumps, modes, count
        why = "they need no gradient"
        why = f"the posterior has {modes} modes" if modes > 1 else why
        self.plan = (*plain.plan, PlanStep("jumps", "compiled", "to a fitted mixture", why))

    def is_plain(self, chain: Chain) -> bool:
        """With one mode, trouble shows that the fit was not good enough, and NUTS takes over."""
        return self.modes == 1 and (chain.retunes > 0 or chain.trail is not None)

    def settle(self, chain: Chain, tuned: bool) -> None:
        """The bumps cover only one order of any labels, so the chain takes that."""
        super().settle(chain, tuned)
        if self.labels:
            chain.position[:] = self.labels.aligned(chain.position[None])[0]

    def run(self, chain: Chain, n: int, rule: Rule | None = None) -> Draws:
        if rule is not None or self.is_plain(chain):
            return super().run(chain, n, rule)
        draws, (parts, size) = self.room(chain, n, len(STATS)), self.bumps.centres.shape
        target, interlude, metric, orbit, rule = self.tools(chain)
        rest = orbit, rule._replace(leaps=False), chain.tuning, chain.position, *draws
        where = address(hamiltonian.run, *map(numba.typeof, (target, interlude, metric, *rest)))
        period = 1 if self.modes > 1 else WARMING if chain.done < chain.warmup else RARELY
        room = np.empty((2, size)), np.empty((2, parts)), np.empty((len(STATS), 1))
        count = self.count if chain.trail is None else 0
        rhythm = Rhythm(where, period, count, chain.done, *room)
        jumps.run(self.bumps, rhythm, target, interlude, *rest)
        return draws

    def fit(self, chain: Chain, draws: Draws) -> None:
        if self.is_plain(chain) and len(draws.gradients) == len(draws.positions):
            super().fit(chain, draws)
