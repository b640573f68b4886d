import pytest


@pytest.fixture
def bench(bench):
    return bench.without_container().write({"a.txt": "one\n"})
