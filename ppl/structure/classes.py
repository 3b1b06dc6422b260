"""Which parts of the extension protocol a user's class of models defines for itself."""

from functools import cache

PROTOCOL = ("init_rand", "density_rand", "log_density_rand", "compute_value", "active_args")
PROPOSALS = ("propose_rand", "proposal_scheme", "forward")
DENSITY = ("log_density",)
ANY = PROTOCOL + PROPOSALS + DENSITY


@cache
def overrides(cls: type, methods: tuple[str, ...]) -> bool:
    """Whether a class from outside this package defines any of these methods."""
    own = [base for base in cls.__mro__ if not base.__module__.startswith("ppl.")]
    return any(method in vars(base) for base in own for method in methods)


def has_own_values(cls: type) -> bool:
    """Whether a user's class defines its own randomness or values, and not only its proposals."""
    return overrides(cls, PROTOCOL)
