"""A command honours the check's flags or refuses them, and work with no model ignores its settings."""

import pytest

from llmfun.mcp.toolset import Toolset
from tests.support.bench import Bench
from tests.support.model_server import ModelServer


@pytest.fixture
def project(tmp_path):
    with ModelServer([]) as server:
        yield Bench(tmp_path).without_container().use(server).write({"a.txt": "one\n"})
    assert server.requests == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("-p", "Fix it", "--protect", "data/"), "--protect has no effect without a check"),
        (("-p", "Fix it", "--allow-test-changes"), "--allow-test-changes has no effect without a check"),
        (("pipeline", "run", "code", "-p", "Fix it", "--protect", "a"), "--protect has no effect"),
        (("-p", "!ls", "--attempts", "2"), "is a command, and takes no --attempts"),
        (("skills", "test", "--check", "auto"), "takes no --check"),
        (("mcp", "--stdio", "--check", "auto"), "No such option"),
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(project, arguments, cause):
    assert cause in project.refusal(*arguments)
    assert project.invocation().sessions.listing() == []


def test_doctor_says_if_the_check_has_no_command(project):
    assert (
        "failed  check     --check auto found no" in project.run("doctor", "--check", "auto", expect=2).stdout
    )


async def test_work_with_no_model_does_not_need_the_check_in_the_settings(project):
    project.configure(agent={"check": "auto", "attempts": 2, "protect": "data/"})
    project.run("-p", "!echo two > b.txt")
    project.run("cp", "b.txt", project.folder / "copy")
    project.run("undo")
    async with project.app() as app:
        toolset = Toolset(app, None, new=False)
        result = await toolset.call(
            next(tool for tool in app.tools if tool.name == "readFile"), {"path": "a.txt"}
        )
        await toolset.close()
    assert result.ok, result.text
