import time

import pytest

import ppl
from ppl.live.run import Run


@pytest.fixture
def lawn():
    rain = ppl.Flip(0.3, name="rain")
    sprinkler = ppl.If(rain, ppl.Flip(0.1), ppl.Flip(0.4), name="sprinkler")
    chances = {(True, True): 0.99, (True, False): 0.7, (False, True): 0.9, (False, False): 0.01}
    wet = ppl.CPD(rain, sprinkler, {key: ppl.Flip(p) for key, p in chances.items()}, name="wet")
    return rain, sprinkler, wet


@pytest.fixture
def runs():
    """Makes runs, with keywords as the models' names, and closes them afterwards."""
    made = []

    def make(*models, named=None, **options):
        made.append(Run(models, named, **{"seed": 1} | options))
        return made[-1]

    yield make
    for run in made:
        run.close()


@pytest.fixture
def until():
    """Waits for something to become true, and returns it."""

    def wait(test):
        deadline = time.monotonic() + 120
        while not (found := test()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.005)
        return found

    return wait
