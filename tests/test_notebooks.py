"""Every lesson runs, its checks tell right from wrong, and its prose agrees with its code."""

import json
import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from ppl import cli

FOLDER = Path(__file__).parents[1] / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))
RIGHT, WRONG = "✓ That is right.", "Not yet."

FRESH_START = """\
%reset -f
__import__("ppl").current_universe().clear()"""

# These follow a cell that shows a workbench.
CONVERGES = """\
shown = Out[max(Out)]
assert shown.wait().converged, shown.posterior.verdict
shown.run.close()"""
FAILS = """\
shown = Out[max(Out)]
shown.run.pace(None)
while shown.posterior.trace.draws < 2000:
    __import__("time").sleep(0.01)
assert not shown.posterior.converged
shown.run.close()"""

HELPERS = """\
import ppl

def given(model, *seen, value=True):
    handles = [m.condition(v) for m, v in seen]
    chance = ppl.exact(model).prob(model, value)
    for handle in handles:
        handle.remove()
    return chance

def mean(model, knob=None, at=None):
    if knob is not None:
        knob.value = at
    post = ppl.sample(model, draws=5000, seed=1)
    return post.mean(model), post.std(model) / post.verdict.ess**0.5

def correlation(a, b):
    post = ppl.sample(a, b, seed=1)
    r = (post.mean(a * b) - post.mean(a) * post.mean(b)) / (post.std(a) * post.std(b))
    return r, (1 - r**2) / post.verdict.ess**0.5

def report(*figures):
    print([[float(x) for x in (f if isinstance(f, tuple) else (f, 0))] for f in figures])"""

# Words of a lesson that end in a figure, and code that runs after the lesson to give that figure,
# with its error if it is sampled.
FIGURES = {
    "01": {
        "rises from 30% to 46%": "given(rain, (wet, True))",
        "falls to 11%": "given(rain, (wet, True), (sprinkler, True))",
        "`rate` is 0.36": "mean(rate)",
        "moves to 0.49": "mean(rate, stubbornness, 100)",
    },
    "02": {
        "stays at 2%": "given(home.burglar, (home.radio, True))",
        "rises to 36%": "given(home.burglar, (home.call, True))",
        "falls to 3%": "given(home.burglar, (home.call, True), (home.radio, True))",
    },
    "03": {
        "rises to 50%": "given(sides, (roll, 3), value=4)",
        "with probability 67%": "given(car, value=2)",
    },
    "04": {
        "rises to 75%": "given(bob, (alice, True))",
        "to 62.5%": "given(clara, (alice, True))",
        "but 46%": "mean(winner_efficient)",
    },
    "05": {
        "from 20% to 55%": "given(unit.under_attack, (unit.batteries[0].works, False))",
        "falls from 81%": "given(unit.batteries[1].works)",
        "to 67%": "given(unit.batteries[1].works, (unit.batteries[0].works, False))",
    },
    "06": {
        "it has 39%": "mean(sky.count == 1)",
        "with probability 81%": "mean(first.source == second.source)",
    },
    "07": {"settles at 63%": "given(flu)"},
    "09": {"from 2 to 0.75": "mean(rate)"},
    "10": {"is -0.96": "correlation(intercept, slope)"},
    "12": {"with probability 84%": "given(places[-1], value=6)"},
    "13": {
        "probability 82%": "mean(topic_of[35] == topic_of[32])",
        "probability 33%": "mean(topic_of[35] == topic_of[36])",
        "rises to 73%": "mean(topic_of[35] == topic_of[36], blend, 20)",
    },
    "15": {
        "birds, 333": "len(penguins)",
        "slope is -0.08": "pooled.mean(slope)",
        "sign, to 0.20": "by_species.mean(slope_within)",
        "is left: 0.07": "by_sex.mean(new_slope)",
        "by about 230": "round(table.elpd_diff.abs().diff()['pooled'], -1)",
    },
}

# A likely slip for each exercise, as a change to its solution.
SLIPS = {
    "umbrella": ("If(rain", "If(wet"),
    "screened": ("mine.alarm.condition(True)", ""),
    "admitted": ("clever | sporty", "clever ^ sporty"),
    "best-roll": ("[DiscreteUniform(1, 6) for _ in range(n)]", "[DiscreteUniform(1, 6)] * n"),
    "clumsy-host": (" and car != 3", ""),
    "triangle": ("range(3):", "range(2):"),
    "colourings": ("range(10):", "range(1, 10):"),
    "armour": ("0.7", "0.2"),
    "which-battery": ("in batteries]", "in batteries[:2]]"),
    "source-place": ("craft.place", "Aircraft().place"),
    "unseen": ("set(craft)", "craft"),
    "acceptance": ("back / forth", "forth / back"),
    "step-size": ("1.0", "0.1"),
    "rhat": ("np.sqrt", ""),
    "non-centred": ("mean + spread * Normal(0, 1,", "Normal(mean, spread,"),
    "careful": ("new / rand", "rand / new"),
    "keep-product": ("0.0", "math.log(factor)"),
    "product-rule": ("u[0] * v[1] + u[1] * v[0]", "u[1] * v[1]"),
    "climb": ("3000", "30"),
    "centre": ("hours.mean()", "1"),
    "pass-chance": ("* 8", "* 6"),
    "particle-ess": ("np.sum(weights) ** 2", "1"),
    "surprise": ("np.exp", ""),
    "next-word": ("mixes[4]", "mixes[5]"),
    "likeness": ("mixes[i] @ mixes[j]", "mixes[i, 0] * mixes[j, 0]"),
    "periodic": ("distance / 2", "distance"),
    "sex": (" + Normal(0, 2) * male", ""),
    "loo-gain": ('"by species"', '"pooled"'),
}

lessons = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One kernel for all lessons, in a copy of them such as `ppl lab` makes."""
    folder = tmp_path_factory.mktemp("lessons")
    cli.copy_notebooks(FOLDER, folder)
    manager = KernelManager()
    manager.start_kernel(cwd=folder, env=os.environ | {"IPYTHONDIR": str(folder / ".ipython")})
    yield manager
    manager.shutdown_kernel(now=True)


def tags(cell):
    return cell.metadata.get("tags", [])


def printed(cell):
    return "".join(output.get("text", "") for output in cell.outputs)


def worked(cells):
    """The code cells as a student might run them: each exercise unsolved, wrong and then right."""
    for cell, after in zip(cells, [*cells[1:], None], strict=True):
        if cell.cell_type != "code":
            continue
        yield cell
        last_line = cell.source.splitlines()[-1]
        if "exercise" in tags(cell):
            solution = re.search(r"<details>.*```python\n(.*)```", after.source, re.S)[1]
            yield new_code_cell(solution.replace(*SLIPS[cell.id]) + last_line, id=f"{cell.id}-slip")
            yield new_code_cell(solution + last_line, id=f"{cell.id}-solved")
        elif last_line.startswith("Workbench("):
            yield new_code_cell(FAILS if "fails" in tags(cell) else CONVERGES)


def run(kernel, cells):
    client = NotebookClient(nbformat.v4.new_notebook(cells=cells), km=kernel)
    try:
        return {cell.id: cell for cell in client.execute().cells}
    finally:
        client.kc.stop_channels()


def assert_stated(words, value, error):
    """The figure is the value, to the digits shown and four Monte Carlo errors."""
    figure, decimals, percent = re.search(r"(-?\d+\.?(\d*))(%?)$", words).groups()
    scale = 100 if percent else 1
    within = 0.5 * 10 ** -len(decimals) + 4 * error * scale
    assert value * scale == pytest.approx(float(figure), abs=within), words


@lessons
def test_a_lesson_runs_and_checks_its_exercises(path, kernel):
    cells = nbformat.read(path, 4).cells
    figures = FIGURES.get(path.name[:2], {})
    measure = f"{HELPERS}\nreport({', '.join(figures.values())})"
    ran = run(
        kernel, [new_code_cell(FRESH_START), *worked(cells), new_code_cell(measure, id="end")]
    )

    for name in (cell.id for cell in cells if "exercise" in tags(cell)):
        for attempt in (printed(ran[name]), printed(ran[f"{name}-slip"])):
            assert WRONG in attempt and "Hint: " in attempt, name
            assert "Trying your answer gave" not in attempt, attempt
        assert RIGHT in printed(ran[f"{name}-solved"]), printed(ran[f"{name}-solved"])
    for cell in ran.values():
        assert not re.search(r"\w+Warning", printed(cell)), printed(cell)
    prose = " ".join(word for cell in cells for word in cell.source.split())
    values = json.loads(printed(ran["end"]).splitlines()[-1])
    for words, value in zip(figures, values, strict=True):
        assert words in prose
        assert_stated(words, *value)


@lessons
def test_a_lesson_is_complete_and_has_no_outputs(path):
    book = nbformat.read(path, 4)
    nbformat.validate(book)
    text = "\n".join(cell.source for cell in book.cells)
    assert "Workbench(" in text and "**Try this" in text and "<details>" in text
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in book.cells)


def test_the_tour_links_to_every_other_lesson():
    links = re.findall(r"\]\(([\w-]+\.ipynb)\)", (FOLDER / cli.TOUR).read_text(encoding="utf-8"))
    assert [cli.TOUR, *links] == [path.name for path in LESSONS]
