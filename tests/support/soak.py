"""A long, seeded conversation in a small window, under every fault that a model server can have."""

import asyncio
import random
import time
from dataclasses import dataclass, field

from llmfun.events import Compacted, Replied, ToolFinished, ToolStarted
from tests.support.model_server import ModelServer, call, calls, cut_stream, fail, overflow, raw_call, say

WINDOW = 8192
FAULTS = (cut_stream(call("readFile", path="notes.txt")), cut_stream(), fail(429), fail(500), overflow())


@dataclass
class Soak:
    steps: int
    seed: int
    step_seconds: list = field(default_factory=list)
    acknowledged: list = field(default_factory=list)  # The text of each task, reply and result, once shown.
    counts: dict = field(
        default_factory=lambda: dict.fromkeys(("faults", "interrupts", "restarts", "compactions"), 0)
    )

    async def run(self, bench):
        """Returns the server, and the entries that a fresh start finds."""
        self._model_dice, self._user_dice = random.Random(self.seed), random.Random(-self.seed)
        self._replies = 0
        with ModelServer(self._reply, WINDOW, strict=True) as server:
            # The name tells llmfun that the strictest rules apply, which it would else learn from a refusal.
            bench.use(server).configure(model="devstral").write({"notes.txt": "a line of notes\n" * 80})
            while len(self.step_seconds) < self.steps:
                async with bench.app() as app, app.open_session(app.choose_session()) as runner:
                    app.bus.subscribe(lambda event, runner=runner: self._observe(event, runner))
                    await self._talk(runner)
                self.counts["restarts"] += 1
                server.requests.clear()
                server.visits.clear()
            async with bench.runner() as runner:
                return server, runner.history.entries

    async def _talk(self, runner):
        for _ in range(self._user_dice.randint(1, 8)):
            self._last_reply = None
            self.acknowledged.append(task := f"task {len(self.acknowledged)}")
            result = await runner.run_turn(task)
            assert result.status in ("finished", "interrupted", "failed", "error"), result
            assert not any(fault in (result.error or "") for fault in ("does not fit", "is a bug")), result

    def _observe(self, event, runner):
        if isinstance(event, Replied):
            now = time.perf_counter()
            if self._last_reply:
                self.step_seconds.append(now - self._last_reply)
            self._last_reply = now
        if isinstance(event, Replied | ToolFinished) and event.text:
            self.acknowledged.append(event.text)
        elif isinstance(event, ToolStarted) and self._user_dice.random() < 0.015:
            self.counts["interrupts"] += 1
            asyncio.get_running_loop().call_soon(runner.stop)
        elif isinstance(event, Compacted):
            self.counts["compactions"] += 1

    def _reply(self, body):
        dice = self._model_dice
        if dice.random() < 0.08:
            self.counts["faults"] += 1
            return dice.choice(FAULTS)
        if not body.get("tools"):
            return say("- " + "gist " * dice.randint(1, 900))
        self._replies += 1
        number, roll = self._replies, dice.random()
        if roll < 0.04:
            return say(f"answer {number}")
        if roll < 0.07:
            return dice.choice([raw_call("readFile", '{"path": "no'), say("", reasoning="only a thought")])
        options = (
            call("readFile", path="notes.txt", startLine=dice.randint(1, 80)),
            call("writeFile", path=f"file{number % 5}.txt", content=f"{number}\n" * dice.randint(1, 200)),
            call("executeCommand", command=f"seq {number} {number + dice.randint(1, 3000)}"),
        )
        return calls(say(f"reply {number} " * dice.randint(0, 60)), *dice.sample(options, dice.randint(1, 3)))
