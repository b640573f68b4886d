"""Builds a scratch `.git` from what the host sends, and brings it up to date when the user's has changed."""

import json
import os
import re
import shlex
import shutil
import threading
from collections.abc import Iterable
from typing import NamedTuple

from llmfun_worker.protocol import Done, GitStatus, GitStatusRequest, GitUpdateRequest, Refusal
from llmfun_worker.runtime.calls import Call, Cancelled
from llmfun_worker.tree.git_command import OWN, GitCommand, split_records
from llmfun_worker.tree.git_filters import Pins, fallback_attributes, filter_settings
from llmfun_worker.tree.git_index import (
    INCOMING,
    NEW_INDEX,
    HostEntry,
    commit_baseline,
    forget_baseline,
    write_index,
)
from llmfun_worker.tree.git_replay import outdated, replay, restage, staged_by_agent
from llmfun_worker.tree.write import delete, write_files

_FINISHED = ".git/llmfun-scratch"
_SENT, _HOST_INDEX, _ENTRIES = f"{OWN}/sent.json", f"{OWN}/host-index", f"{OWN}/entries"
_ATTRIBUTES = f"{OWN}/attributes"
_PARTIAL = f"{OWN}/partial"  # The host stores it once it has left objects out. It holds the reason.
_SYMBOLIC = "ref: "
_MAX_REFRESHED = 5000  # Reading more files is left to the first command that needs it.
# The host may give up on a history, and ask for a baseline, while the history is still being written.
_BUILDING = threading.Lock()


class _Sent(NamedTuple):
    """What the host last sent. Whatever differs from it in the repository is the agent's doing."""

    stamp: str = ""
    objects: str = ""
    scope: str = ""
    head: str | None = None
    branch: str | None = None
    refs: dict[str, str] = {}  # noqa: RUF012 - it is never changed
    files: tuple[str, ...] = ()
    nested: tuple[str, ...] = ()
    tips: tuple[str, ...] = ()  # Every commit that was ever sent as HEAD or as a branch.

    @classmethod
    def load(cls, folder: str = "") -> "_Sent | None":
        try:
            with open(os.path.join(folder, _SENT), "rb") as file:
                return cls(**json.load(file))
        except (OSError, ValueError, TypeError):
            return None


def host_tips() -> list[str] | None:
    """Returns every commit that the host has sent as HEAD or a branch, or None if it has made no `.git`.

    The agent's own commits are those that none of them reaches.
    """
    return list(sent.tips) if (sent := _Sent.load()) else None


@GitStatusRequest.handler
def git_status(request: GitStatusRequest, call: Call) -> GitStatus:
    sent = {folder: _Sent.load(folder) or _Sent() for folder in request.folders}
    return GitStatus(
        has_git=call.spawn(["sh", "-c", "command -v git"]).wait() == 0,
        stamps={folder: each.stamp for folder, each in sent.items()},
        objects={folder: each.objects for folder, each in sent.items()},
    )


@GitUpdateRequest.handler
def git_update(request: GitUpdateRequest, call: Call) -> Done:
    cancelled = call.cancellation()
    with _BUILDING:
        if cancelled.is_set():
            raise Cancelled("The operation was cancelled.")
        try:
            _Update(request, call).run()
        except OSError as error:
            raise Refusal(f"its files could not be written: {error}") from error
    return Done()


class _Update:
    def __init__(self, request: GitUpdateRequest, call: Call) -> None:
        self._request, self._call = request, call
        self._git = GitCommand(call, request.folder)

    def run(self) -> None:
        request, git = self._request, self._git
        before = self._open()
        self._clear(INCOMING)
        write_files(self._call, under=os.path.join(request.folder, INCOMING))
        files = self._install(before or _Sent())
        head = self._index((before or _Sent()).head)
        refs = dict(request.refs) | (
            {f"refs/heads/{request.branch}": head} if request.branch and head else {}
        )
        if request.baseline_tag and head:
            refs[f"refs/tags/{request.baseline_tag}"] = head
        if os.path.exists(git.path(NEW_INDEX)):
            shutil.copy2(git.path(NEW_INDEX), git.path(f"{INCOMING}/host-index"))
        if before:
            self._follow(before, head, refs)
        else:
            self._start(head, refs)
        self._move(f"{INCOMING}/host-index", _HOST_INDEX)
        self._move(f"{INCOMING}/entries", _ENTRIES)
        branches = [value for name, value in refs.items() if not name.startswith("refs/tags/")]
        tips = {*(before or _Sent()).tips, head, *branches}
        sent = _Sent(
            *(request.stamp, request.objects, request.scope, head, request.branch, refs, files),
            nested=tuple(request.nested),
            tips=tuple(sorted(tip for tip in tips if tip and not tip.startswith(_SYMBOLIC))),
        )
        git.write(_SENT, json.dumps(sent._asdict()))
        git.write(_FINISHED, "")
        self._clear(INCOMING)

    def _open(self) -> _Sent | None:
        """Returns what was sent before. Makes an empty repository, and returns None, if none can be kept."""
        git, before = self._git, _Sent.load(self._request.folder)
        if not before and os.path.exists(git.path(_FINISHED)):
            before = self._adopt()
        if before and before.scope == self._request.scope and os.path.exists(git.path(".git/HEAD")):
            return before
        for folder in set(before.nested if before else ()).difference(self._request.nested):
            self._clear(f"{folder}/.git")
        self._clear(".git")
        for name in ("objects/pack", "objects/info", "refs/heads", "refs/tags"):
            os.makedirs(git.path(f".git/{name}"))
        settings = [
            ("core.repositoryFormatVersion", "0"),
            ("core.logAllRefUpdates", "true"),
            ("gc.auto", "0"),
        ]
        if self._request.hash_name != "sha1":
            settings[:1] = [(settings[0][0], "1"), ("extensions.objectFormat", self._request.hash_name)]
        git.write(".git/config", _config_text(settings))
        git.write(".git/HEAD", f"{_SYMBOLIC}refs/heads/{self._request.branch or 'main'}\n")
        return None

    def _adopt(self) -> _Sent | None:
        """Describes a `.git` that llmfun 0.1 made, in which the reflog begins with the host's commit."""
        git = self._git
        if len(first := git.read(".git/logs/HEAD").split(maxsplit=2)) < 2:
            return None
        head, branch = first[1].decode(), git.line("symbolic-ref", "--short", "HEAD", check=False) or None
        if git.read(f".git/refs/heads/{self._request.branch}"):  # The agent may be on a branch of its own.
            branch = self._request.branch
        git.run("read-tree", head, index=_HOST_INDEX, check=False)
        return _Sent(head=head, branch=branch, refs={f"refs/heads/{branch}": head}, tips=(head,))

    def _install(self, before: _Sent) -> tuple[str, ...]:
        """Puts the objects, files and settings in place. Returns the names of the files."""
        git, request = self._git, self._request
        for name in sorted(_files_in(git.path(f"{INCOMING}/store")), key=lambda name: name.endswith(".idx")):
            self._move(f"{INCOMING}/store/{name}", f".git/{name}")
        cut = set(git.read(".git/shallow").split()) - set(git.read(f"{INCOMING}/files/shallow").split())
        files = _files_in(git.path(f"{INCOMING}/files"))
        for name in set(before.files).difference(files):
            git.remove(f".git/{name}")
        for name in files:
            self._move(f"{INCOMING}/files/{name}", f".git/{name}")
        if still_cut := b"".join(commit + b"\n" for commit in cut if self._lacks_parent(commit.decode())):
            git.write(".git/shallow", git.read(".git/shallow") + still_cut)
        settings = [*request.settings.items(), *filter_settings(git, request.filters)]
        if os.path.exists(git.path(_PARTIAL)):
            settings += self._as_partial_clone()
        git.write(f"{OWN}/config", _config_text([*settings, ("core.attributesFile", git.path(_ATTRIBUTES))]))
        # It comes first, so that a value which the agent sets is the one in force.
        if not (config := git.read(".git/config")).startswith(line := b"[include]\n\tpath = llmfun/config\n"):
            git.write(".git/config", line + re.sub(rb"(?m)^\tfilemode = true\n", b"", config))
        git.write(_ATTRIBUTES, git.read(f"{INCOMING}/attributes"))
        return tuple(files)

    def _as_partial_clone(self) -> list[tuple[str, str]]:
        """Tells git that objects are missing on purpose. Returns the settings of a remote that says why.

        Git excuses only what the objects in a promisor pack refer to, so all objects are put in such packs.
        """
        git, objects = self._git, self._git.path(".git/objects")
        if loose := [name for name in _files_in(objects) if re.fullmatch("[0-9a-f]{2}/[0-9a-f]+", name)]:
            feed = "".join(f"{name.replace('/', '')}\n" for name in loose).encode()
            git.run("pack-objects", "-q", "--window=0", f"{objects}/pack/pack", feed=feed)
            git.run("prune-packed", "-q")
        for name in os.listdir(f"{objects}/pack"):
            if name.endswith(".pack"):
                git.write(f".git/objects/pack/{name.removesuffix('.pack')}.promisor", "")
        explain = f"cat {shlex.quote(git.path(_PARTIAL))} >&2; exit 1 #"
        remote = {"promisor": "true", "url": git.root, "uploadpack": explain, "skipFetchAll": "true"}
        return [(f"remote.llmfun.{key}", value) for key, value in remote.items()]

    def _lacks_parent(self, commit: str) -> bool:
        header = self._git.run("cat-file", "commit", commit, check=False).partition(b"\n\n")[0]
        parents = b"".join(re.findall(rb"(?m)^parent (.*\n)", header))
        found = self._git.run("cat-file", "--batch-check", feed=parents, check=False)
        return found.count(b" commit ") < parents.count(b"\n")

    def _index(self, earlier: str | None) -> str | None:
        """Writes the host's index as `NEW_INDEX`. Returns the commit that stands for the host's HEAD."""
        git, request = self._git, self._request
        records = split_records(git.read(f"{INCOMING}/entries"))
        if request.is_baseline:
            return commit_baseline(git, records, list(request.nested), earlier)
        forget_baseline(git)
        entries = [HostEntry.parse(record) for record in records]
        unknown = write_index(git, entries, request.hash_name)
        has_attributes = any(entry.path.endswith(b".gitattributes") for entry in entries) or any(
            map(git.read, (_ATTRIBUTES, ".git/info/attributes", ".gitattributes"))
        )
        known = set(split_records(git.read(_ENTRIES))) if self._converts_as_before(entries) else set()
        Pins(git, request.filters, request.hash_name).add(
            [entry for entry, record in zip(entries, records, strict=True) if record not in known],
            has_attributes=has_attributes,
            prefers_crlf=(
                request.settings["core.autocrlf"] == "true",
                request.settings["core.eol"] == "crlf",
            ),
        )
        git.write(_ATTRIBUTES, fallback_attributes(git) + git.read(_ATTRIBUTES))
        if 0 < unknown <= _MAX_REFRESHED:
            git.run("update-index", "-q", "--unmerged", "--refresh", index=NEW_INDEX, check=False)
        return request.head

    def _converts_as_before(self, entries: list[HostEntry]) -> bool:
        """Returns True if nothing that decides how git converts files has changed since the last update."""
        git, request = self._git, self._request
        own = [entry.id for entry in entries if entry.path.endswith(b".gitattributes")]
        outer = [git.read(name) for name in (_ATTRIBUTES, ".git/info/attributes")]
        rules = ascii([request.settings, request.filters, own, outer]).encode()
        if not (same := git.read(f"{OWN}/conversions") == rules):
            git.remove(_ENTRIES)
            git.write(f"{OWN}/conversions", rules)
        return same

    def _start(self, head: str | None, refs: dict[str, str]) -> None:
        git = self._git
        packed = "".join(f"{value} {name}\n" for name, value in refs.items() if name.startswith("refs/tags/"))
        git.write(".git/packed-refs", packed)
        for name, value in refs.items():
            if not name.startswith("refs/tags/"):
                git.write(f".git/{name}", f"{value}\n")
        if head and not self._request.branch:
            git.write(".git/HEAD", f"{head}\n")
        self._move(NEW_INDEX, ".git/index")

    def _follow(self, before: _Sent, head: str | None, refs: dict[str, str]) -> None:
        """Moves the refs that the agent has not, and HEAD too, unless the agent has gone to other history."""
        git, branch = self._git, self._request.branch
        tip = git.line("rev-parse", "--verify", "HEAD", check=False) or None
        current = git.line("symbolic-ref", "HEAD", check=False) or None
        on_host_branch = current == (before.branch and f"refs/heads/{before.branch}")
        builds_on_host = not before.head or (
            tip and git.line("merge-base", before.head, tip, check=False) == before.head
        )
        if not (on_host_branch or builds_on_host):
            self._move_refs(before.refs, refs, current)
            return
        unapplied = set(split_records(git.read(f"{INCOMING}/unapplied")))
        staged = staged_by_agent(git, _HOST_INDEX, before.head, tip, unapplied)
        pending = unapplied.union(split_records(git.read(f"{INCOMING}/committed")))
        dropped = outdated(git, before.head, tip, pending)
        if head != before.head or dropped:
            sent = [*before.tips, *filter(None, [head])]
            tip = replay(git, tip, sent, head, unapplied, dropped) if tip else head
        restage(git, head, tip, staged)
        target = (branch and f"refs/heads/{branch}") if on_host_branch else current
        old_refs = dict(before.refs)
        if current and current != target:  # It comes back, without the agent's commits, if the host sends it.
            git.run("update-ref", "-d", current)
            old_refs.pop(current, None)
        self._move_refs(old_refs, refs, target)
        if tip:
            git.run("update-ref", "--no-deref", "-m", "Follow the user's checkout", target or "HEAD", tip)
        if target:
            git.run("symbolic-ref", "HEAD", target)
        self._move(NEW_INDEX, ".git/index")

    def _move_refs(self, old: dict[str, str], new: dict[str, str], spared: str | None) -> None:
        git = self._git
        if not (names := {name for name in old.keys() | new if old.get(name) != new.get(name)} - {spared}):
            return
        shape = "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
        now = dict(line.split(" ", 1) for line in git.line("for-each-ref", shape).split("\n") if line)
        names = {name for name in names if now.get(name) in (old.get(name), None)}
        pointers = {name for name in names if new.get(name, "").startswith(_SYMBOLIC)}
        removals = [f"delete {name}\n" for name in names if name not in new]
        updates = [f"update {name} {new[name]}\n" for name in names - pointers if name in new]
        for lines in filter(None, (removals, updates)):  # A removal may make room for a folder of refs.
            git.run("update-ref", "--no-deref", "--stdin", feed=os.fsencode("".join(lines)))
        for name in pointers:
            git.run("symbolic-ref", name, new[name].removeprefix(_SYMBOLIC))

    def _move(self, source: str, target: str) -> None:
        """Puts `source` in the place of `target`. If there is no source, there is no target afterwards."""
        if os.path.exists(self._git.path(source)):
            os.makedirs(os.path.dirname(self._git.path(target)), exist_ok=True)
            os.replace(self._git.path(source), self._git.path(target))
        else:
            self._git.remove(target)

    def _clear(self, name: str) -> None:
        if os.path.lexists(self._git.path(name)):
            delete(self._git.path(name))


def _files_in(folder: str) -> list[str]:
    return [f"{top}/{name}"[len(folder) + 1 :] for top, _, names in os.walk(folder) for name in names]


def _config_text(settings: Iterable[tuple[str, str]]) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines.append(f"[{section}{subsection and ' ' + quoted(subsection)}]\n\t{name} = {quoted(value)}\n")
    return "".join(lines)
