import itertools
import pickle

import numpy as np
import pytest
from scipy.special import gammaln, softmax

import ppl
from ppl import Beta, Chain, Dirichlet, Flip, If, Select
from ppl.inference.collapsed import sampler_for
from ppl.structure.problem import Problem

DOCUMENT, WORDS = np.array([0, 0, 0, 1, 1, 1]), np.array([0, 0, 1, 2, 2, 1])
ALPHA, BETA = np.array([0.3, 0.9, 0.5]), np.array([[0.2, 0.5, 0.4], [1, 0.3, 0.3], [0.3, 0.3, 2]])


class Collapsed:
    """A method that fails where the sampler declines."""

    def sampler(self, problem):
        sampler = sampler_for(problem, always=True)
        assert sampler is not None
        return sampler


def sample(draws=2000, **report):
    return ppl.sample(**report, method=Collapsed(), draws=draws, seed=1)


def assert_mean(post, model, expected, error=0.0):
    from arviz_stats.base import array_stats

    values = np.moveaxis(np.asarray(post.draws(model), float), (0, 1), (-2, -1))
    ess = array_stats.ess(values, method="mean", chain_axis=-2, draw_axis=-1)
    variance = np.nan_to_num(values.var(axis=(-2, -1)) / ess) + error**2
    assert np.all(abs(values.mean(axis=(-2, -1)) - expected) <= 4.5 * np.sqrt(variance) + 1e-9)


def enumerated():
    """The exact means of theta, phi, theta @ phi and the first token's topic."""
    logs, means = [], []
    for z in itertools.product(range(3), repeat=len(WORDS)):
        a, b = np.tile(ALPHA, (2, 1)), BETA.copy()
        np.add.at(a, (DOCUMENT, z), 1)
        np.add.at(b, (z, WORDS), 1)
        logs.append(sum(gammaln(m).sum() - gammaln(m.sum(axis=1)).sum() for m in (a, b)))
        a, b = (m / m.sum(axis=1, keepdims=True) for m in (a, b))
        means.append((a, b, a @ b, z[0]))
    return [np.average(column, 0, softmax(logs)) for column in zip(*means, strict=True)]


def each_token(word):
    def observe(theta, phi):
        topics = [Select(theta[d]) for d in DOCUMENT.tolist()]
        for topic, w in zip(topics, WORDS.tolist(), strict=True):
            word(phi, topic).condition(w)
        return topics[0]

    return observe


def arrays(theta, phi):
    topics = Select(theta[DOCUMENT])
    Select(phi[topics]).condition(WORDS)
    return topics[0]


def matrix(theta, phi):
    topics = Select(theta[:, None, :], shape=(2, 3))
    Select(phi[topics, :]).condition(WORDS.reshape(2, 3))
    return topics[0, 0]


def by_document(theta, phi):
    for d in range(2):
        Select(phi[Select(theta[d], shape=3)]).condition(WORDS[d == DOCUMENT])


def blended(theta, phi):
    Select((theta @ phi)[DOCUMENT]).condition(WORDS)


def counted(theta, phi):
    ppl.Multinomial(3, theta @ phi).condition([[2, 1, 0], [0, 1, 2]])


SPELLINGS = {
    "indexed": each_token(lambda phi, z: Select(phi[z])),
    "chained": each_token(lambda phi, z: Chain(z, lambda k: Select(phi[k]))),
    "chained rows": each_token(lambda phi, z: Select(Chain(z, lambda k: phi[k]))),
    "applied": each_token(lambda phi, z: Select(ppl.Apply(phi, z, lambda p, k: p[k]))),
    "traced": each_token(lambda phi, z: Chain(phi, z, lambda p, k: Select(p[k]))),
    **{f.__name__: f for f in (arrays, matrix, by_document, blended, counted)},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_tiny_corpus_matches_enumeration(spelling):
    theta, phi = Dirichlet(ALPHA, shape=2), Dirichlet(BETA)
    first = SPELLINGS[spelling](theta, phi)
    report = {"theta": theta, "phi": phi, "mix": theta @ phi}
    report |= {} if first is None else {"first": first}
    post = sample(4000, **report)
    for model, expected in zip(report.values(), enumerated(), strict=False):
        assert_mean(post, model, expected)


def test_parameters_in_lists_match_enumeration():
    theta, phi = [Dirichlet(ALPHA) for _ in range(2)], [Dirichlet(row) for row in BETA]
    each_token(lambda phi, z: Chain(z, lambda k: Select(phi[k])))(theta, phi)
    post, expected = sample(a=theta[1], b=phi[2]), enumerated()
    assert_mean(post, theta[1], expected[0][1])
    assert_mean(post, phi[2], expected[1][2])


def naive_bayes():
    label = Select(Dirichlet([1, 2]), shape=4)
    label.condition([0, 1, None, None])
    phi = Dirichlet([1, 1, 1], shape=2)
    words = Select(phi[label[:, None]], shape=(4, 2))
    words.condition([[0, 0], [2, None], [0, 1], [2, 2]])
    return {"label": label, "phi": phi, "words": words}


def annotators():
    truth, confusion = Select([1, 2], shape=3), Dirichlet([[3, 1], [1, 3]], shape=(2, 2))
    item, judge = np.array([0, 0, 1, 1, 2]), np.array([0, 1, 0, 1, 1])
    Select(confusion[judge, truth[item]]).condition([0, 0, 1, 0, 1])
    return {"truth": truth, "confusion": confusion}


def diagnostic_tests():
    ill, sensitivity, specificity = Flip(Beta(1, 2), shape=3), Beta(4, 1, shape=2), Beta(3, 1)
    Flip(If(ill[:, None], sensitivity, 1 - specificity)).condition([[1, 1], [0, 1], [0, 0]])
    return {"ill": ill, "sensitivity": sensitivity, "specificity": specificity}


def guessers():
    share, skill = ppl.Uniform(0, 1), Beta(3, 1)
    knows = [Flip(share) for _ in range(3)]
    for one, answers in zip(knows, [(1, 1), (1, 0), (0, 0)], strict=True):
        for answer in answers:
            If(one, Flip(skill), Flip(0.25)).condition(bool(answer))
    return {"share": share, "skill": skill, "first": knows[0], "next": Flip(skill)}


def compared():
    weights, rates = Dirichlet([1, 1, 1]), Beta([1, 3], 1)
    for seen in (True, True, False):
        If(Select(weights) == 0, Flip(rates[0]), Flip(0.3)).condition(seen)
        Flip(rates[Flip(rates[0])]).condition(seen)
    return {"weights": weights, "rates": rates}


def authors():
    theta, phi = Dirichlet([0.5, 1], shape=3), Dirichlet([[2, 1], [1, 1]])
    author = Select(np.array([[1, 1, 0], [0, 1, 2]])[[0, 0, 1, 1]])
    Select(phi[Select(theta[author])]).condition([0, 0, 1, 0])
    return {"author": author, "theta": theta, "phi": phi}


def two_causes():
    weights, table = Dirichlet([1, 2]), Beta(np.array([[1, 2], [3, 1]]), 1)
    a, b = Select(weights, shape=3), Select(weights, shape=3)
    Flip(table[a, b]).condition([1, 0, 1])
    Flip(table[a, a]).condition([0, 0, 1])
    return {"weights": weights, "table": table, "a": a}


def overlapping_rows():
    rates, label = Beta(0.3, 0.3, shape=3), Select([1, 1], shape=2)
    Flip(rates[:2][label]).condition([1, 0])
    Flip(rates[1:][label]).condition([1, 1])
    return {"rates": rates, "label": label}


def known_parts():
    weights = Dirichlet([1, 1, 1])
    parts = ppl.Constant(np.array([[8, 2], [1, 1], [1, 9]]))
    Select(parts[Select(weights, shape=4)]).condition([0, 0, 0, 1])
    return {"weights": weights}


@pytest.mark.parametrize(
    "build",
    [
        naive_bayes,
        annotators,
        diagnostic_tests,
        guessers,
        compared,
        authors,
        two_causes,
        overlapping_rows,
        known_parts,
    ],
)
def test_other_kinds_match_importance_sampling(build):
    report = build()
    post, reference = sample(**report), ppl.importance(**report, draws=200_000, seed=2)
    for model in report.values():
        error = np.asarray(reference.std(model)) / np.sqrt(reference.effective_draws)
        assert_mean(post, model, reference.mean(model), error)


def test_with_no_hidden_choice_the_draws_are_independent():
    chances = Dirichlet([1, 2, 3])
    Select(chances).condition([0, 0, 2])
    post = sample(chances=chances)
    assert post.plan[0].method == "conjugate draws"
    assert_mean(post, chances, np.array([3, 2, 4]) / 9)


def test_long_documents_do_not_underflow_and_labels_swap():
    label, phi = Select([1, 1], shape=2), Dirichlet(np.ones(50), shape=2)
    words = np.arange(2000).reshape(2, 1000) % 25 + [[0], [25]]
    Select(phi[label[:, None]], shape=words.shape).condition(words)
    post = sample(200, label=label)
    assert np.all(post.draws(label).sum(axis=-1) == 1)
    assert_mean(post, label, 0.5)


def test_the_quick_kernel_of_classes_makes_the_same_draws_as_the_general_one():
    rng, label = np.random.default_rng(0), Select(Dirichlet([1, 2, 1]), shape=30)
    phi, rates = Dirichlet(np.full(4, 0.5), shape=3), Beta(1, 2, shape=(3, 5))
    Select(phi[label[:, None]], shape=(30, 150)).condition(rng.integers(4, size=(30, 150)))
    Flip(rates[label]).condition(rng.random((30, 5)) < 0.3)
    quick, general = (sampler_for(Problem.of([label])) for _ in range(2))
    urns = quick.urns
    assert len(urns.classes) == 30
    general.urns = urns._replace(classes=urns.others, others=urns.classes)
    draws = [s.advance(s.init(np.random.default_rng(0), 0), 20) for s in (quick, general)]
    np.testing.assert_array_equal(draws[0].blocks[1], draws[1].blocks[1])
    assert len(set(draws[0].stats["lp"].round(6))) > 10


def corpus():
    theta, phi = Dirichlet(ALPHA, shape=2), Dirichlet(BETA)
    return theta, phi, arrays(theta, phi)


def test_draws_depend_neither_on_their_split_nor_on_the_report():
    theta, phi, first = corpus()
    plain = sampler_for(Problem.of([theta]), always=True)
    fuller = pickle.loads(pickle.dumps(sampler_for(Problem.of([theta, phi, first]), always=True)))
    whole = plain.advance(plain.init(np.random.default_rng(0), 5), 300).blocks[1]
    state = fuller.init(np.random.default_rng(0), 5)
    parts = [fuller.advance(state, n).blocks[1][:, :6] for n in (1, 170, 129)]
    np.testing.assert_array_equal(whole, np.concatenate(parts))


def test_an_intervention_holds():
    theta, phi, _ = corpus()
    phi.intervene(np.array([[0.998, 0.001, 0.001], [0.001, 0.998, 0.001], [0.001, 0.001, 0.998]]))
    post, reference = sample(theta=theta), ppl.importance(theta, draws=200_000, seed=2)
    assert_mean(post, theta, reference.mean(theta), 0.3 / np.sqrt(reference.effective_draws))


def hidden_path(theta, phi, first):
    for word in WORDS.tolist():
        first = Select(phi[first])
        Select(phi[first]).condition(word)


def shared_result(theta, phi, first):
    result = Select(phi[0])
    If(first == 0, result, Select(phi[1])).condition(1)
    Select(phi[result]).condition(0)


def reported_result(theta, phi, first):
    result = Select(phi[0])
    If(Flip(0.5), result, Select(phi[1])).condition(1)
    return result


DEPARTURES = {
    "another use": lambda theta, phi, z: ppl.Normal(theta[0, 0], 1).condition(0.3),
    "a constraint": lambda theta, phi, z: z.constrain(lambda k: k + 1),
    "a predicate": lambda theta, phi, z: z.condition(lambda k: k > 0),
    "a column": lambda theta, phi, z: Select(phi[:, 0]).condition(1),
    "a slice": lambda theta, phi, z: Select(phi[0, :2]).condition(1),
    "a power": lambda theta, phi, z: Select(phi[0] ** 2).condition(1),
    "a learned prior": lambda theta, phi, z: Select(Dirichlet(theta[0])).condition(1),
    "an observed parameter": lambda theta, phi, z: phi.condition(np.full((3, 3), 1 / 3)),
    "an index out of range": lambda theta, phi, z: Select(theta[z]).condition(0),
    "a hard tie": lambda theta, phi, z: Select(ppl.Constant(np.eye(3))[z]).condition(0),
    "log odds": lambda theta, phi, z: Flip(logit=Beta(1, 1, shape=3)[z]).condition(True),
    **{f.__name__: f for f in (hidden_path, shared_result, reported_result)},
}


@pytest.mark.parametrize("departure", DEPARTURES)
def test_it_declines_what_is_not_conjugate(departure):
    theta, phi, first = corpus()
    extra = DEPARTURES[departure](theta, phi, first)
    report = [theta, extra] if isinstance(extra, ppl.Model) else [theta]
    assert sampler_for(Problem.of(report), always=True) is None


def test_auto_takes_large_corpora_and_leaves_tiny_ones():
    assert sampler_for(Problem.of([corpus()[0]])) is None
    theta, phi = Dirichlet(np.ones(3), shape=20), Dirichlet(np.ones(40), shape=3)
    Select(phi[Select(theta[np.arange(400) // 20])]).condition(np.arange(400) % 40)
    post = ppl.sample(chance=theta[0] @ phi[:, 0], seed=1)
    assert post.plan[0].method == "collapsed gibbs"
    assert post.converged
