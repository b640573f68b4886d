"""Runs one action for each line of input, in a child that is killed or runs out of disk on the way.

It answers with how the child ended, and how many system calls it made.
"""

import json
import os
import resource
import signal
import sys
from pathlib import Path

from llmfun.errors import LlmfunError
from tests.support.projects import agent_edits, open_changes

_FILE_METHODS = {"write", "writelines", "flush", "close", "__exit__", "open"}


def act(root, data_dir, action, kill_at=None, max_file_bytes=None):
    changes, calls = open_changes(Path(root), Path(data_dir)), 0

    def count(frame, event, function):
        nonlocal calls
        if event == "c_call" and _reaches_the_disk(function):
            calls += 1
            if calls == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.setprofile(count)
    if action == "apply":
        changes.apply()
    else:
        agent_edits(
            changes, {f"{action}-{'long' * 20}-{number}": action * 9 + str(number) for number in range(20)}
        )
    return calls


def _reaches_the_disk(function):
    return function.__name__ in _FILE_METHODS or (
        function.__module__ == "posix" and function.__name__ != "fspath"
    )


def main():
    for line in sys.stdin:
        if child := os.fork():
            if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL:
                print(json.dumps("killed"), flush=True)
            continue
        try:
            outcome = act(**json.loads(line))
        except Exception as error:
            outcome = str(error) if isinstance(error, LlmfunError) else f"crashed: {error!r}"
        print(json.dumps(outcome), flush=True)
        os._exit(0)


if __name__ == "__main__":
    main()
