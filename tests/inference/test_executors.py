import functools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import InterpreterPoolExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import loky
import nbclient
import nbformat
import numpy as np
import pytest

import ppl
from ppl.errors import BadValue, Unsupported
from ppl.inference import ensemble
from ppl.inference.executors import run_all
from tests.inference.scripted import Scripted


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=["threads", "processes"])
def executor(request):
    if request.param == "processes":
        yield request.getfixturevalue("processes")
    else:
        with ThreadPoolExecutor(3) as pool:
            yield pool


SHORT = {"draws": 100, "warmup": 20}


def auction():
    class Firm:
        def __init__(self):
            self.efficient = ppl.Flip(0.3)
            self.bid = ppl.If(self.efficient, ppl.Uniform(5, 15), ppl.Uniform(10, 20))

    firms = [Firm() for _ in range(4)]
    winner = ppl.Dist(*[(1, firm) for firm in firms], name="winner")
    ppl.Chain(winner, lambda firm: firm.bid).constrain(lambda bid: 20 - bid)
    return firms, winner


@pytest.mark.parametrize("method", ["auto", "mh"])
def test_any_executor_gives_the_same_draws_and_the_users_own_objects(executor, method):
    firms, winner = auction()
    here, there = (
        ppl.sample(winner, firms=firms, method=method, seed=3, executor=e, **SHORT)
        for e in (None, executor)
    )
    assert np.array_equal(here.draws(firms[2].bid), there.draws(firms[2].bid))
    assert all(
        a is b for a, b in zip(here.draws(winner).flat, there.draws(winner).flat, strict=True)
    )
    assert set(there.frequencies(winner)) == set(firms)


def test_retuning_reaches_chains_on_other_processes(processes):
    x = ppl.Normal(0, 1)
    here, there = (
        ppl.sample(x, method=Scripted(diverges_until=1, retunes=1), seed=1, executor=executor)
        for executor in (None, processes)
    )
    assert there.converged
    assert np.array_equal(here.draws(x), there.draws(x))
    assert os.getpid() not in there.trace.stat("process")


def test_models_as_values_keep_their_identity(processes):
    coins = ppl.Flip(0.8), ppl.Flip(0.2)
    chosen = ppl.Apply(ppl.Flip(0.5), lambda heads: coins[heads])
    post = ppl.sample(chosen, method="mh", draws=50, seed=1, executor=processes)
    assert {id(model) for model in post.draws(chosen).flat} == set(map(id, coins))


def test_models_of_an_imported_module_are_not_made_anew_on_a_worker(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(
        "import ppl\n"
        "shared = ppl.Normal(0, 1)\n"
        "def pick(x):\n"
        "    return shared if hash(x) % 2 else shared + 0\n"
        "result = ppl.Chain(ppl.Normal(0, 1), pick)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import my_models

    with loky.ProcessPoolExecutor(1) as pool:
        post = ppl.sample(my_models.result, my_models.shared, method="mh", executor=pool, **SHORT)
    assert np.array_equal(post.draws(my_models.result), post.draws(my_models.shared))


ANNOTATED = """
import dataclasses, functools, threading, typing, ppl
if typing.TYPE_CHECKING:
    from nowhere import Ghost
lock = threading.Lock()
type Ghosts = list[Ghost]

@dataclasses.dataclass
class Box[T: Ghost]:
    item: Ghost
    def scaled(self, others: Ghosts, *, by: T = 2):
        return by * self.item

class Point(typing.NamedTuple):
    x: Ghost

@functools.lru_cache(8)
def factorial(n: ppl.Ghost) -> Ghost:
    return n * factorial(n - 1) if n else 1

def job():
    return Box(Point(factorial(3)).x).scaled([])
"""


def test_annotations_may_name_what_is_undefined(processes):
    exec(ANNOTATED, notebook := {"__name__": "__main__"})
    assert notebook["job"]() == 12
    assert run_all(processes, notebook["job"], [()]) == [12]


def test_a_memoised_model_stays_one_model_on_a_worker(processes):
    @functools.cache
    def strength(person):
        return ppl.Normal(0, 1)

    known = strength("ann"), strength(person="bob")
    [found] = run_all(processes, lambda: (strength("ann"), strength(person="bob")), [()])
    assert all(a is b for a, b in zip(found, known, strict=True))
    bounded = functools.lru_cache(strength.__wrapped__)
    bounded("ann")
    with pytest.raises(Unsupported, match="bounded cache of strength"):
        run_all(processes, bounded, [("ann",)])


def test_a_workers_error_is_raised_as_it_is(processes):
    scale = ppl.Normal(0, 1)
    bad = ppl.Normal(0, scale, name="bad")
    with pytest.raises(BadValue, match="bad"):
        ppl.sample(bad, method="mh", seed=1, executor=processes)


def test_a_pool_of_interpreters_is_refused():
    with InterpreterPoolExecutor(1) as pool, pytest.raises(Unsupported, match="ProcessPool"):
        ppl.sample(ppl.Flip(0.5), executor=pool)


def test_what_cannot_be_pickled_is_said(processes):
    lock = threading.Lock()
    model = ppl.Apply(ppl.Flip(0.5), lambda heads: heads and not lock.locked())
    with pytest.raises(Unsupported, match=r"cannot be sent to a worker.*lock"):
        ppl.sample(model, method="mh", executor=processes)


def test_a_dead_worker_raises_and_loses_no_finished_chain(tmp_path):
    class Fatal(Scripted):
        def advance(self, state, n):
            if state.chain == 3:
                while len(list(tmp_path.iterdir())) < 3:
                    time.sleep(0.05)
                time.sleep(2)  # for the last reply to arrive
                os._exit(1)
            batch = super().advance(state, n)
            if state.made == 210:
                (tmp_path / f"{state.chain} finished").touch()
            return batch

    x = ppl.Normal(0, 1)
    with loky.ProcessPoolExecutor(2) as pool, pytest.raises(ppl.WorkerLost) as caught:
        ppl.sample(x, method=Fatal(), draws=200, seed=1, executor=pool)
    saved = caught.value.posterior
    assert saved.partial
    whole = ppl.sample(x, method=Scripted(), draws=200, seed=1)
    assert np.array_equal(saved.draws(x), whole.draws(x)[:3])


@pytest.fixture
def eager(monkeypatch):
    """Every run counts as long, and waits for its trial on a process."""
    proven = ensemble._Trial.proven_executor

    def waiting(trial):
        if trial._future is not None:
            trial._future.exception()
        return proven(trial)

    for name, value in {"LONG": 0, "STRETCH": 0.001, "cores": lambda: 2}.items():
        monkeypatch.setattr(ensemble, name, value)
    monkeypatch.setattr(ensemble._Trial, "proven_executor", waiting)


def test_long_python_work_moves_to_processes_with_the_same_draws(eager):
    x = ppl.Normal(0, 1)
    moved = ppl.sample(x, method=Scripted(delay=1e-4, releases_gil=False), draws=300, seed=1)
    assert len(np.unique(moved.trace.stat("process"))) > 1
    assert np.array_equal(
        moved.draws(x), ppl.sample(x, method=Scripted(), draws=300, seed=1).draws(x)
    )


@pytest.mark.parametrize("obstacle", ["no pickle", "other draws"])
def test_long_work_stays_here_if_a_copy_would_not_do(eager, obstacle):
    class Homebound(Scripted):
        home = os.getpid()

        def advance(self, state, n):
            state.position = state.position + (os.getpid() != self.home)
            return super().advance(state, n)

    method = Homebound(0.9, delay=1e-4, releases_gil=False)
    method.lock = threading.Lock() if obstacle == "no pickle" else None
    post = ppl.sample(ppl.Normal(0, 1), method=method, draws=300, seed=1)
    assert (post.trace.stat("process") == os.getpid()).all()


def test_run_all_maps_and_keeps_identity(executor):
    firms, _ = auction()
    found = run_all(
        executor, lambda firm, i: (firm, firm.bid, i * i), zip(firms, range(4), strict=True)
    )
    assert [square for _, _, square in found] == [0, 1, 4, 9]
    assert all(a is firm and b is firm.bid for (a, b, _), firm in zip(found, firms, strict=True))


NOTEBOOK = """
import numpy as np, ppl
from distributed import Client

class Firm:
    def __init__(self):
        self.bid = ppl.Uniform(0, ceiling)

ceiling = 10
firms = [Firm() for _ in range(3)]
winner = ppl.Dist(*[(1, firm) for firm in firms])
price = ppl.Chain(winner, lambda firm: firm.bid)
price.constrain(lambda bid: ceiling - bid)
local = dict(host="127.0.0.1", dashboard_address=None, n_workers=2, threads_per_worker=2)
with Client(**local) as client:
    for method in ("mh", "gibbs"):
        here, there = (
            ppl.sample(winner, price, method=method, draws=100, seed=1, executor=executor)
            for executor in (None, client.get_executor())
        )
        assert np.array_equal(here.draws(price), there.draws(price))
        assert set(there.draws(winner).flat) == set(firms)
print("agreed")
"""


def test_a_dask_cluster_runs_a_notebooks_classes_and_lambdas(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(NOTEBOOK)])
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    assert any("agreed" in output.get("text", "") for output in notebook.cells[0].outputs)


def test_workers_end_with_a_parent_that_is_killed():
    script = (
        "import os, time\n"
        "from ppl.inference.executors import local_processes\n"
        "pool = local_processes(1)\n"
        "print(pool.submit(os.getpid).result(), flush=True)\n"
        "pool.submit(time.sleep, 100).result()\n"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **options) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        assert parent.communicate(timeout=30)[0] == b""  # the worker holds this pipe while it lives
