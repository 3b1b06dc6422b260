"""Running work on any `concurrent.futures` executor: threads, processes or a cluster."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from ppl.errors import BadType, ModelError, Unsupported

if TYPE_CHECKING:
    from ppl.inference.posterior import Posterior


WATCH = 0.5  # seconds between a worker's looks at whether its parent lives

# Loading a notebook's class points its methods at the newest parcel's globals, so a worker with
# several threads runs users' code for one parcel at a time.
one_parcel = threading.Lock()


class WorkerLost(ModelError):
    """A worker died. `posterior` holds the chains that had finished, or the draws so far.

    >>> ppl.WorkerLost("A worker died.").posterior is None
    True
    """

    posterior: Posterior | None = None


def cores() -> int:
    """How many processors this process may use."""
    return os.process_cpu_count() or 1


def local_processes(workers: int) -> Executor:
    """A pool that is kept between runs. Its workers end with this process, even if it is killed."""
    from loky import get_reusable_executor

    return get_reusable_executor(workers, initializer=_follow_parent)  # type: ignore[no-any-return]


def _follow_parent() -> None:
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(WATCH)
        os._exit(1)

    threading.Thread(target=watch, name="ppl-parent", daemon=True).start()


def check_executor(executor: Any) -> None:
    """Refuse what is not an executor."""
    if executor is None:
        return
    if not isinstance(executor, Executor):
        raise BadType(
            f"executor must be a concurrent.futures.Executor, but it is {executor!r}. "
            "For Dask, pass client.get_executor()."
        )
    if any(cls.__module__ == "concurrent.futures.interpreter" for cls in type(executor).__mro__):
        raise Unsupported(
            "An InterpreterPoolExecutor cannot run models, as NumPy does not load in its "
            "interpreters. Use a ProcessPoolExecutor, or leave out `executor=`."
        )


def shares_memory(executor: Executor) -> bool:
    """Whether jobs run in this process, so that nothing needs pickling."""
    return type(executor).submit is ThreadPoolExecutor.submit


def submit[T](executor: Executor, function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start a job. A thread sees the caller's universe."""
    try:
        if shares_memory(executor):
            return executor.submit(copy_context().run, function, *arguments)
        return executor.submit(function, *arguments)
    except RuntimeError as error:  # it is broken or shut down
        raise _lost(error) from error


def collect[T](future: Future[T]) -> T:
    """The result of a job in another process. Such a job returns its errors, and raises none."""
    try:
        return future.result()
    except ModelError:
        raise
    except Exception as error:
        raise _lost(error) from error


def _lost(error: Exception) -> WorkerLost:
    reason = str(error).partition("\n")[0].rstrip(".")
    return WorkerLost(
        f"A worker was lost ({type(error).__name__}: {reason}). Finished work is in this error's "
        "`.posterior`. Run again on a new executor, with more memory if it ran out."
    )


def run_all[T](
    executor: Executor | None, function: Callable[..., T], jobs: Iterable[Any]
) -> list[T]:
    """`[function(*job) for job in jobs]`, on an executor if one is given.

    An object that is sent to another process comes back as the original, so a job returns new
    objects rather than changing its arguments.
    """
    return list(run_each(executor, function, jobs))


def run_each[T](
    executor: Executor | None, function: Callable[..., T], jobs: Iterable[Any]
) -> Generator[T]:
    """The results of `run_all`, in order, as they come. Closing it cancels the jobs that wait."""
    check_executor(executor)
    if executor is None:
        yield from (function(*job) for job in jobs)
        return
    futures: list[Future[Any]] = []
    try:
        if shares_memory(executor):
            futures.extend(submit(executor, function, *job) for job in jobs)
            yield from (future.result() for future in futures)
            return
        from ppl.inference.shipping import pack, read_reply

        parcels = [pack((function, job)) for job in jobs]
        futures.extend(submit(executor, _run_parcel, parcel) for parcel, _ in parcels)
        for future, (_, sent) in zip(futures, parcels, strict=True):
            yield read_reply(collect(future), sent)
    finally:
        for future in futures:
            future.cancel()


def _run_parcel(parcel: bytes) -> bytes:
    from ppl.inference.shipping import reply, unpack

    with one_parcel:
        (function, job), objects = unpack(parcel)
        return reply(objects, lambda: function(*job))
