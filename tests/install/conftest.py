import pytest

from tests.install.job import SOURCE, shallow_detached_clone


@pytest.fixture
def checkout(bench):
    """A bench whose project is checked out as a CI runner does it."""
    shallow_detached_clone(bench.root, SOURCE)
    return bench
