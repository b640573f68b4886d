import json
import random
import time

import pytest

from llmfun.sessions.history import History
from tests.support.model_server import call, say
from tests.support.soak import Soak

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


async def test_2000_steps_of_faults_in_a_small_window_lose_nothing_and_are_never_rejected(bench):
    soak = Soak(steps=2000, seed=1)
    server, entries = await soak.run(bench)
    assert server.rejections == []
    assert all(soak.counts.values())
    stored = iter(entry.message.content for entry in entries)
    assert [text for text in soak.acknowledged if text not in stored] == []
    assert len({entry.id for entry in entries}) == len(entries)


def test_kill_9_at_100_points_of_a_run_loses_nothing_that_was_acknowledged(bench, serve):
    dice, written = random.Random(2), iter(range(1_000_000))
    server = serve(lambda _: call("writeFile", path=f"f{(n := next(written))}", content=str(n)))
    replies, files = 0, set()
    for _ in range(100):
        with bench.start("-p", "Write", "--json", fork=True) as process:
            seen = [json.loads(process.stdout.readline()) for _ in range(dice.randint(1, 12))]
            time.sleep(dice.random() * 0.01)
            process.kill()
        replies += sum(event["type"] == "replied" for event in seen)
        files.update(path for event in seen if event["type"] == "files_changed" for path in event["paths"])
        assert all(event["type"] != "result" for event in seen), seen
        server.requests.clear()
    serve([say("Back")])
    assert files
    assert set(bench.events("-p", "Again")[-1]["changedFiles"]) >= files
    entries = History(bench.invocation().sessions.find(None).history_path).entries
    assert sum(entry.kind == "reply" for entry in entries) > replies
    assert len({entry.turn for entry in entries if entry.kind == "task"}) == 101
