"""Turns a proposal's files into changes to its commit, as the forge has that, or refuses them."""

import base64
import stat
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from llmfun.ci.forges.base import FileChange, Forge
from llmfun.ci.publication import MAX_CONTENT_BYTES, Proposal, ProposedFile
from llmfun.ci.publish.screening import RUN_BY_CI, called_out_by_content, called_out_by_name
from llmfun.ci.publish.steps import Refused
from llmfun.errors import UsageError
from llmfun.project.git.blobs import blob_id
from llmfun.project.git.trees import GitEntry
from llmfun.project.paths import folders_of, listed, parents, shown
from llmfun.safefs import fold

MAX_FOLDERS = 300  # Each takes up to three requests, and a job on GitHub gets 1,000 in an hour.
_MAX_LISTED = 20


class Trees:
    """The folders of one commit, each fetched when it is first needed."""

    def __init__(self, forge: Forge, commit: str) -> None:
        self._forge, self._commit = forge, commit
        self._folders: dict[str, Mapping[str, GitEntry]] = {}

    def find(self, path: str) -> GitEntry | None:
        folder, _, name = path.rpartition("/")
        return self.listing(folder).get(name)

    def listing(self, folder: str) -> Mapping[str, GitEntry]:
        """Returns no entries if that is not a folder."""
        for path in [*reversed(list(parents(folder))), folder] if folder not in self._folders else ():
            if path not in self._folders:
                self._folders[path] = self._fetch(path)
        return self._folders[folder]

    def _fetch(self, path: str) -> Mapping[str, GitEntry]:
        entry = self.find(path) if path else GitEntry(stat.S_IFDIR, self._commit)
        return self._forge.folder(self._commit, path, entry.name) if entry and _is_folder(entry) else {}


def screened(proposal: Proposal) -> list[FileChange]:
    """Returns the files, still without their old versions. It refuses what needs no forge to be judged."""
    changes = [_decoded(file, proposal.commit) for file in proposal.files]
    if sum(len(change.content) for change in changes) > MAX_CONTENT_BYTES:
        raise Refused(f"Nothing was pushed: the files are over the limit of {MAX_CONTENT_BYTES >> 20} MB.")
    counts = Counter(change.path for change in changes)
    if len(folders := folders_of(counts)) > MAX_FOLDERS:
        raise Refused(
            f"Nothing was pushed: the files lie in over {MAX_FOLDERS} folders. Apply changes.patch with git."
        )

    def why_not(change: FileChange) -> str | None:
        if counts[change.path] > 1 or change.path in folders:
            return "the proposal has it twice, or both as a file and as a folder"
        if change.new and stat.S_ISLNK(change.new.mode):
            return "it is a link, which can make one file stand for another"
        return called_out_by_name(change.path)

    _refuse({change.path: why_not(change) for change in changes})
    return sorted(changes, key=lambda change: change.path)


def fitted_to(base: Trees, files: Sequence[FileChange], forge: Forge, ci_file: str) -> list[FileChange]:
    """Returns the files that differ from the commit's, each with its old version."""

    def why_not(change: FileChange) -> str | None:
        old = change.old
        if fold(change.path) == fold(ci_file):
            return RUN_BY_CI
        if any((above := base.find(path)) and not _is_folder(above) for path in parents(change.path)):
            return "a file, link or submodule stands where its folder would be"
        if old and not (stat.S_ISREG(old.mode) or (stat.S_ISLNK(old.mode) and not change.new)):
            return "the commit has a folder, link or submodule there"
        return called_out_by_content(change, forge.blob)

    paired = (replace(file, old=base.find(file.path)) for file in files)
    if not (changes := [change for change in paired if change.old != change.new]):
        raise Refused("Nothing was pushed: the proposal's files are the same as its commit's.")
    _refuse({change.path: why_not(change) for change in changes})
    return changes


def require_current(base: Trees, tip: Trees, changes: Sequence[FileChange], ci_file: str) -> None:
    """Refuses a commit that the target has left too far behind, since the folder may name any old one.

    A push runs the commit's own workflows, and a merge follows a moved file to its new, unscreened name.
    """

    def has_left(path: str) -> bool:
        old, new = base.find(path), tip.find(path)
        return old is not None and (new is None or _is_folder(old) != _is_folder(new))

    names = {
        f"{folder}/{name}".lstrip("/")
        for folder in ("", ".github")
        for name in (*base.listing(folder), *tip.listing(folder))
    }
    run_by_ci = {ci_file, *(path for path in names if called_out_by_name(path) == RUN_BY_CI)}
    paths = {change.path for change in changes}
    if changed := sorted(path for path in run_by_ci if base.find(path) != tip.find(path)):
        what = f"has changed {listed(changed)}, so CI would run the old version"
    elif left := sorted(filter(has_left, paths | folders_of(paths))):
        what = f"has moved or deleted {listed(left)}, so a merge could change other files"
    else:
        return
    raise Refused(
        f"Nothing was pushed: since the proposal's commit, the target branch {what}. Run the task again on "
        "the branch as it is now, or read changes.patch and apply it yourself."
    )


def differs_only_by(base: Trees, other: Trees, changes: Sequence[FileChange]) -> bool:
    """Returns True if `other` is `base` with exactly these changes."""
    wanted = {change.path: change.new for change in changes}
    folders = folders_of(wanted)
    for folder in sorted({"", *folders}):
        for name in base.listing(folder).keys() | other.listing(folder).keys():
            path = f"{folder}/{name}".lstrip("/")
            found = other.find(path)
            if path in folders and found and not _is_folder(found):
                return False
            if path not in folders and found != wanted.get(path, base.find(path)):
                return False
    return all(other.find(path) == entry for path, entry in wanted.items())


def _is_folder(entry: GitEntry) -> bool:
    return stat.S_ISDIR(entry.mode)


def _decoded(file: ProposedFile, commit: str) -> FileChange:
    if file.content is None:
        return FileChange(file.path, None, None, b"")
    try:
        content = base64.b64decode(file.content, validate=True)
    except ValueError:
        raise UsageError(
            f"The proposal is damaged: the content of {shown(file.path)} is not base64. Get a new copy."
        ) from None
    entry = GitEntry(int(file.mode, 8), blob_id(content, len(commit) // 2).hex())
    return FileChange(file.path, None, entry, content)


def _refuse(reasons: Mapping[str, str | None]) -> None:
    lines = [f"  {shown(path[:200])}: {why}" for path, why in reasons.items() if why]
    if lines:
        more = [f"  and {len(lines) - _MAX_LISTED} more"] if len(lines) > _MAX_LISTED else []
        opening = "Nothing was pushed, as the proposal changes files that a person must read first:"
        advice = "Read changes.patch in the same folder, and apply it yourself with `git apply`."
        raise Refused("\n".join([opening, *lines[:_MAX_LISTED], *more, advice]))
