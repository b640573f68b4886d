import pytest

from tests.support.gitea import own_gitea


@pytest.fixture(scope="module")
def gitea():
    with own_gitea() as started:
        yield started
