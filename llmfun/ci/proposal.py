"""Turns a run's changes into a proposal: the files of one commit on top of HEAD, as git would store them."""

import base64
import os
import re
import stat
from collections.abc import Iterator

from llmfun.changes.branch import check_format, described
from llmfun.changes.branch_trees import BranchTrees, DoesNotFit
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.left_out import lacking, with_reasons
from llmfun.changes.snapshot import Edits
from llmfun.check.redaction import Redactor
from llmfun.ci.publication import MAX_CONTENT_BYTES, MAX_FILES, MAX_PATH, MAX_SUMMARY, Proposal, ProposedFile
from llmfun.ci.redaction import Masker
from llmfun.config.sections.workarea import MEGABYTE
from llmfun.errors import LlmfunError, UnsafeFile
from llmfun.project.git.checkout import enclosing_checkout
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.store import Deadline, ObjectReader
from llmfun.project.git.trees import ObjectBuilder
from llmfun.project.paths import listed, shown
from llmfun.text import shorten

_DEADLINE_SECONDS = 600
_TITLE_WIDTH = 72
_FEWEST_TITLE_WORDS = 3  # "Done." and "All set!" say nothing.
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")
_SURROGATE = re.compile("[\ud800-\udfff]")


class NoProposal(LlmfunError):
    """The changes cannot become a pull request. The message is a sentence that says why."""


def propose(changes: ChangeSet, task: str, answer: str, redactor: Redactor) -> Proposal:
    """Returns the proposal, or raises `NoProposal`. The user's uncommitted edits stay out of it."""
    with changes.state() as state:
        edits, missing = state.edits(), lacking(state.left_out)
        is_in_place, began_at = state.in_place, state.position.commit
    if missing:
        raise NoProposal(f"The changes are incomplete: they lack {listed(with_reasons(missing), 4)}.")
    if not edits:
        raise NoProposal("The run changed no files.")
    if is_in_place:
        raise NoProposal("The changes were made with --in-place, so commit them with git.")
    if len(edits) > MAX_FILES:
        raise NoProposal(f"The run changed {len(edits):,} files, and a proposal holds at most {MAX_FILES}.")
    try:
        commit, files = _on_head(changes, edits, began_at, redactor)
    except DoesNotFit as error:
        raise NoProposal(f"The changes cannot go on top of HEAD. {'; '.join(error.obstacles)}.") from error
    except (UnsafeFile, UnreadableGit) as error:
        reason = error.reason if isinstance(error, UnreadableGit) else str(error).removesuffix(".")
        raise NoProposal(f"No commit can be made in this repository, because {reason}.") from error
    if not files:
        raise NoProposal("As git would store them, the changed files are the same as HEAD's.")
    task, answer = (Masker(redactor).text(text.strip(), MAX_SUMMARY) for text in (task, answer))
    title = shorten(_headline(answer) or _headline(task) or described(edits).partition("\n")[0], _TITLE_WIDTH)
    return Proposal(commit=commit, title=title, description=answer or task, files=files)


def _on_head(
    changes: ChangeSet, edits: Edits, began_at: str, redactor: Redactor
) -> tuple[str, tuple[ProposedFile, ...]]:
    root = changes.project.root
    if not (checkout := enclosing_checkout(root)):
        raise NoProposal("The project is not in a git checkout, so there is no commit to build on.")
    check_format(config := checkout.config())
    if not (head := checkout.head()):
        raise NoProposal("The repository has no commit yet, so there is none to build on.")
    if began_at and head != began_at:  # Neither the agent nor the check has seen the new commit.
        raise NoProposal(f"HEAD went from {began_at[:12]} to {head[:12]} during the run. Run again.")
    with ObjectReader(checkout.common_dir, deadline=Deadline(_DEADLINE_SECONDS)) as objects:
        builder = ObjectBuilder(objects, changes.config.workarea_config.max_file_mb * MEGABYTE)
        trees = BranchTrees(root, checkout, config, builder, head, edits, changes.blobs)
        paths = [str(root.relative_to(checkout.root) / path) for path in sorted(edits)]
        return head, tuple(_differences(builder, trees.start, trees.after(edits), paths, redactor))


def _differences(
    builder: ObjectBuilder, before: str | None, after: str, paths: list[str], redactor: Redactor
) -> Iterator[ProposedFile]:
    room = MAX_CONTENT_BYTES
    for path in paths:
        old, new = (builder.find(tree, path) for tree in (before, after))
        if old == new:
            continue
        if len(path) > MAX_PATH or _SURROGATE.search(path):
            raise NoProposal(f"The name {shown(path[:200])} is too long for a forge, or is not UTF-8.")
        is_file = new and not stat.S_ISDIR(new.mode)
        data = builder.made[new.name].read() if new and is_file else b""
        if found := redactor.secret_in(os.fsencode(path) + b"\0" + data):
            raise NoProposal(f"{shown(redactor.redacted(path))} holds {found}.")
        if (room := room - len(data)) < 0:
            raise NoProposal(
                f"The changed files are over a proposal's limit of {MAX_CONTENT_BYTES >> 20} MB."
            )
        if not (new and is_file):
            yield ProposedFile(path=path)
            continue
        content = base64.b64encode(data).decode()
        if stat.S_ISLNK(new.mode):
            yield ProposedFile(path=path, mode="120000", content=content)
        else:
            yield ProposedFile(path=path, mode="100755" if new.mode & 0o100 else "100644", content=content)


def _headline(text: str) -> str:
    """Returns the first sentence of the first line that says something, or "" if that is not prose."""
    if text.startswith(("{", "[", "`" * 3, "!")):
        return ""
    sentences = (part for line in text.splitlines()[:3] for part in _SENTENCE_END.split(line))
    plain = (sentence.replace("**", "").lstrip("#*-> ").rstrip(".: ") for sentence in sentences)
    return next((each for each in plain if len(each.split()) >= _FEWEST_TITLE_WORDS), "")
