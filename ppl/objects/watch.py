"""The setting in which the engine runs users' functions."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ppl.errors import Restart
from ppl.model.universe import current_universe, serials
from ppl.objects.setup import Setup


@contextmanager
def running(setup: Setup) -> Iterator[None]:
    """Silence NumPy's warnings, and raise `Restart` if a lazy attribute brings new evidence."""
    homes = [model.home for model in (*setup.report[:8], *(f.model for f in setup.evidence[:8]))]
    versions = {u: u.version for u in (current_universe(), *homes) if u}
    began = next(serials)
    with np.errstate(all="ignore"):
        yield
    for universe, version in versions.items():
        handles = universe.evidence if universe.version != version else ()
        if any(handle.serial > began and handle.owner == "lazy" for handle in handles):
            raise Restart
