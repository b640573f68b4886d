import pytest

from tests.support.bench import Bench


@pytest.fixture
def project(tmp_path):
    """Its commands run in a subprocess, so there is no container to wait for or to remove."""
    return Bench(tmp_path).without_container().write({"notes.txt": "one\n", "src/main.py": "print(1)\n"})
