"""Keeps BLAS to one thread.

Its own threads would fight the chains for the cores, and make draws depend on their number.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (The tape calls SciPy's BLAS, which must be loaded to be found.)
from threadpoolctl import OpenBLASController, ThreadpoolController

_libraries = ThreadpoolController().select(user_api="blas").lib_controllers
_lock = threading.Lock()
_holders = 0
_before: list[int] = []


def _set(counts: list[int]) -> None:
    for library, count in zip(_libraries, counts, strict=True):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()  # or it would ignore every other thread


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting is the process's, so it returns when the last block on any thread ends."""
    global _holders
    with _lock:
        if not _holders:
            _before[:] = [library.num_threads for library in _libraries]
            _set([1] * len(_libraries))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _set(_before)
