"""The notebook cells of the browser tests and of the workbench's benchmark."""

IMPORTS = """\
import numpy as np

import ppl
from ppl import CPD, Flip, If
from ppl_widgets import Workbench"""

SPRINKLER = """\
rain = Flip(0.3, name="rain")
sprinkler = If(rain, Flip(0.1), Flip(0.4), name="sprinkler")
wet = CPD(rain, sprinkler, {(True, True): Flip(0.99), (True, False): Flip(0.7),
                            (False, True): Flip(0.9), (False, False): Flip(0.01)}, name="wet")"""

SMOKERS = """\
class Person:
    def __init__(self):
        self.smokes = Flip(0.5)

def agree(pair):
    return strength.value if pair[0] == pair[1] else 1.0

strength = ppl.Knob(1, 1, 50, name="strength")
people = [Person() for _ in range({size})]
for a, b in zip(people, people[1:] + people[:1]):
    ppl.Pair(a.smokes, b.smokes).constrain(agree)"""

FIRMS = """\
class Firm:
    def __init__(self):
        self.efficient = Flip(0.3)
        self.bid = If(self.efficient, ppl.Uniform(5, 15), ppl.Uniform(10, 20))

firms = [Firm() for _ in range(20)]
winner = ppl.Dist(*[(1.0, firm) for firm in firms])
winning_bid = ppl.Chain(winner, lambda firm: firm.bid)
winner_efficient = ppl.Chain(winner, lambda firm: firm.efficient)
winning_bid.constrain(lambda bid: 20 - bid)"""

REGRESSION = """\
rng = np.random.default_rng(0)
x = rng.uniform(2, 6, 30)
data = 1 + 0.8 * x + rng.normal(0, 0.5, 30)

prior_sd = ppl.Knob(5, 0.02, 5, name="slope's prior sd")
intercept, slope = ppl.Normal(0, 5), ppl.Normal(0, prior_sd)
noise = ppl.HalfNormal(1)
ppl.Normal(intercept + slope * x, noise, name="y").condition(data)"""

ALARM = "alarm = ppl.read_network({path!r})"
