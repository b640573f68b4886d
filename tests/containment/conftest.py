import pytest

from tests.containment.canaries import Canary


@pytest.fixture
def canary(tmp_path):
    return Canary(tmp_path / "outside")
