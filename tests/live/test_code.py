import subprocess
import sys

import pytest

import ppl
from ppl.live.code import as_code
from ppl.live.run import Run
from ppl.live.snapshot import Snapshots

MODEL = """
import enum
import ppl

class Mood(enum.Enum):
    GLAD = 1
    SAD = 2

class Firm:
    def __init__(self):
        self.keen = ppl.Flip(lean)

lean = ppl.Knob(0.5, 0, 1, name="'; raise SystemExit #")
firms = [Firm() for _ in range(4)]
winner = ppl.Dist(*[(1, firm) for firm in firms], name="__import__('os')")
keen = ppl.Chain(winner, lambda firm: firm.keen)
mood = ppl.If(keen, ppl.Dist((3, Mood.GLAD), (1, Mood.SAD)), Mood.SAD)
extras = {"d": ppl.DiscreteUniform(1, 6, name="die")}
for a, b in zip(firms, firms[1:]):
    ppl.Pair(a.keen, b.keen).constrain(lambda pair: 1.0 + 2 * (pair[0] == pair[1]))
firms[0].keen.condition(True)
"""


def built(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    variables = {"Run": Run, "__name__": "notebook"}
    exec(compile(MODEL, str(tmp_path / "model.py"), "exec"), variables)
    return variables


def test_the_code_gives_the_same_posterior_on_a_model_built_afresh(tmp_path, universe):
    ours = built(tmp_path)
    exec("run = Run([firms, winner, mood], {'extras': extras}, method='exact')", ours)
    run, firms = ours["run"], ours["firms"]
    run.edit.turn(ours["lean"], 0.3)
    run.edit.switch(universe.evidence[1], False)
    run.edit.retract(firms[0].keen)
    run.edit.pick(ours["winner"], firms[2], "exclude")
    run.edit.pick(ours["mood"], ours["Mood"].SAD)
    run.edit.pick(firms[3].keen, True, "intervene")
    run.edit.between(ours["extras"]["d"], 1.98, 5.04, 0.1)
    run.edit.condition("die + firms[1].keen > 3 or not keen")
    run.edit.constrain("exp(die) if firms[2].keen else 1")
    there, snapshots = run.wait(), Snapshots(run)
    snapshots.take()
    code = as_code(run, snapshots.listing)
    assert "SystemExit" not in code and "__import__" not in code

    with ppl.Universe():
        theirs = built(tmp_path)
        exec(code, theirs)
    here = theirs["posterior"]
    assert here.log_evidence == pytest.approx(there.log_evidence)
    assert here.summary()["mean"].tolist() == pytest.approx(there.summary()["mean"].tolist())


def test_a_model_that_no_variable_holds_is_named_in_the_refusal():
    run = Run([ppl.Flip(0.5, name="stray")])
    with pytest.raises(ppl.Unsupported, match="stray"):
        as_code(run, Snapshots(run).listing)


NOTEBOOK = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for key, cell in [
    (1, "chance = 0.25"),
    (2, "import ppl\\nfrom ppl_widgets import Workbench"),
    (3, "unrelated = ppl.Flip(0.5)"),
    (4, "coin = ppl.Flip(chance)\\ndef favour(): coin.constrain(lambda heads: 1 + heads)"),
    (5, "favour();"),
    (5, "favour();"),
    (6, "coin.no_such_thing()"),
    (9, "unrelated_too = ppl.sample(coin, draws=10)"),
    (7, "%pwd\\nbench = Workbench(coin, method='exact')"),
    (8, "open('copied.py', 'w').write(bench.code())"),
]:
    shell.run_cell(cell, store_history=True, cell_id=f"cell {key}")
"""


def test_the_code_brings_the_cells_that_it_needs_each_once(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, check=True, capture_output=True)
    code, variables = (tmp_path / "copied.py").read_text(), {}
    assert "unrelated" not in code and "bench" not in code.replace("the workbench", "")
    exec(code, variables)
    assert variables["posterior"].prob(variables["coin"]) == pytest.approx(0.4)


def test_a_model_may_have_the_name_of_a_builtin():
    model = "import ppl\ndie = ppl.DiscreteUniform(1, 6)"
    ours, theirs = {"Run": Run, "__name__": "notebook"}, {}
    exec(f"{model}\nrun = Run([], {{'sum': die}}, method='exact')", ours)
    run = ours["run"]
    run.edit.condition("sum > 4")
    with ppl.Universe():
        exec(model, theirs)
        exec(as_code(run, Snapshots(run).listing), theirs)
    run.close()
    assert theirs["posterior"].prob(theirs["die"], 6) == pytest.approx(0.5)
