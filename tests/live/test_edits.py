from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl
from ppl.live.catalogue import Catalogue
from ppl.live.edits import Editor
from ppl.live.expressions import Mistake
from ppl.live.wording import describe


class Desk:
    """An editor with no run behind it."""

    def __init__(self, *models, **named):
        self.catalogue = Catalogue(models, named)
        self.changes = []
        self.edit = Editor(
            self.catalogue, lambda text, gesture: self.changes.append(text), nullcontext()
        )

    def listed(self):
        handles = ppl.current_universe().evidence
        return [describe(h.fact, self.catalogue) + " (off)" * (not h.enabled) for h in handles]


def test_clicks_observe_exclude_force_and_take_back():
    die = ppl.DiscreteUniform(1, 6, name="die")
    desk = Desk(die)
    for value, how, listed in [
        (3, "observe", ["die = 3"]),
        (3, "observe", []),
        (1, "exclude", ["die ≠ 1"]),
        (2, "exclude", ["die ≠ 1, 2"]),
        (1, "observe", ["die ≠ 2"]),
        (4, "intervene", ["do(die = 4)"]),
        (4, "observe", ["die = 4"]),
        (4, "intervene", ["do(die = 4)"]),
        (4, "intervene", []),
    ]:
        desk.edit.pick(die, value, how)
        assert desk.listed() == listed
    assert len(desk.changes) == 9


def test_a_cells_evidence_is_switched_off_and_never_lost(lawn):
    desk, wet = Desk(*lawn), lawn[2]
    wet.condition(True)
    desk.edit.pick(wet, True)
    assert desk.listed() == ["wet = True (off)"]
    desk.edit.pick(wet, False)
    assert desk.listed() == ["wet = False"]
    desk.edit.pick(wet, False)
    assert desk.listed() == ["wet = True (off)"]


STEPS = st.tuples(
    st.sampled_from(["observe", "exclude", "intervene", "turn", "weigh", "switch", "remove"]),
    st.integers(0, 2),
)


@given(st.lists(STEPS, max_size=12))
def test_undo_and_redo_retrace_any_edits(steps):
    with ppl.Universe() as universe:
        die, knob = ppl.DiscreteUniform(0, 2, name="die"), ppl.Knob(1, 0, 2)
        die.condition(ppl.OneOf(0, 1))
        desk = Desk(die)
        edit, states = desk.edit, [(desk.listed(), knob.value)]
        for how, n in steps:
            handle = universe.evidence[n % len(universe.evidence)]
            if how == "turn":
                edit.turn(knob, n)
            elif how == "weigh":
                edit.constrain(f"die + {n}")
            elif how == "switch":
                edit.switch(handle, not handle.enabled)
            elif how == "remove":
                edit.remove(handle)
            else:
                edit.pick(die, n, how)
            if len(edit.done) == len(states):
                states.append((desk.listed(), knob.value))
        for move, wanted in [(edit.undo, states[-2::-1]), (edit.redo, states[1:])]:
            for state in wanted:
                move()
                assert (desk.listed(), knob.value) == state


def test_undo_leaves_alone_what_a_cell_has_since_overruled(lawn):
    desk, (rain, _, wet) = Desk(*lawn), lawn
    wet.condition(True)
    desk.edit.observe(rain, True)
    desk.edit.observe(wet, False)
    wet.condition(ppl.OneOf(True, False))
    desk.edit.undo()
    assert desk.listed() == ["wet = True or False"]


def test_one_drag_is_one_edit(lawn):
    desk, knob = Desk(*lawn), ppl.Knob(1, 0, 9)
    for value, gesture in [(2, "first"), (3, "first"), (4, "second"), (5, "second")]:
        desk.edit.turn(knob, value, gesture)
    desk.edit.undo()
    assert knob.value == 3
    desk.edit.undo()
    assert knob.value == 1


@pytest.mark.parametrize(
    ("kind", "text", "chance"),
    [
        ("condition", "die > 4", 1 / 2),
        ("condition", "3 < die <= 6 and not coin", 1 / 3),
        ("condition", "die in (1, 6) or die == 2", 1 / 3),
        ("condition", "die not in [1, 2]", 1 / 4),
        ("condition", "die == 6", 1),
        ("condition", "die + coin == 7", 1),
        ("condition", "things[0] is not 1", 1 / 5),
        ("constraint", "die", 6 / 21),
        ("constraint", "5 if die == 6 else 1", 1 / 2),
        ("constraint", "exp(log(die))", 6 / 21),
    ],
)
def test_typed_evidence_reads_as_python(kind, text, chance):
    die, coin = ppl.DiscreteUniform(1, 6), ppl.Flip(0.5)
    desk = Desk(die=die, coin=coin, things=[die])
    (desk.edit.condition if kind == "condition" else desk.edit.constrain)(text)
    assert ppl.exact(die).prob(die, 6) == pytest.approx(chance)
    assert die.name is None


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("rian and wet", "Nothing is called rian", "rain and wet"),
        ("rain == true", "Nothing is called true", "rain == True"),
        ("rain = True", "not a Python expression", "rain == True"),
        ("(rain or wet", "never closed", "(rain or wet)"),
        ("np.logical_nt(rain)", "logical_nt", "np.logical_not(rain)"),
        ("rain > 1 / 0", "ZeroDivisionError", None),
        ("(" * 500, "not a Python expression", None),
        ("rain or " * 500, "at most", None),
    ],
)
def test_a_mistake_changes_nothing_and_suggests_its_fix(lawn, text, message, fix):
    desk = Desk(*lawn)
    with pytest.raises(Mistake, match=message) as caught:
        desk.edit.condition(text)
    assert caught.value.fix == fix
    assert not desk.listed() and not desk.changes


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 < 2", "Mention a model"), ("rain + 1", "is a number"), ("rain == 7", "7")],
)
def test_a_condition_that_makes_no_sense_is_refused(lawn, text, message):
    desk = Desk(*lawn)
    lawn[0].condition(True)
    with pytest.raises(ppl.ModelError, match=message):
        desk.edit.condition(text)
    assert desk.listed() == ["rain = True"]
