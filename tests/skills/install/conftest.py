import json
import sys
from types import SimpleNamespace

import pytest

from llmfun.cli.main import build
from llmfun.errors import LlmfunError
from llmfun.skills.install import fetch
from tests.support.git_server import GitServer
from tests.support.projects import commit_all
from tests.support.skills import write_skill


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    with GitServer(tmp_path / "served") as running:
        yield running


@pytest.fixture
def repo(server):
    """A collection of two skills in a repository on the server."""
    folder = server.root / "team/skills"
    write_skill(folder / "skills/alpha", files={"scripts/run.sh": "#!/bin/sh\necho one\n"})
    write_skill(folder / "skills/beta")
    return SimpleNamespace(folder=folder, url=f"{server.url}/team/skills", first=commit_all(folder))


@pytest.fixture
def skills(project, tmp_path, capsys, monkeypatch):
    """Runs `llmfun skills` in this process, and reads sources here too: a child for each would be slow."""
    import structlog

    monkeypatch.setattr(fetch, "_in_child", lambda request: fetch.read_source(request, tmp_path))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: False))
    app = build(["skills"])

    def run(*arguments):
        try:
            code, error = app(["skills", *map(str, arguments)], standalone_mode=False), ""
        except LlmfunError as failure:
            code, error = failure.exit_code, str(failure)
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err + error)

    logging = structlog.get_config()
    yield run
    structlog.configure(**logging)


@pytest.fixture
def lock(project):
    """Reads the entries of the project's lock file, or replaces them."""

    def entries(new=None):
        if new is not None:
            (project / "skills-lock.json").write_text(json.dumps({"version": 1, "skills": new}))
        return json.loads((project / "skills-lock.json").read_text())["skills"]

    return entries
