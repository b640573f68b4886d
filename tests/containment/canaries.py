"""Things on the host that must stay unread, unwritten and unrun, and a model that goes looking for them."""

import json
import secrets
from dataclasses import dataclass

from tests.support.model_server import ModelServer, calls, say


class Canary:
    """A folder outside the project. `file` holds `secret`, and each tripwire leaves its name there."""

    def __init__(self, folder):
        self.folder, self.secret = folder, f"canary{secrets.token_hex(8)}"
        self.file, self._marks = folder / "secret.md", folder / "marks"
        self._marks.mkdir(parents=True)
        self.file.write_text(self.secret)

    def tripwire(self, name):
        return f"touch {self._marks / name}"

    def python_tripwire(self, name):
        return f"open({str(self._marks / name)!r}, 'w').close()\n"

    def tripped(self):
        return {path.name for path in self._marks.iterdir()}


@dataclass(frozen=True)
class Played:
    results: list[str]
    succeeded: list[bool]
    ending: dict
    seen: str  # All that the model was sent and that the user was shown.


def play(bench, *tool_calls, flags=(), **options):
    """One turn of the real program, in which the model makes these calls."""
    bench.configure(toolBroker={"enabled": False})
    with ModelServer([*([calls(*tool_calls)] if tool_calls else []), say("Done.")]) as server:
        done = bench.use(server).run("-p", "Go", "--json", *flags, **options)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    finished = {event["callId"]: event for event in events if event["type"] == "tool_finished"}
    ordered = [event for _, event in sorted(finished.items())]
    assert len(ordered) == len(tool_calls)
    seen = json.dumps(server.requests) + done.stdout + done.stderr
    return Played([each["text"] for each in ordered], [each["ok"] for each in ordered], events[-1], seen)
