from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

import ppl
from ppl.compiler.tape.threads import one_blas_thread
from ppl.inference.nuts import NutsSampler


def threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_limit_lasts_until_the_last_thread_has_left():
    before, first, second = threads(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        during = threads()
        other.submit(second.__exit__, None, None, None).result()
    assert (during, threads()) == ({1}, before)


def test_chains_run_under_the_limit(monkeypatch):
    before, seen, run = threads(), set(), NutsSampler.run
    monkeypatch.setattr(NutsSampler, "run", lambda *args: seen.update(threads()) or run(*args))
    ppl.sample(ppl.Normal(0, 1), method="nuts", draws=10, seed=1)
    assert (seen, threads()) == ({1}, before)
