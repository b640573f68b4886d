"""A chat session with a folder's guide and signed thinking, as 0.3 stores them, opens in later releases."""

import json
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, call, say, system_of

SAMPLE = Path(__file__).with_name("samples") / "0.3"
GUIDE = "Indent with tabs."


@pytest.fixture
def bench(bench, with_store):
    bench.without_container().configure(embedConfig={"type": "none"})
    bench.write({"api/AGENTS.md": f"{GUIDE}\n", "api/a.txt": "a\n"})
    return with_store(bench, SAMPLE)


async def test_the_thinking_and_the_changes_open(bench):
    async with bench.runner() as runner:
        stored = [entry.message.provider for entry in runner.history.entries if entry.message.provider]
        assert [each.fields["thinking"][0]["block"]["signature"] for each in stored] == ["1", "2", "3"]
        assert runner.changes.changed_paths() == ("api/b.txt",)


async def test_the_guide_is_not_given_twice_and_outlives_a_compaction(bench):
    with ModelServer([call("readFile", path="api/a.txt"), *[say("ok")] * 5]) as server:
        async with bench.use(server).runner() as runner:
            await runner.run_turn("Read it again")
            assert json.dumps(server.requests[-1]).count(GUIDE) == 1
            await runner.compact()
            await runner.run_turn("Go on")
    assert GUIDE in system_of(server.requests[-1])
