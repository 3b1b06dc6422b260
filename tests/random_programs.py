"""Random small finite programs, and their answers by brute force.

    case = random_case(seed)     # plain data; its evidence has positive probability
    models = case.build()        # {name: Model}, with evidence attached in the current universe
    answer = case.answer()       # .marginals {name: {value: p}}, .joint, .log_evidence

`answer(names)` is for a query of some of the models only, since evidence inside a Chain counts
only under a query or other evidence. The enumerator uses nothing from `ppl`.
"""

import itertools
import math
import random
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import ppl

BOOL, INT = (False, True), (0, 1, 2)
PAIR = tuple(itertools.product(BOOL, INT))


@dataclass(eq=False)
class Term:
    """One model. `domain` holds every value that it could take, and perhaps more."""

    op: str
    domain: tuple
    args: tuple = ()
    data: object = None


class Seen(NamedTuple):
    """Evidence: `how` is "equals", "one_of", "predicate", "constrain" or "log_constrain"."""

    term: Term
    how: str
    weights: dict


class Branch(NamedTuple):
    """The body of a Chain's function for one value of its arguments."""

    terms: list
    evidence: list
    result: Term


class Answer(NamedTuple):
    marginals: dict
    joint: dict
    log_evidence: float


@dataclass
class Case:
    terms: dict
    evidence: list
    forced: dict = field(default_factory=dict)

    def build(self):
        made = {}
        _build_all(self.terms.values(), self.evidence, made)
        for term, value in self.forced.items():
            made[term].intervene(value)
        return {name: made[term] for name, term in self.terms.items()}

    def answer(self, names=None):
        names = list(names or self.terms)
        asked = [self.terms[name] for name in names]
        joint = defaultdict(float)
        for world, weight in _worlds(asked, self.evidence, dict(self.forced)):
            joint[tuple(world[term] for term in asked)] += weight
        total = sum(joint.values())
        marginals = {name: defaultdict(float) for name in names}
        for values, weight in joint.items():
            for name, value in zip(names, values, strict=True):
                marginals[name][value] += weight / total
        joint = {values: weight / total for values, weight in joint.items()}
        marginals = {name: dict(table) for name, table in marginals.items()}
        return Answer(marginals, joint, math.log(total) if total else -math.inf)


def random_case(seed, size=6, depth=2, possible=True):
    """A program of about `size` models, with Chains nested up to `depth` deep."""
    rng = random.Random(seed)
    while True:
        terms = []
        for _ in range(size):
            terms.append(_term(rng, terms, depth, rng.choice([BOOL, BOOL, INT, INT, PAIR])))
        evidence = _evidence(rng, terms, rng.randint(1, 3))
        forced = {}
        if rng.random() < 0.2:
            term = rng.choice(terms)
            forced[term] = rng.choice(term.domain)
        case = Case({f"m{i}": term for i, term in enumerate(terms)}, evidence, forced)
        if not possible or case.answer().joint:
            return case


# The generator


def _chances(rng, n):
    weights = [rng.choice([0, 1, 1, 2, 3, 5]) for _ in range(n)]
    weights[rng.randrange(n)] += 1
    return [w / sum(weights) for w in weights]


def _table(rng, args, domain):
    return {key: rng.choice(domain) for key in itertools.product(*(a.domain for a in args))}


def _leaf(rng, domain):
    if domain is PAIR:
        return Term("pair", PAIR, (_leaf(rng, BOOL), _leaf(rng, INT)))
    if domain is BOOL:
        return Term("flip", BOOL, data=rng.choice([0.1, 0.3, 0.5, 0.5, 0.8]))
    if rng.random() < 0.3:
        return Term("uniform", INT, data=rng.choice([(0, 2), (0, 1), (1, 2)]))
    return Term("select", INT, data=_chances(rng, 3))


def _old(rng, known, domain):
    """A model that exists already, or else a new primitive."""
    fitting = [term for term in known if term.domain is domain]
    return rng.choice(fitting) if fitting and rng.random() < 0.8 else _leaf(rng, domain)


def _result(rng, known, domain):
    dart = rng.random()
    if dart < 0.2:
        return Term("constant", domain, data=rng.choice(domain))
    return _old(rng, known, domain) if dart < 0.55 else _leaf(rng, domain)


def _term(rng, known, depth, domain):
    ops = ["leaf", "apply", "if", "dist", "cpd", "chain", "chain"][: 7 if depth else 5]
    ops += {BOOL: ["eq", "and", "not", "first", "flip_of"], INT: ["second", "count", "below"]}.get(
        domain, ["pair"] * 8
    )
    op = rng.choice(ops) if known else "leaf"

    def old(*domains):
        return tuple(_old(rng, known, d) for d in domains)

    def results(n):
        return [_result(rng, known, domain) for _ in range(n)]

    parents = rng.choice([(BOOL,), (BOOL,), (INT,), (BOOL, BOOL)])
    keys = list(itertools.product(*parents))
    match op:
        case "leaf":
            return _leaf(rng, domain)
        case "apply":
            args = old(*parents)
            return Term(op, domain, args, (_table(rng, args, domain), rng.random() < 0.5))
        case "if":
            return Term(op, domain, old(BOOL), results(2))
        case "dist":
            return Term(op, domain, (), (_chances(rng, 2), results(2)))
        case "cpd":
            return Term(op, domain, old(*parents), dict(zip(keys, results(len(keys)), strict=True)))
        case "chain":
            branches = {key: _branch(rng, known, depth - 1, domain) for key in keys}
            return Term(op, domain, old(*parents), branches)
        case "eq":
            return Term(op, BOOL, old(*[rng.choice([BOOL, INT])] * 2))
        case "flip_of":
            args = old(rng.choice([BOOL, INT]))
            return Term(op, BOOL, args, _table(rng, args, (0.0, 0.2, 0.5, 0.9, 1.0)))
    inputs = {"and": (BOOL, BOOL), "count": (BOOL, BOOL), "not": (BOOL,), "below": (INT,)}
    return Term(op, domain, old(*inputs.get(op, (BOOL, INT) if op == "pair" else (PAIR,))))


def _branch(rng, known, depth, domain):
    terms = []
    if rng.random() < 0.4:
        terms.append(_term(rng, known, depth, rng.choice([BOOL, INT])))
    inner = known + terms
    result = _term(rng, inner, depth, domain) if terms else _result(rng, known, domain)
    evidence = _evidence(rng, [*inner, result], 1) if rng.random() < 0.3 else []
    return Branch(terms, evidence, result)


def _evidence(rng, terms, count):
    terms = [term for term in dict.fromkeys(terms) if term.op != "constant"]
    evidence = []
    for term in rng.sample(terms, min(count, len(terms))):
        how = rng.choice(["equals", "equals", "one_of", "predicate", "constrain", "log_constrain"])
        if how.endswith("constrain"):
            levels = [0.5, 1.0, 2.0, 3.0] + [0.0] * (how == "constrain")
            weights = {value: rng.choice(levels) for value in term.domain}
        else:
            kept = rng.sample(term.domain, 1 if how == "equals" else (len(term.domain) + 1) // 2)
            weights = {value: float(value in kept) for value in term.domain}
        evidence.append(Seen(term, how, weights))
    return evidence


# The same programs in ppl


def _build_all(terms, evidence, made):
    for term in terms:
        _build(term, made)
    for seen in evidence:
        _attach(_build(seen.term, made), seen.how, seen.weights)


def _attach(model, how, weights):
    kept = [value for value, weight in weights.items() if weight]
    match how:
        case "equals":
            model.condition(kept[0])
        case "one_of":
            model.condition(ppl.OneOf(kept))
        case "predicate":
            model.condition(lambda value: value in kept)
        case "constrain":
            model.constrain(lambda value: weights[value])
        case "log_constrain":
            model.log_constrain(lambda value: math.log(weights[value]))


def _build(term, made):
    if term not in made:
        made[term] = _make(term, [_build(arg, made) for arg in term.args], made)
    return made[term]


def _inverter(table, position):
    def invert(condition):
        return ppl.OneOf([key[position] for key, value in table.items() if condition(value)])

    return invert


def _make(term, args, made):
    data = term.data
    match term.op:
        case "apply":
            table, inverted = data
            inverters = [_inverter(table, i) for i in range(len(args))] if inverted else None
            return ppl.Apply(*args, lambda *key: table[key], inverter=inverters)
        case "if":
            return ppl.If(*args, *(_build(result, made) for result in data))
        case "dist":
            return ppl.Dist(*((w, _build(r, made)) for w, r in zip(*data, strict=True)))
        case "cpd":
            rows = {k if len(k) > 1 else k[0]: _build(r, made) for k, r in data.items()}
            return ppl.CPD(*args, rows)
        case "chain":

            def expand(*key):
                branch, inner = data[key], dict(made)
                _build_all(branch.terms, branch.evidence, inner)
                return _build(branch.result, inner)

            return ppl.Chain(*args, expand)
    return {
        "constant": lambda: ppl.Constant(data),
        "flip": lambda: ppl.Flip(data),
        "select": lambda: ppl.Select(data),
        "uniform": lambda: ppl.DiscreteUniform(*data),
        "flip_of": lambda a: ppl.Flip(ppl.Apply(a, lambda value: data[value,])),
        "below": lambda a: ppl.DiscreteUniform(0, a),
        "pair": ppl.Pair,
        "first": ppl.First,
        "second": ppl.Second,
        "eq": ppl.Eq,
        "and": lambda a, b: a & b,
        "not": lambda a: ~a,
        "count": lambda a, b: ppl.Apply(ppl.ListModel([a, b]), sum),
    }[term.op](*args)


# The enumerator. A world maps each term that has been needed so far to its value.


def _worlds(terms, evidence, world):
    """Each way to give `terms` values and weigh `evidence`, with its weight."""
    found = [(world, 1.0)]
    for term in [*terms, *(seen.term for seen in evidence)]:
        found = [(after, w * v) for before, w in found for after, v in _settle(term, before)]
    weighed = [(d, w * math.prod(s.weights[d[s.term]] for s in evidence)) for d, w in found]
    return [(world, weight) for world, weight in weighed if weight > 0]


def _settle(term, world):
    if term in world:
        yield world, 1.0
        return
    for ready, weight in _worlds(term.args, [], world):
        key = tuple(ready[arg] for arg in term.args)
        if term.op not in ("if", "dist", "cpd", "chain"):
            for value, chance in _outcomes(term, key):
                yield {**ready, term: value}, weight * chance
            continue
        for chance, result, evidence in _choices(term, key):
            for after, more in _worlds([result], evidence, ready):
                yield {**after, term: after[result]}, weight * chance * more


def _choices(term, key):
    match term.op:
        case "if":
            return [(1.0, term.data[0 if key[0] else 1], [])]
        case "dist":
            return [(chance, result, []) for chance, result in zip(*term.data, strict=True)]
        case "cpd":
            return [(1.0, term.data[key], [])]
    return [(1.0, term.data[key].result, term.data[key].evidence)]


def _outcomes(term, key):
    match term.op:
        case "flip" | "flip_of":
            p = term.data[key] if key else term.data
            return [(True, p), (False, 1 - p)]
        case "select":
            return list(enumerate(term.data))
        case "uniform" | "below":
            low, high = (0, *key) if key else term.data
            return [(value, 1 / (high - low + 1)) for value in range(low, high + 1)]
    compute = {
        "constant": lambda: term.data,
        "apply": lambda *values: term.data[0][values],
        "pair": lambda a, b: (a, b),
        "first": lambda pair: pair[0],
        "second": lambda pair: pair[1],
        "eq": lambda a, b: a == b,
        "and": lambda a, b: a and b,
        "not": lambda a: not a,
        "count": lambda a, b: a + b,
    }
    return [(compute[term.op](*key), 1.0)]
