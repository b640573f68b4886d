import pytest

from tests.ci.publish.site import Site
from tests.support.forges.gitea import GiteaRepo
from tests.support.forges.github import GitHubMock
from tests.support.forges.gitlab import GitLabMock


@pytest.fixture(params=["github", "gitlab", pytest.param("gitea", marks=pytest.mark.slow)])
def site(request, tmp_path, monkeypatch):
    """A repository on each forge in turn. `only` in site.py narrows that."""
    mock = {"github": GitHubMock, "gitlab": GitLabMock}.get(request.param)
    forge = mock(tmp_path / "remote") if mock else GiteaRepo(request.getfixturevalue("gitea"))
    for name, value in forge.variables.items():
        monkeypatch.setenv(name, value)
    made = Site(forge, tmp_path)
    yield made
    made.relay.stop()
    forge.stop()
