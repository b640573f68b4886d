"""Notices llmfun waiting for a file lock on the event loop, where that would freeze everything else."""

import asyncio
import fcntl
import inspect
import sys
import traceback
from pathlib import Path

import llmfun
from llmfun.changes.log import ChangeLog

_SOURCE = str(Path(llmfun.__file__).parent)
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def watch(patch, report):
    """`patch` is a `setattr`, and `report` gets the stack of each offence."""
    flock, reading = fcntl.flock, ChangeLog.reading

    def watched_flock(file, operation):
        if not operation & (fcntl.LOCK_NB | fcntl.LOCK_UN):
            _check(report)
        return flock(file, operation)

    def watched_reading(log):
        _check(report)  # It waits for any thread that is waiting for the file.
        return reading(log)

    patch(fcntl, "flock", watched_flock)
    patch(ChangeLog, "reading", watched_reading)


def _check(report):
    """A test may call blocking code from its own coroutine, so the nearest coroutine or callback decides."""
    if asyncio._get_running_loop() is None:
        return
    frame = sys._getframe()
    while not frame.f_code.co_flags & _ASYNC and frame.f_back.f_code is not asyncio.Handle._run.__code__:
        frame = frame.f_back
    if frame.f_code.co_filename.startswith(_SOURCE):
        report("".join(traceback.format_stack(limit=10)))
