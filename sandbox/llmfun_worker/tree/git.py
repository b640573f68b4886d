"""Builds a scratch `.git` with the image's own git, from the host's history or as one baseline commit."""

import functools
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from llmfun_worker.runtime.operations import Call, Cancelled, Operation, Refusal, operation
from llmfun_worker.tree.write import delete, tree_place, write_all

_FINISHED = ".git/llmfun-scratch"
# Every blob goes into one pack, uncompressed: several times faster than a loose object for each file.
_BULK = ("-c", "core.bigFileThreshold=0", "-c", "pack.compression=0", "-c", "core.looseCompression=0")
_BUILDING = threading.Lock()


def _alone(build: Operation) -> Operation:
    """The host may give up on a history and ask for a baseline while the first is still at work in `.git`."""

    @functools.wraps(build)
    def wait_and_build(call: Call) -> dict[str, Any]:
        cancelled = threading.Event()
        call.on_cancel(cancelled.set)
        with _BUILDING:
            if cancelled.is_set():
                raise Cancelled("The operation was cancelled.")
            return build(call)

    return wait_and_build


@operation
def git_status(call: Call) -> dict[str, Any]:
    return {"wanted": not os.path.exists(_FINISHED) and _has_git(call)}


@operation
@_alone
def git_history(call: Call) -> dict[str, Any]:
    """The input is the files of the objects that the commit `head` reaches."""
    git = _Git(call)
    tree_place(call)
    if shallow := call.arguments["shallow"]:
        git.write(".git/shallow", "".join(f"{commit}\n" for commit in shallow))
    git.run(
        "update-ref", *([] if call.arguments["branch"] else ["--no-deref"]), "HEAD", call.arguments["head"]
    )
    git.run("read-tree", "HEAD")
    return git.finish()


@operation
@_alone
def git_baseline(call: Call) -> dict[str, Any]:
    """The input names the files to commit, each followed by a NUL."""
    git = _Git(call)
    git.run(*_BULK, "update-index", "--add", "--remove", "-z", "--stdin", feed=iter(call.read, b""))
    git.run(
        "commit", "--quiet", "--no-verify", "--allow-empty", "--message", "The project as llmfun found it"
    )
    return git.finish()


def _has_git(call: Call) -> bool:
    return call.spawn(["sh", "-c", "command -v git"]).wait() == 0


class _Git:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._folder = call.arguments["folder"] or "."
        if os.path.lexists(old := os.path.join(self._folder, ".git")):
            delete(old)
        os.makedirs(self._folder, exist_ok=True)
        self.run("init", "--quiet", "--template=")
        self.run("symbolic-ref", "HEAD", f"refs/heads/{call.arguments['branch'] or 'main'}")
        self.run("config", "gc.auto", "0")
        self.write(".git/info/exclude", "".join(f"{line}\n" for line in call.arguments["excludes"]))

    def run(self, *words: str, feed: Iterable[bytes] = ()) -> None:
        child = self._call.spawn(["sh", "-c", 'exec git "$@" >/dev/null', "sh", "-C", self._folder, *words])
        errors: list[bytes] = []
        reader = threading.Thread(
            target=lambda: errors.extend(iter(lambda: os.read(child.stderr, 4096), b""))
        )
        reader.start()
        # A git that stops reading has failed, and says why on its way out.
        with suppress(BrokenPipeError):
            for data in feed:
                write_all(child.stdin, data)
        child.end_input()
        status = child.wait()
        reader.join()
        if status:
            raise Refusal(f"git failed: {b''.join(errors)[-400:].decode(errors='replace').strip()}")

    def write(self, name: str, text: str) -> None:
        path = os.path.join(self._folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(os.fsencode(text))

    def finish(self) -> dict[str, Any]:
        self.write(_FINISHED, "")
        return {}
