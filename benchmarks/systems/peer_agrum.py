"""pyAgrum: exact inference by one engine that is kept. "+shenoy" is its other junction tree."""

import sys

import data
import edits
import pyagrum as gum
from common import Result


def sprinkler():
    bn = gum.fastBN("rain->on->wet<-rain")
    bn.cpt("rain").fillWith([0.7, 0.3])
    for rain, p in enumerate([0.4, 0.1]):
        bn.cpt("on")[{"rain": rain}] = [1 - p, p]
        for on, q in enumerate([[0.01, 0.9], [0.7, 0.99]][rain]):
            bn.cpt("wet")[{"rain": rain, "on": on}] = [1 - q, q]
    return bn


def smokers():
    d, mrf = data.get("smokers"), gum.MarkovRandomField()
    mrf.beginTopologyTransformation()
    for i in range(d["N"]):
        mrf.add(f"s{i}", 2)
    for a, b in zip(d["a"], d["b"], strict=False):
        mrf.addFactor([f"s{a}", f"s{b}"]).fillWith([1.2, 0.8, 0.8, 1.2])
    mrf.endTopologyTransformation()
    return mrf


class Exact:
    def __init__(self, model):
        if model == "smokers":
            self.net, engine = smokers(), gum.ShaferShenoyMRFInference
        else:
            self.net = (
                sprinkler() if model == "sprinkler" else gum.loadBN(str(edits.network(model)))
            )
            shenoy = sys.argv[1].endswith("+shenoy")
            engine = gum.ShaferShenoyInference if shenoy else gum.LazyPropagation
        self.engine, self.nodes, self.seen = engine(self.net), list(self.net.nodes()), set()
        self.engine.setNumberOfThreads(1)

    def observe(self, name, state):
        (self.engine.chgEvidence if name in self.seen else self.engine.addEvidence)(name, state)
        self.seen.add(name)

    def forget(self, name):
        self.engine.eraseEvidence(name)
        self.seen.remove(name)

    def marginals(self):
        try:
            self.engine.makeInference()
            return [self.engine.posterior(node).tolist() for node in self.nodes]
        except gum.GumException:
            return None

    def possible(self):
        try:
            return self.engine.evidenceProbability() > 0
        except gum.GumException:
            return False


if __name__ == "__main__":
    edits.measure(sys.argv[1].partition("+")[0], Exact, Result("agrum", sys.argv[1]).save)
