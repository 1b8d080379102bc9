import os
import random
from collections import defaultdict

import pytest
from hypothesis import HealthCheck, settings

# The matrices here are small, and test workers that each start a thread per core crawl.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def charts_must_not_fail(monkeypatch):
    """A display goes on without a chart that fails. A test must not."""

    def fail(error):
        pytest.fail(f"A chart failed: {error!r}")

    monkeypatch.setattr("pdconformal.display.rendering.failure_note", fail)


@pytest.fixture
def ordinary_sets(monkeypatch):
    """A new row that lacks a column which training never did gets only the method's own set.

    Its answer is otherwise the union of that set and another, which hides the first from a test.
    """
    monkeypatch.setattr(
        "pdconformal.fitting.newly_missing.NewlyMissing.routes", lambda self, rows: []
    )
    monkeypatch.setattr(
        "pdconformal.fitting.newly_missing.NewlyMissing.fits_for", lambda self, rows: 0
    )


def pytest_collection_modifyitems(config, items):
    """Leave out slow tests and thin the large tables, unless PDCONFORMAL_TESTS=all."""
    if os.environ.get("PDCONFORMAL_TESTS") == "all":
        return
    left_out, tables = (
        {item for item in items if item.get_closest_marker("slow")},
        defaultdict(list),
    )
    for item in items:
        if marker := item.get_closest_marker("one_case_in"):
            tables[item.function, *marker.args].append(item)
    for (_, step), cases in tables.items():
        random.Random(0).shuffle(cases)
        left_out |= set(cases) - set(cases[::step])
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
