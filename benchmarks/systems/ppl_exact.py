"""The exact rows in ppl: each edit is followed by `ppl.exact`, and a question about every model."""

import tempfile
from contextlib import suppress

import data
import edits
from ppl_models import Person, agreement

import ppl
from ppl import CPD, Flip, If, Pair


def sprinkler():
    rain = Flip(0.3)
    on = If(rain, Flip(0.1), Flip(0.4))
    rows = {(True, True): 0.99, (True, False): 0.7, (False, True): 0.9, (False, False): 0.01}
    return {"rain": rain, "on": on, "wet": CPD(rain, on, {k: Flip(p) for k, p in rows.items()})}


def smokers():
    d = data.get("smokers")
    people = [Person() for _ in range(d["N"])]
    for a, b in zip(d["a"].tolist(), d["b"].tolist(), strict=True):
        Pair(people[a].smokes, people[b].smokes).constrain(agreement)
    return {f"s{i}": person.smokes for i, person in enumerate(people)}


class Exact:
    def __init__(self, model):
        build = {"sprinkler": sprinkler, "smokers": smokers}.get(model)
        self.net = build() if build else ppl.read_network(edits.network(model))
        self.states = {name: (False, True) if build else m.f.names for name, m in self.net.items()}
        self.models, self.seen = list(self.net.values()), {}

    def observe(self, name, state):
        if name in self.seen:
            self.seen[name].change(self.states[name][state])
        else:
            self.seen[name] = self.net[name].condition(self.states[name][state])

    def forget(self, name):
        self.seen.pop(name).remove()

    def marginals(self):
        net, self.post = self.net, None
        with suppress(ppl.ImpossibleEvidence):
            self.post = ppl.exact(net)
            return [self.post.frequencies(model).values() for model in self.models]

    def possible(self):
        return self.post is not None


def load_reader():
    """Import the parser of networks, on one that no benchmark times."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("variable a { type discrete [ 1 ] { b }; } probability ( a ) { table 1; }")
        file.flush()
        ppl.read_network(file.name)
