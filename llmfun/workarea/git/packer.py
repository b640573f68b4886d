"""Runs `pack_history`, for a large repository in a child process.

The child works on another core while the files are copied, and its memory is given back when it ends.
"""

import asyncio
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self, cast

from llmfun.aio import in_stoppable_thread
from llmfun.project.git.files import UnreadableGit
from llmfun.workarea.git.history import HiddenHistory
from llmfun.workarea.git.objects import SpooledFile
from llmfun.workarea.git.selection import PackedHistory, PackRequest, pack_history

_BUFFER_BYTES = 1 << 20
_CHILD = "import sys; sys.path.append(sys.argv[2]); from llmfun.workarea.git.child import serve; serve()"


class HistoryPacker:
    """Packs one request's objects into a temporary file. Close it to end the work and delete the file."""

    def __init__(self, request: PackRequest, *, in_child: bool) -> None:
        """Starts the child, which can block."""
        self.request = request
        self._child: subprocess.Popen[bytes] | None = None
        with ExitStack() as stack:
            spool = stack.enter_context(
                tempfile.TemporaryFile(buffering=_BUFFER_BYTES, dir=request.cache.parent)
            )
            self._spool = cast(BinaryIO, spool)
            if in_child:
                self._outcome = stack.enter_context(tempfile.TemporaryFile(dir=request.cache.parent))
                with suppress(OSError):  # A thread can do the same work.
                    self._child = self._start_child(stack)
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def result(self) -> PackedHistory:
        """Raises `UnreadableGit` or `HiddenHistory`."""
        # A child may be unable to run at all, as where Python is embedded in another program.
        if not self._child or (status := await asyncio.to_thread(self._child.wait)) > 0:
            return await in_stoppable_thread(lambda: pack_history(self.request, self._spool))
        if status:
            raise UnreadableGit(f"the process that reads it was ended by signal {-status}")
        self._outcome.seek(0)
        outcome: PackedHistory | HiddenHistory | str = await asyncio.to_thread(pickle.load, self._outcome)
        if isinstance(outcome, PackedHistory):
            return outcome
        raise UnreadableGit(outcome) if isinstance(outcome, str) else outcome

    def chunks(self, file: SpooledFile) -> Iterator[bytes]:
        for start in range(file.start, file.end, _BUFFER_BYTES):
            yield os.pread(self._spool.fileno(), min(_BUFFER_BYTES, file.end - start), start)

    def _start_child(self, stack: ExitStack) -> "subprocess.Popen[bytes]":
        # It sees the standard library and this very llmfun, and no PYTHONPATH, which may name the project.
        options = "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"
        child = subprocess.Popen(
            [sys.executable, *options, "-c", _CHILD, str(self._spool.fileno()), Path(__file__).parents[3]],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=self._outcome,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._spool.fileno()],
            cwd="/",
            start_new_session=True,
        )
        stack.enter_context(child)
        stack.callback(child.kill)
        with open(cast(BinaryIO, child.stdin).fileno(), "wb", closefd=False) as pipe:
            pickle.dump(self.request, pipe)
        return child
