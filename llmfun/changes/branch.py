"""Writes the changes as commits on a new branch. The checkout, its index and HEAD are only read.

Every commit is built and checked in memory first. Objects are then stored, and the ref comes last, so a
crash leaves at most objects that nothing reaches, which git cleans up by itself.
"""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from llmfun.changes.branch_trees import BranchTrees
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.reviewing.approval import Approved
from llmfun.changes.reviewing.render import Line
from llmfun.changes.reviewing.render_series import subject
from llmfun.changes.series import Series
from llmfun.changes.snapshot import Edit, Edits
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import ApplyRefused, UnsafeFile, UsageError
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.project.git.config import GitConfig
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.store import Deadline, ObjectReader
from llmfun.project.git.trees import ObjectBuilder, signature
from llmfun.project.git.writer import BranchTaken, RepositoryWriter, check_branch_name
from llmfun.project.paths import capped, listed, shown
from llmfun.text import counted

_SUBJECT_WIDTH = 72
_DEADLINE_SECONDS = 600
# The extensions that change nothing about loose objects and refs, or do so only with another value.
_EXTENSIONS = {"objectformat": "sha1", "refstorage": "files"} | dict.fromkeys(
    ("worktreeconfig", "partialclone", "preciousobjects", "relativeworktrees", "noop", "noop-v1")
)
_INSTEAD = "Use `llmfun apply`, and commit with git."


@dataclass(frozen=True)
class BranchRequest:
    name: str
    squash: bool = False
    message: str | None = None  # It implies `squash`.

    def __post_init__(self) -> None:
        check_branch_name(self.name)
        if self.message is not None and (not self.message.strip() or "\0" in self.message):
            raise UsageError(
                "The commit message is empty, or is not text. Give -m a message, or leave it out."
            )

    @classmethod
    def of(cls, name: str | None, squash: bool, message: str | None) -> "BranchRequest | None":
        """Returns the request that `apply`'s options make, or None if they name no branch."""
        if name is None and (squash or message is not None):
            raise UsageError("--squash and -m shape the commits on a new branch. Add --branch NAME.")
        return None if name is None else cls(name, squash, message)


@dataclass(frozen=True)
class WrittenBranch:
    name: str
    commits: tuple[tuple[str, str], ...]  # Each one's id and message, oldest first.
    files: tuple[FileDiff, ...]
    also_edited: tuple[str, ...] = ()  # The paths in which the user has uncommitted edits of other lines.

    def commit_lines(self) -> list[Line]:
        return [Line(f"{name[:12]} {subject(message)}".rstrip()) for name, message in self.commits]

    def summary(self) -> str:
        if not self.commits:
            return "Nothing to apply, so no branch was made."
        made = f"Made the branch {self.name} with {counted(len(self.commits), 'commit')}"
        merge = "git merge"
        if self.also_edited:  # A plain merge refuses to touch those files.
            made += f", without your uncommitted edits to {listed(self.also_edited)}"
            merge += " --autostash"
        return (
            f"{made}. Your checkout is untouched; `{merge} {shlex.quote(self.name)}` brings the changes in."
        )


def apply_to_branch(
    changes: ChangeSet, request: BranchRequest, paths: Sequence[str] = (), *, markers: bool = False
) -> WrittenBranch:
    """Makes the branch, or raises `ApplyRefused`. With no changes it makes none, and returns no commits.

    The changes stay unapplied, since the project does not have them until the user merges the branch.
    """
    with changes.approved(paths, markers=markers) as approved:
        if not approved.edits:
            return WrittenBranch(request.name, (), ())
        if approved.state.in_place:
            raise ApplyRefused(
                "No branch was made: these changes were made with --in-place, so your checkout already holds "
                "them. Commit them with git."
            )
        series = Series() if request.message else changes.approved_commits(approved)
        return _write(changes, request, approved, series)


def _write(changes: ChangeSet, request: BranchRequest, approved: Approved, series: Series) -> WrittenBranch:
    """Writes `series` on top of HEAD, and then the rest of the approved edits."""
    root, blobs, edits = changes.project.root, changes.blobs, approved.edits
    max_file_bytes = changes.config.workarea_config.max_file_mb * MEGABYTE
    if not (checkout := enclosing_checkout(root)):
        raise ApplyRefused(
            "No branch was made: the project is not in a git checkout, or its .git is a link or belongs to "
            "another folder. Use `llmfun apply` without --branch."
        )
    writer = RepositoryWriter(checkout)
    try:
        writer.check_layout()
        config = checkout.config()
        check_format(config)
        writer.check_free(request.name)
        author, committer = _people(config)
        with ObjectReader(checkout.common_dir, deadline=Deadline(_DEADLINE_SECONDS)) as objects:
            builder = ObjectBuilder(objects, max_file_bytes)
            tip = writer.head()
            trees = BranchTrees(root, checkout, config, builder, tip, edits, blobs)
            commits = []
            for message, tree in _planned(request, edits, series, trees):
                tip = builder.add_commit(tree, tip, author, committer, message)
                commits.append((tip, message))
            for name, raw in builder.missing():
                writer.add_object(name, raw)
        tip = commits[-1][0]
        entry = b"%s %s %s\tbranch: Created by llmfun apply\n" % (b"0" * 40, tip.encode(), committer)
        writer.create_branch(request.name, tip, entry if config.flag("core.logAllRefUpdates", True) else None)
    except BranchTaken as error:
        raise ApplyRefused(f"No branch was made: {error}. Choose another name.") from error
    except (UnsafeFile, UnreadableGit) as error:
        reason = error.reason if isinstance(error, UnreadableGit) else str(error).removesuffix(".")
        raise ApplyRefused(f"No branch was made in this repository, because {reason}. {_INSTEAD}") from error
    except OSError as error:
        where = shown(str(error.filename or ""))
        raise ApplyRefused(
            f"No branch was made: {error.strerror} ({where} in {checkout.common_dir}). Fix that, and retry."
        ) from error
    return WrittenBranch(request.name, tuple(commits), approved.files, tuple(sorted(trees.also_edited)))


def check_format(config: GitConfig) -> None:
    own = config.untrusted()
    if (version := own.get("core.repositoryFormatVersion", "0")) not in ("0", "1"):
        raise UnreadableGit(f"llmfun cannot write its format, version {shown(version[:20])}")
    for key, value, _ in own.settings:
        section, _, name = key.partition(".")
        if section == "extensions" and _EXTENSIONS.get(name, "") not in (None, value or "?"):
            known = {"sha256": "SHA-256 objects", "reftable": "refs in a reftable"}.get(value, "that format")
            raise UnreadableGit(f"it has {shown(f'{key} = {value}'[:80])}, and llmfun cannot write {known}")


def _people(config: GitConfig) -> tuple[bytes, bytes]:
    author, committer = signature(config, "author"), signature(config, "committer")
    if not author:
        raise ApplyRefused(
            "No branch was made: git does not know who you are. Run `git config --global user.name NAME` "
            "and `git config --global user.email ADDRESS`, and try again."
        )
    return author, committer or author


def _planned(
    request: BranchRequest, edits: Edits, series: Series, trees: BranchTrees
) -> list[tuple[str, str]]:
    """Returns each commit's message and tree."""
    last = trees.after(edits)
    if request.squash or request.message:
        told = "\n\n".join(commit.message.strip("\n") for commit in series.commits if commit.message.strip())
        message = os.fsencode(request.message or told or described(edits)).decode(errors="replace")
        return [(message.strip() + "\n", last)]
    planned: list[tuple[str, str]] = []
    reached: dict[str, Edit] = {}
    tree = trees.start
    for number, commit in enumerate(series.commits, 1):
        step = {path: Edit(reached.get(path, edit).old, edit.new) for path, edit in commit.edits.items()}
        reached |= step
        tree = trees.after(step, tree, number)
        planned.append((commit.message, tree))
    if tree != last or not planned:
        return [*planned, (described(trees.remainder(reached)) + "\n", last)]
    return planned


def described(edits: Edits) -> str:
    """Returns a message for edits that the agent did not commit. It holds no text but the paths."""
    verbs = {"Add" if not old else "Update" if new else "Remove" for old, new in edits.values()}
    verb, paths = verbs.pop() if len(verbs) == 1 else "Update", sorted(edits)
    if len(subject := f"{verb} {listed(paths)}") <= _SUBJECT_WIDTH or len(paths) == 1:
        return subject
    return f"{verb} {len(paths):,} files\n\n" + "\n".join(capped([shown(path) for path in paths]))
