import gzip
import json
import pickle
from functools import cache

import numpy as np
import pytest
from opt_einsum import contract

import ppl
from ppl.bif import Reader

ANSWERED = ["asia", "earthquake", "child", "alarm"]
NAMES = [*ANSWERED, "sachs", "insurance", "hepar2", "win95pts"]

LAWN = """network lawn { property made "by hand; twice"; }
variable rain { type discrete [ 2 ] { no, <5mm }; }
variable rosée { type discrete [ 3 ] { dry, damp, wet/soaked }; property position = (1, 2); }
// The prior.
probability ( rain ) { table 0.75, 0.25; }
probability ( rosée | rain ) {
  (<5mm) 0.1, 0.2, 0.7;
  (no) 0.6, 0.3, 0.1;
}
"""
ROWS = "(<5mm) 0.1, 0.2, 0.7;\n  (no) 0.6, 0.3, 0.1;"


@cache
def contracted_queries(path):
    """Queries with no evidence and with four leaves observed, answered by tensor contraction."""
    variables = Reader(path.read_text(), path.name).ordered()
    parents = {parent for v in variables for parent in v.parents}
    leaves = [v for v in variables if v.name not in parents][-4:]
    axis = {v.name: i for i, v in enumerate(variables)}
    found = []
    for seen in ([], leaves):
        terms = [t for v in variables for t in (v.table, [axis[n] for n in (*v.parents, v.name)])]
        terms += [t for v in seen for t in (np.eye(len(v.states))[1], [axis[v.name]])]
        sums = {v.name: contract(*terms, [axis[v.name]], optimize="greedy") for v in variables}
        total = sums[variables[0].name].sum()
        rows = {v.name: dict(zip(v.states, sums[v.name] / total, strict=True)) for v in variables}
        query = {"evidence": {v.name: v.states[1] for v in seen}, "marginals": rows}
        found.append(query | {"log_probability_of_evidence": np.log(total)})
    return found


def queries(reference, name):
    """Each reference query, with a network that has its evidence."""
    folder = reference / "networks"
    net = ppl.read_network(folder / f"{name}.bif")
    if name in ANSWERED:
        listed = json.loads((folder / f"{name}.queries.json").read_text())["queries"]
    else:
        listed = contracted_queries(folder / f"{name}.bif")
    for query in listed:
        handles = [net[key].condition(state) for key, state in query["evidence"].items()]
        yield net, query
        for handle in handles:
            handle.remove()


def marginals(query):
    return [(key, *item) for key, row in query["marginals"].items() for item in row.items()]


@pytest.mark.parametrize("name", NAMES)
def test_exact_matches_the_reference(reference, name):
    for net, query in queries(reference, name):
        post = ppl.exact(net)
        assert post.log_evidence == pytest.approx(query["log_probability_of_evidence"], abs=1e-9)
        for key, state, expected in marginals(query):
            assert post.prob(net[key], state) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
@pytest.mark.parametrize("name", NAMES)
def test_sample_matches_the_reference(reference, name, method):
    for net, query in queries(reference, name):
        post = ppl.sample(net, method=method, seed=1)
        assert post.converged
        assert post.independent == (method == "auto")
        for key, state, expected in marginals(query):
            error = np.sqrt((expected * (1 - expected) + 1e-3) / 1000)  # converged: ESS >= 1,000
            assert abs(post.prob(net[key], state) - expected) < 4 * error


def write(tmp_path, data, name="lawn.bif"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tmp_path / name


def assert_is_the_lawn(net):
    assert list(net) == ["rain", "rosée"]
    net["rosée"].condition("wet/soaked")
    assert ppl.exact(net).prob(net.rain, "<5mm") == pytest.approx(0.7)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    data = LAWN.replace("\n", "\r\n").encode(encoding)
    assert_is_the_lawn(ppl.read_network(write(tmp_path, data)))


def test_a_gzipped_file(tmp_path):
    path = write(tmp_path, gzip.compress(LAWN.encode()), "lawn.bif.gz")
    assert_is_the_lawn(ppl.read_network(str(path)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ROWS, "table 0.6 0.1 0.3 0.2 0.1 0.7;"),
        (ROWS, "default .6, 3e-1, .1; /* one\nmore */ (<5mm) 0.1, 0.2, 0.7;"),
        ("( rosée | rain )", '("rosée" "rain")'),
        ("0.75, 0.25", "0.7425, 0.2475"),
    ],
)
def test_other_ways_to_write_the_same_network(tmp_path, old, new):
    assert_is_the_lawn(ppl.read_network(write(tmp_path, LAWN.replace(old, new))))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25;", "0.25", r"line 5, column 41: expected .*';'.* found '}'"),
        ("0.25;", "a;", "line 5, column 36: expected a number"),
        ("0.1;\n}", "0.1;", "line 8.* the end of the file"),
        ("0.25;", "0.5;", r"line 5.* of rain must sum to 1.*\[0.75, 0.5\]"),
        ("0.75, 0.25", "1.25, -0.25", "line 5.* none negative"),
        ("0.2, 0.7", "0.9", "line 7.* rosée needs 3 numbers here, not 2"),
        ("(no)", "(none)", "line 8, column 4: rain has no state none"),
        ("(no)", "(no, no)", "line 8.* one state for each"),
        ("(no)", "(<5mm)", "line 8.* given before"),
        ("(no) 0.6, 0.3, 0.1;", "", r"line 6.* no row for \(no\)"),
        ("| rain", "| snow", "line 6.* snow is not declared"),
        ("| rain", "| rain, rain", "line 6.* occurs twice"),
        ("[ 2 ]", "[ 3 ]", "line 2.* rain has 3 states but lists"),
        ("dry, damp", "dry, dry", "line 3.* lists a state twice"),
        ("variable rosée", "variable rain", "line 3.* declared twice"),
        ("probability ( rain ) { table 0.75, 0.25; }", "", "line 2.* rain has no probabilities"),
        ("( rain ) { table", "( rain | rosée ) { default", "is a cycle"),
        ("// The prior.", "probability ( rain ) { table 1, 0; }", "line 5.* two `probability`"),
        (LAWN, "", "declares no variable"),
    ],
)
def test_a_malformed_file_gets_an_error_that_names_the_place(tmp_path, old, new, message):
    with pytest.raises(ppl.BadValue, match=rf"lawn\.bif.*{message}"):
        ppl.read_network(write(tmp_path, LAWN.replace(old, new)))


def test_what_is_no_file_of_text(tmp_path):
    with pytest.raises(ppl.BadValue, match=r"absent\.bif cannot be read"):
        ppl.read_network(tmp_path / "absent.bif")
    with pytest.raises(ppl.BadValue, match=r"lawn\.bif"):
        ppl.read_network(write(tmp_path, bytes(range(256)) * 4))
    with pytest.raises(ppl.BadType, match="path"):
        ppl.read_network(3)


def test_a_network_pickles_and_names_what_it_lacks(tmp_path):
    net = ppl.read_network(write(tmp_path, LAWN))
    assert "rain" in dir(net)
    with pytest.raises(AttributeError, match="no variable 'snow'"):
        _ = net.snow
    assert_is_the_lawn(pickle.loads(pickle.dumps(net)))


@pytest.mark.parametrize("method", ["mh", "gibbs"])
def test_interventions_and_other_methods(tmp_path, method):
    net = ppl.read_network(write(tmp_path, LAWN))
    net.rain.intervene("<5mm")
    post = ppl.sample(net, method=method, seed=1)
    assert post.prob("rosée", "wet/soaked") == pytest.approx(0.7, abs=4 * np.sqrt(0.21 / 1000))
