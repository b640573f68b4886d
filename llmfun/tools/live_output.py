"""Turns a running command's output into `ToolOutput` events, at a rate that no command can raise."""

import asyncio
import codecs

from llmfun.events import ToolOutput
from llmfun.sandbox.base import Stream
from llmfun.tools.registry import ToolContext

INTERVAL_SECONDS = 0.1
EVENT_BYTES = 4096
TOTAL_BYTES = 1 << 20
_SKIPPED = "\n[... output skipped ...]\n"
_ENDED = "\n[... live output ends here; the command goes on ...]\n"


class LiveOutput:
    """Call it with each piece of output. Each interval gives at most one event, with the newest bytes."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._pending = b""
        self._skipped = False
        self._sent = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, stream: Stream, data: bytes) -> None:
        if self._sent >= TOTAL_BYTES:
            return
        self._skipped |= len(self._pending) + len(data) > EVENT_BYTES
        self._pending = (self._pending + data[-EVENT_BYTES:])[-EVENT_BYTES:]
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(INTERVAL_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer is None:
            return
        self._timer.cancel()
        self._sent += len(self._pending)
        text = (_SKIPPED if self._skipped else "") + self._decoder.decode(self._pending)
        if self._sent >= TOTAL_BYTES:
            text += _ENDED
        self._timer, self._pending, self._skipped = None, b"", False
        self._context.emit(ToolOutput(self._context.call_id, text, agent=self._context.agent))
