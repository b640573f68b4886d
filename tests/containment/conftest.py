import pytest

from tests.containment.canaries import Canary


@pytest.fixture
def bench(bench):
    """A project's files must not run even while llmfun starts, so each run gets a new interpreter."""
    bench.forks = False
    return bench


@pytest.fixture
def canary(tmp_path):
    return Canary(tmp_path / "outside")
