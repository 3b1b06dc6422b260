"""pyAgrum: exact inference."""

import sys

import data
import pyagrum as gum
from common import Result, Timer, peak_mb


def sprinkler(d):
    bn = gum.fastBN("rain->on->wet<-rain")
    bn.cpt("rain").fillWith([0.7, 0.3])
    for rain, p in enumerate([0.4, 0.1]):
        bn.cpt("on")[{"rain": rain}] = [1 - p, p]
        for on, q in enumerate([[0.01, 0.9], [0.7, 0.99]][rain]):
            bn.cpt("wet")[{"rain": rain, "on": on}] = [1 - q, q]
    return gum.LazyPropagation(bn), bn


def smokers(d):
    mrf = gum.MarkovRandomField()
    mrf.beginTopologyTransformation()
    for i in range(d["N"]):
        mrf.add(f"s{i}", 2)
    for a, b in zip(d["a"], d["b"], strict=False):
        mrf.addFactor([f"s{a}", f"s{b}"]).fillWith([1.2, 0.8, 0.8, 1.2])
    mrf.endTopologyTransformation()
    return gum.ShaferShenoyMRFInference(mrf), mrf


def evidence(d):
    return (
        d if "wet" in d else {f"s{i}": int(v) for i, v in zip(d["seen"], d["value"], strict=False)}
    )


def targets(d):
    return ["rain"] if "wet" in d else [f"s{i}" for i in d["monitor"]]


def answer(engine, d):
    engine.makeInference()
    return [round(float(engine.posterior(k)[1]), 5) for k in targets(d)]


def exact(model, d, save):
    with Timer() as t:
        engine, _net = globals()[model](d)
        engine.setNumberOfThreads(1)
        engine.setEvidence(evidence(d))
        engine.setTargets(set(targets(d)))
        means = answer(engine, d)
    save(first_wall=t.wall, first_cpu=t.cpu, exact=means, peak_mb=peak_mb())
    edited = evidence(data.get(model, "change"))
    with Timer() as t:
        engine.updateEvidence({k: v for k, v in edited.items() if v != evidence(d)[k]})
        answer(engine, d)
    save(change={"wall": t.wall})


if __name__ == "__main__":
    model = sys.argv[1].partition("+")[0]
    exact(model, data.get(model), Result("agrum", sys.argv[1]).save)
