"""The prompt and base share one listing of the project, while it is still true."""

import asyncio

import pytest

from llmfun.agent.context import overview
from llmfun.changes import project_reader
from llmfun.project.listing import list_files
from tests.support.model_server import call, say
from tests.support.projects import commit


@pytest.fixture
def walks(monkeypatch):
    """Counts the listings that the prompt and base take."""
    made = []
    for module in (overview, project_reader):
        monkeypatch.setattr(
            module, "list_files", lambda *given, **more: made.append(1) or list_files(*given, **more)
        )
    return made


async def test_the_prompt_and_base_share_one_listing(bench, serve, walks):
    serve([call("executeCommand", command="true"), say("ok")])
    commit(bench.root, {"README.md": "# Shop\n"})
    async with bench.runner() as runner:
        await runner.run_turn("One")
        assert runner.changes.read("README.md") == b"# Shop\n"
    assert len(walks) == 1


async def test_a_listing_from_before_the_turn_does_not_become_base(bench, serve):
    serve([call("executeCommand", command="true"), say("ok")])
    commit(bench.root, {"README.md": "# Shop\n"})
    async with bench.runner() as runner:
        await runner.agent.window.measure()
        bench.write({"late.txt": "late"})
        await runner.run_turn("One")
        assert runner.changes.read("late.txt") == b"late"


@pytest.mark.parametrize("since", ["nothing", "apply", "ignoring", "private"])
async def test_an_offered_listing_is_used_only_if_a_new_one_would_follow_the_same_rules(
    bench, serve, walks, since
):
    serve([])
    bench.write({"a.log": "a", "b": "b"})
    async with bench.runner() as runner:
        changes = runner.changes
        await asyncio.to_thread(changes.flow_in)
        if since == "ignoring":
            bench.write({".gitignore": "*.log\n"})
        changes.offered = list_files(bench.root, changes.config, private=changes.private)
        if since == "apply":
            await asyncio.to_thread(changes.journal.write, bench.root, {})
            changes.journal.done()
        if since == "private":
            await asyncio.to_thread(changes.keep_private, "b")
        await asyncio.to_thread(changes.flow_in)
        assert len(walks) == (1 if since == "nothing" else 2)
        assert (changes.read("a.log"), changes.read("b")) == (b"a", None if since == "private" else b"b")
