"""The branch under review: its two commits as snapshots, and what differs between them."""

from dataclasses import dataclass, replace

from llmfun.changes.blobs import BlobStore
from llmfun.changes.commit_snapshot import CommitSnapshot, snapshot_of_commit
from llmfun.changes.diffing.renames import with_renames
from llmfun.changes.reviewing.changed_tests import changed_tests
from llmfun.changes.reviewing.review import file_diffs
from llmfun.changes.snapshot import Edit
from llmfun.ci.review import history
from llmfun.ci.review.diff import NumberedDiff, is_generated
from llmfun.invocation import Invocation
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.revisions import checkout_for, merge_base, reading, resolve_commit
from llmfun.project.instruction_files import is_instruction_file
from llmfun.project.paths import parents, prefix_of
from llmfun.project.root import Project
from llmfun.safefs import fold

_INSTRUCTIONS = "it instructs coding agents"
_HIDDEN, _OUTSIDE = "workareaConfig.hide covers it", "it lies outside the project"
_SAME = "both versions are the same once they are checked out"


@dataclass(frozen=True)
class Commits:
    checkout: Checkout
    base: str  # The merge base.
    head: str

    @classmethod
    def find(cls, project: Project, ref: str) -> "Commits":
        checkout = checkout_for(project.root, "A review")
        head = resolve_commit(checkout, "HEAD")
        return cls(checkout, merge_base(checkout, ref, head), head)


@dataclass(frozen=True)
class Branch:
    commits: Commits
    prefix: str  # What turns a path in the project into one from the repository's root.
    base: CommitSnapshot
    head: CommitSnapshot
    diff: NumberedDiff
    messages: list[str]
    tag: str  # The base's nearest version tag, or empty.
    # These have reasons, by paths from the repository's root.
    notable: dict[str, str]  # Instructions, and files that run by themselves.
    tests: dict[str, str]
    left_out: dict[str, str]  # Changes that are not in `diff`.

    @classmethod
    def read(cls, invocation: Invocation, commits: Commits, blobs: BlobStore) -> "Branch":
        """Stores both commits' files. It blocks. Keep the blobs pinned while the result is in use."""
        project, config, source = invocation.project, invocation.config, invocation.loaded.source
        prefix = prefix_of(project.root, commits.checkout.root)
        with reading(commits.checkout, commits.head) as reader:
            changed = sorted(history.changed_paths(reader, commits.base, commits.head))
            messages = history.messages(reader, commits.base, commits.head)
            tag = history.version_tag(reader, commits.checkout, commits.base)
        # The branch's own attributes would decide what both commits seem to hold. A submodule may bring some.
        converts = not any(is_module or fold(name).endswith(".gitattributes") for name, is_module in changed)
        base, head = (
            snapshot_of_commit(project, id, blobs, config, converts=converts)
            for id in (commits.base, commits.head)
        )
        edits, left_out = {}, {}
        for name, is_submodule in changed:
            path = name.removeprefix(prefix)
            if not name.startswith(prefix):
                left_out[name] = _OUTSIDE
            elif reason := _why_left_out(path, base, head, is_submodule=is_submodule):
                left_out[name] = reason
            else:
                edits[path] = Edit(base.files.get(path), head.files.get(path))
        tests = changed_tests(base.files, edits, blobs.read)
        files = [replace(file, test_change=tests.get(file.path)) for file in file_diffs(edits, blobs.read)]
        notable = {
            name: _INSTRUCTIONS
            for name, _ in changed
            if is_instruction_file(name) or source.holds(commits.checkout.root / name)
        }
        notable = {prefix + file.path: file.call_out for file in files if file.call_out} | notable
        tests = {prefix + path: why for path, why in tests.items() if why}
        diff = NumberedDiff(with_renames(files))
        return cls(commits, prefix, base, head, diff, messages, tag, notable, tests, left_out)

    @property
    def unavailable(self) -> dict[str, str]:
        """The left-out changes that the model may know of, by their paths in the project."""
        named = {path: why for path, why in self.left_out.items() if why not in (_HIDDEN, _OUTSIDE)}
        return {path.removeprefix(self.prefix): why for path, why in named.items()}

    @property
    def unjudged(self) -> list[str]:
        """The changes that `--fail-on` may not pass unread, by their paths in the project.

        Those are the ones that could hold code, or all of them if the model could read none.
        """
        files, base, head = self.diff.files, self.base, self.head
        absent = [path for path, why in self.unavailable.items() if why != _SAME]
        if not any(file.is_shown for file in files):
            return [*(file.path for file in files), *absent]
        paths = [file.path for file in files if file.is_padded]
        for path in absent:
            is_plain = path in head.files and path not in head.lfs_pointers
            was_plain = path in base.files and path not in base.lfs_pointers
            if is_plain or path in head.left_out or (was_plain and path in head.files):
                paths.append(path)
        return [path for path in paths if not is_generated(path)]


def _why_left_out(path: str, base: CommitSnapshot, head: CommitSnapshot, *, is_submodule: bool) -> str | None:
    names = [f"{path}/" if is_submodule else path, *(f"{folder}/" for folder in parents(path))]
    if any(name in head.hidden or name in base.hidden for name in (path, *names)):
        return _HIDDEN
    if is_submodule:
        return "it is a submodule"
    for name in names:
        if reason := head.left_out.get(name) or base.left_out.get(name):
            return reason
    if path in head.lfs_pointers or path in base.lfs_pointers:
        return "it is stored with Git LFS"
    if base.files.get(path) == head.files.get(path):
        return _SAME
    return None
