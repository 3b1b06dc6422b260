import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import ppl

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored


@pytest.fixture(autouse=True)
def universe():
    with ppl.Universe() as fresh:
        yield fresh


@pytest.fixture(scope="session")
def missing():
    """Skips a test for want of something, or fails it where everything is required."""
    return pytest.fail if os.environ.get("PPL_REQUIRE_ALL") else pytest.skip


@pytest.fixture(scope="session")
def reference(missing):
    if not (SHARED / "reference").is_dir():
        missing("the reference data, ../shared/reference, is absent")
    return SHARED / "reference"
