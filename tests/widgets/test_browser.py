"""What a new user does, in real JupyterLab. All tests share one server, browser and kernel."""

import json
import math
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.widgets import scenes
from tests.widgets.bench import Bench, picture
from tests.widgets.lab import open_lab

RUNNING = "[bench.run.running for bench in every]"
THREADS = "[t.name for t in __import__('threading').enumerate() if t.name.startswith('ppl-live')]"


def near(p, ess=1000):
    """Within four Monte Carlo errors, at the least ESS that counts as converged."""
    return pytest.approx(p, abs=4 * math.sqrt(p * (1 - p) / ess) + 0.0005)


@pytest.fixture(scope="module")
def session(tmp_path_factory, missing):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        missing("there is no Chromium on the PATH")
    with open_lab(tmp_path_factory.mktemp("lab"), chromium) as lab:
        lab.open("main.ipynb")
        lab.run(scenes.IMPORTS)
        yield lab


@pytest.fixture
def lab(session, request):
    session.open("main.ipynb")
    session.clear()
    yield session
    picture(session.page, request.node.name)
    errors, session.errors = session.errors, []
    assert not errors


def show(lab, model, arguments):
    lab.run(model)
    return Bench(lab.run(f"bench = Workbench({arguments}, seed=1)\nbench"))


def test_sprinkler_explains_rain_away_and_an_intervention_does_not(lab):
    bench = show(lab, scenes.SPRINKLER, "rain, sprinkler, wet")
    bench.converged()
    bench.picture("sprinkler-first")

    def rain_is(p):
        bench.converged()
        assert bench.exact("rain", True) == pytest.approx(p, abs=1e-4)
        assert bench.chance("rain", True) == near(p)

    bench.click("wet", True)
    rain_is(0.2187 / 0.4749)
    bench.click("sprinkler", True)
    rain_is(0.0297 / 0.2817)
    assert lab.ask("ppl.exact(rain).prob(rain)") == pytest.approx(0.0297 / 0.2817)
    bench.picture("sprinkler")

    bench.button("Intervene").click()
    bench.click("sprinkler", True)
    rain_is(0.297 / 0.927)
    expect(bench.facts).to_have_text(["wet = True", "do(sprinkler = True)"])
    bench.tab("Graph")
    expect(bench.card("sprinkler")).to_have_attribute("data-mark", "forced")
    bench.picture("sprinkler-graph")
    bench.tab("Beliefs")
    bench.press("Undo")
    rain_is(0.0297 / 0.2817)

    with bench.editing():
        lab.run("wet.condition(False);")
    expect(bench.bar("wet", False)).to_have_attribute("data-mark", "observed")


def test_smokers_mix_badly_under_strong_friendship(lab):
    lab.theme("Dark")
    bench = show(lab, scenes.SMOKERS.format(size=6), "people, method='mh'")
    bench.converged()
    bench.drag(bench.slider("strength"), 0.02, 1)
    expect(bench.root.locator(".pw-knob output")).to_have_text("50")
    bench.says("Mixing poorly")
    bench.picture("smokers")
    bench.tab("Chains")
    assert bench.is_inked(".pw-trace")
    bench.picture("smokers-chains")
    bench.tab("Graph")
    expect(bench.root.locator(".pw-tie")).to_have_count(6)
    bench.picture("smokers-graph")
    bench.tab("Beliefs")

    bench.press("Undo")  # the whole drag is one edit
    expect(bench.root.locator(".pw-knob output")).to_have_text("1")
    with bench.editing():
        bench.type("9 if people[0].smokes and people[3].smokes else 1", "constraint")
    bench.converged()
    assert bench.chance("people[0].smokes", True) == near(10 / 12)
    with bench.editing():
        bench.root.get_by_role("switch", name="weight: 9 if").click()
    bench.converged()
    assert bench.chance("people[0].smokes", True) == near(0.5)
    lab.theme("Light")


def test_firms_take_an_interval_and_tell_each_move(lab):
    bench = show(lab, scenes.FIRMS, "winning_bid, winner_efficient, winner, firms")
    bench.converged()
    assert bench.mean("winning_bid") == pytest.approx(11.41, abs=4 * 3.3 / math.sqrt(1000))
    bench.drag(bench.card("winning_bid").locator(".pw-histogram"), 0.13, 0.3)
    fact = bench.facts.first.inner_text()
    low, high = map(float, re.fullmatch(r"(\S+) ≤ winning_bid ≤ (\S+)", fact).groups())
    assert 5 < low < high < 10
    bench.converged()
    assert low < bench.mean("winning_bid") < high
    assert bench.chance("winner_efficient", True) == 1  # no other firm bids under 10
    bench.picture("firms")
    bench.tab("Graph")
    expect(bench.root.locator(".pw-group")).to_have_text(["firms × 20"])
    bench.picture("firms-graph")

    bench.method("mh")
    bench.tab("Step")
    for made in range(1, 9):
        bench.button("Skip the sure ones" if made % 2 else "Next move").click()
        expect(bench.root.locator(".pw-past i")).to_have_count(made)
        ratio = float(bench.root.locator(".pw-ratio b").inner_text())
        cells = bench.root.locator(".pw-factors td:last-child").all_inner_texts()
        assert ratio == pytest.approx(math.prod(float(c.strip("× ")) for c in cells), rel=0.03)
        assert ratio <= 1 or not made % 2
        outcome = bench.root.locator(".pw-outcome").inner_text()
        assert outcome == ("Accepted" if ratio >= 1 else "Rejected") or 0 < ratio < 1
        bench.picture(f"firms-step-{made}")


def test_regression_needs_the_right_step_or_nuts(lab):
    bench = show(lab, scenes.REGRESSION, "intercept, slope, noise, method='metropolis'")
    bench.tab("Chains")

    def acceptance():
        return float(re.search(r"([\d.]+)% accepted", bench.verdict.inner_text())[1]) / 100

    for power, is_expected in [("-3", lambda rate: rate > 0.8), ("0.7", lambda rate: rate < 0.02)]:
        with bench.editing():
            bench.slider("Step size").fill(power)
        bench.says("Mixing poorly")
        assert is_expected(acceptance())
        assert bench.is_inked(".pw-plane")
        bench.picture(f"regression-step{power}")
    bench.tab("Diagnostics")
    expect(bench.root.locator("td[data-poor]").first).to_be_visible()

    bench.method("nuts")
    bench.converged()
    expect(bench.root.locator("td[data-poor]")).to_have_count(0)
    bench.button("Posterior predictive").click()
    expect(bench.root.locator("img.pw-plot")).to_be_visible()
    bench.picture("regression-diagnostics")
    bench.tab("Chains")
    bench.picture("regression-chains")
    bench.tab("Step")
    for _ in range(5):
        bench.button("Next move").click()
    expect(bench.root.locator(".pw-past i")).to_have_count(5)
    bench.picture("regression-moves")

    bench.tab("Beliefs")
    expect(bench.card("slope").locator("header .pw-note")).to_contain_text("mean 0.")
    assert bench.mean("slope") == pytest.approx(lab.ask("np.polyfit(x, data, 1)[0]"), abs=0.02)
    with bench.editing():
        bench.slider("slope's prior sd").fill("0.05")
    bench.converged()
    assert 0 < bench.mean("slope") < 0.2
    bench.picture("regression")


def test_alarm_findings_entered_in_the_graph(lab, reference):
    queries = json.loads((reference / "networks/alarm.queries.json").read_text())["queries"]
    query = next(query for query in queries if len(query["evidence"]) >= 5)
    bench = show(lab, scenes.ALARM.format(path=str(reference / "networks/alarm.bif")), "alarm")
    bench.tab("Graph")
    for name, value in query["evidence"].items():
        bench.root.get_by_label("Find a model").fill(name.lower())
        lab.page.keyboard.press("Enter")
        expect(bench.card(name)).to_have_attribute("data-selected", "true")
        bench.click(name, value)
    bench.converged()
    shown = float(bench.root.locator(".pw-probability b").inner_text())
    assert shown == pytest.approx(query["probability_of_evidence"], rel=1e-3)
    bench.picture("alarm")


def test_a_contradiction_and_a_typo_are_each_one_click_from_recovery(lab):
    model = "a, b, d = Flip(0.5), Flip(0.5), Flip(0.5, name='<img src=x onerror=alert(1)>')"
    lab.page.set_viewport_size({"width": 540, "height": 1300})
    bench = show(lab, f"{model}\neither = a | b", "a, b, d, either")
    expect(bench.root.locator(".pw-card .pw-name").nth(2)).to_have_text(re.compile("^<img src"))
    expect(bench.root.locator("img:not(.pw-plot)")).to_have_count(0)
    bench.click("a", False)
    bench.click("b", True, modifiers=["Shift"])
    bench.click("<img src=x onerror=alert(1)>", True)
    bench.converged()
    bench.bar("either", True).focus()
    lab.page.keyboard.press("Enter")
    bench.says("Impossible evidence")
    conflict = bench.verdict.locator(".pw-fact")
    expect(conflict).to_have_text(["a = False", "b ≠ True", "either = True"])
    assert bench.chance("a", False) == 1  # the last good state stays
    assert bench.root.evaluate("root => root.scrollWidth <= root.clientWidth")
    bench.picture("conflict")
    bench.press("Undo either = True")
    bench.converged()

    bench.type("not eihter")
    expect(bench.root.get_by_role("alert")).to_contain_text("Nothing is called eihter")
    bench.picture("typo")
    bench.press("Use not either")
    expect(bench.root.get_by_role("alert")).to_be_hidden()
    expect(bench.facts.last).to_have_text("not either")
    bench.converged()
    lab.page.set_viewport_size({"width": 1280, "height": 1000})


def test_copied_code_and_a_saved_notebook_need_no_workbench(lab):
    lab.open("saved.ipynb")
    lab.run(scenes.IMPORTS)
    bench = show(lab, scenes.SMOKERS.format(size=4), "people")
    bench.click("people[0].smokes", True)
    with bench.editing():
        bench.slider("strength").fill("4")
    bench.root.get_by_text("4 from cells").click()
    with bench.editing():
        bench.root.get_by_role("switch").last.click()
    with bench.editing():
        bench.type("people[1].smokes != people[2].smokes")
    bench.converged()
    there = lab.ask("ppl.exact(people).prob(people[3].smokes)")
    bench.button("Copy as code").click()
    expect(bench.root.get_by_text("Copied to the clipboard")).to_be_visible()
    code = lab.page.evaluate("navigator.clipboard.readText()")
    bench.picture("code")

    still = lab.cells.last.locator(".jp-RenderedImage img")
    expect(still).to_have_js_property("naturalWidth", 990)
    expect(still).to_be_hidden()
    lab.close()
    lab.open("saved.ipynb", kernel=False)
    still = lab.cells.last.locator(".jp-RenderedImage img")
    expect(still).to_be_visible()
    assert still.bounding_box()["height"] > 300
    still.scroll_into_view_if_needed()
    picture(lab.page, "reopened")

    lab.open("fresh.ipynb")
    lab.run(code)
    assert lab.ask("ppl.exact(people).prob(people[3].smokes)") == pytest.approx(there)
    assert lab.ask("posterior.prob(people[3].smokes)") == near(there)
    lab.close()


def test_reruns_reloads_and_tabs_leave_no_orphan_and_no_blank(lab):
    lab.run(f"{scenes.SPRINKLER}\nevery = []")
    endless = "every.append(Workbench(rain, sprinkler, wet, speed=10))\nevery[-1]"
    lab.run(endless)
    for _ in range(5):
        first = Bench(lab.rerun(1))
    second = Bench(lab.run("Workbench(rain, wet)"))

    def comes_to(expression, wanted):
        for _ in range(100):
            if (found := lab.ask(expression)) == wanted:
                return
            lab.page.wait_for_timeout(300)
        assert found == wanted

    comes_to(RUNNING, [False] * 5 + [True])
    assert lab.ask("[bench.comm is None for bench in every]") == [True] * 5 + [False]
    with second.editing():
        first.click("wet", True)
    expect(second.facts).to_have_text(["wet = True"])

    draws = first.verdict.locator(".pw-figures")
    lab.begin("__import__('time').sleep(7)")  # longer than three heartbeats
    lab.page.wait_for_timeout(5000)
    expect(draws).not_to_have_text(draws.inner_text(), timeout=1500)

    lab.open("other.ipynb", kernel=False)
    lab.open("main.ipynb")
    assert first.is_inked(".pw-spark") and second.is_inked(".pw-spark")

    lab.command("docmanager:save")
    lab.page.reload()
    lab.settle()
    lab.open("main.ipynb")
    for bench in Bench(lab.cells.nth(1)), Bench(lab.cells.nth(2)):
        expect(bench.facts).to_have_text(["wet = True"])
        assert bench.is_inked(".pw-spark")
    comes_to(RUNNING, [False] * 5 + [True])

    lab.clear()
    comes_to(RUNNING, [False] * 6)
    comes_to(THREADS, [])


def test_methods_with_no_chains_and_panels_on_their_own(lab):
    model = """\
beta = ppl.Normal(0, 2, shape=5)
ppl.Normal(beta, 1, name="seen").condition([-2, -1, 0, 1, 3])
total = beta.sum()"""
    bench = show(lab, model, "beta, total, method='fullrank'")
    assert bench.is_inked(".pw-intervals") and bench.is_inked(".pw-histogram")
    bench.picture("advi")
    bench.tab("Diagnostics")
    expect(bench.root.get_by_text("ELBO")).to_be_visible()
    assert bench.is_inked(".pw-curve")
    bench.picture("advi-diagnostics")
    bench.method("smc")
    expect(bench.root.get_by_text("ESS of the particles")).to_be_visible()
    bench.picture("smc-diagnostics")
    bench.method("exact")
    bench.says("Not with this method")
    bench.picture("refused")
    bench.press("Use Automatic")
    bench.converged()
    bench.button("Ranks").click()
    expect(bench.root.locator("img.pw-plot")).to_be_visible()
    bench.picture("ranks")

    alone = lab.run(
        "import ipywidgets\nipywidgets.HBox([bench.panel('graph'), bench.panel('evidence')])"
    )
    expect(alone.locator(".pw-node")).to_have_count(3)
    with bench.editing():
        alone.get_by_role("switch").click()
    expect(alone.locator(".pw-node")).to_have_count(2)
    picture(alone, "alone")
