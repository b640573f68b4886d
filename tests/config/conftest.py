import pytest

from llmfun.config.loader import user_config_file


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def user_file(home):
    path = user_config_file()
    path.parent.mkdir(parents=True)
    return path
