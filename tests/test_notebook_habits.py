"""Cells run twice, out of order, edited or failing, on a real kernel."""

import ast
import textwrap

import pytest
from jupyter_client.manager import start_new_kernel


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    (folder / "weather.py").write_text("import ppl\nrain = ppl.Flip(0.5)\nrain.condition(True)\n")
    manager, client = start_new_kernel(cwd=str(folder))

    def run(code, cell=None):
        """The value of a cell's last line, or the name of its error."""
        content = {"code": textwrap.dedent(code), "silent": False, "stop_on_error": False}
        request = client.session.msg("execute_request", content, metadata={"cellId": cell})
        client.shell_channel.send(request)
        result = None
        while True:
            message = client.get_iopub_msg(timeout=120)
            if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                continue
            content = message["content"]
            if message["msg_type"] == "execute_result":
                result = ast.literal_eval(content["data"]["text/plain"])
            result = content.get("ename", result)
            if content.get("execution_state") == "idle":
                return result

    first = """
        import ppl
        def chance(m): return round(ppl.exact(m).prob(m), 6)
        def triple(heads): return 3 if heads else 1
        if "early" not in globals(): early = ppl.Flip(0.5)
        early.constrain(triple)
        chance(early)
    """
    assert [run(first, "first") for _ in range(2)] == [0.75, 0.75]  # the importing cell counts too
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("cell", ["weigh", None])
def test_a_cell_run_three_times_counts_once(run, cell):
    run("coin = ppl.Flip(0.5)")
    assert [run("coin.constrain(triple); chance(coin)", cell) for _ in range(3)] == [0.75] * 3


def test_edited_and_reordered_cells_replace_only_their_own_evidence(run):
    run("coin = ppl.Flip(0.5)")
    assert run("coin.constrain(triple); chance(coin)", "a") == 0.75
    assert run("coin.constrain(triple); chance(coin)", "b") == 0.9
    assert run("coin.constrain(triple); chance(coin)", "a") == 0.9
    assert run("chance(coin)", "b") == 0.75


def test_a_cell_that_fails_halfway_is_replaced_like_any_other(run):
    run("coin = ppl.Flip(0.5)")
    for _ in range(2):
        assert run("coin.constrain(triple); 1 / 0", "broken") == "ZeroDivisionError"
    assert run("coin.constrain(triple); chance(coin)", "broken") == 0.75


def test_imports_and_lazy_attributes_own_their_evidence(run):
    definition = """
        class Room:
            @ppl.lazy
            def lit(self):
                lit = ppl.Flip(0.5)
                lit.constrain(triple)
                return lit
        room = Room()
    """
    run(definition)
    use = "import weather; chance(weather.rain), chance(room.lit)"
    assert [run(use, "use") for _ in range(2)] == [(1, 0.75)] * 2


def test_other_models_in_the_notebook_do_no_harm(run):
    others = """
        ppl.DiscreteUniform(1, 6).condition(7)
        crowd = [ppl.Flip(0.5) for _ in range(20_000)]
        for a, b in zip(crowd, crowd[1:]): (a == b).constrain(triple)
        for k in range(8): ppl.Chain(ppl.Normal(k, 1), lambda m: ppl.Normal(m, 1)).condition(0)
    """
    run(others, "others")
    query = (
        "coin = ppl.Flip(0.5); coin.constrain(triple); len(ppl.exact(coin).evidence), chance(coin)"
    )
    assert run(query, "query") == (1, 0.75)


def test_instances_outlive_their_redefined_class(run):
    definition = """
        class Person:
            def __init__(self): self.smokes = ppl.Flip(%s)
    """
    run(definition % 0.5, "class")
    run("old = Person()", "old")
    run(definition % 0.25, "class")
    tie = "new = Person(); (old.smokes == new.smokes).condition(True); chance(old.smokes)"
    assert [run(tie, "tie") for _ in range(2)] == [0.25] * 2
