"""What publishing needs from a forge. It has no way to approve, to merge, or to change a branch's history."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from llmfun.ci.forges.http import Api
from llmfun.project.git.trees import GitEntry

MARKER = "<!-- llmfun:"  # Each of llmfun's comments starts with it.
MAX_BODY_BYTES = 60_000  # GitHub's limit is the lowest: 65,536 characters.


class Repository(NamedTuple):
    default_branch: str
    ci_file: str = ""  # Where the repository's settings put its pipeline, if not in the usual place.


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    is_open: bool
    head: str
    branch: str | None  # None if it is in a fork.
    target: str


class FilePatch(NamedTuple):
    old_path: str
    path: str
    hunks: str  # It is empty for a binary file, and for one that the forge finds too large.


@dataclass(frozen=True)
class Diff:
    head: str
    merge_base: str
    files: Sequence[FilePatch]
    target_tip: str = ""  # Only GitLab needs it, to place a comment.


class DiffLine(NamedTuple):
    old: int | None  # None if it was added.
    new: int | None  # None if it was removed.
    text: str


@dataclass(frozen=True)
class InlineComment:
    file: FilePatch
    first: DiffLine  # It differs from `last` only on the new side, within one hunk.
    last: DiffLine
    body: str


class Comment(NamedTuple):
    id: int
    body: str
    url: str


@dataclass(frozen=True)
class FileChange:
    path: str
    old: GitEntry | None
    new: GitEntry | None
    content: bytes


def segment(text: str) -> str:
    return quote(text, safe="")


class Forge(ABC):
    """One repository on a forge. Every method that asks it raises `ForgeError` on a failure."""

    token_variables: ClassVar[tuple[str, ...]]
    token_needs: ClassVar[str]
    public_url: ClassVar[str | None] = None
    # If True, `create_branch` takes two steps, and finishes a branch that is still at its parent.
    branches_start_empty: ClassVar[bool] = False

    def __init__(self, api: Api, repo: str) -> None:
        self._api, self.repo = api, repo

    @staticmethod
    @abstractmethod
    def api_url(url: str) -> str:
        """Returns the API's address, given that or the site's."""

    @abstractmethod
    def repository(self) -> Repository: ...

    @abstractmethod
    def pull_request(self, number: int) -> PullRequest: ...

    @abstractmethod
    def diff(self, pull: PullRequest) -> Diff: ...

    @abstractmethod
    def own_comments(self, pull: PullRequest) -> Iterator[Comment]:
        """Yields the comments that the token's user wrote, on lines too."""

    def suggestion_fence(self, lines: int) -> str | None:
        """Returns the name of a block that replaces so many lines, or None if the forge has none."""
        return None

    @abstractmethod
    def post_inline(self, pull: PullRequest, diff: Diff, comments: Sequence[InlineComment]) -> dict[int, str]:
        """Posts comments on lines. Returns the index of each that the forge would not take, with why."""

    @abstractmethod
    def post_comment(self, pull: PullRequest, body: str) -> Comment: ...

    @abstractmethod
    def edit_comment(self, pull: PullRequest, comment: Comment, body: str) -> None: ...

    @abstractmethod
    def branch_tip(self, branch: str) -> str | None:
        """Returns None if there is no such branch."""

    @abstractmethod
    def is_ancestor(self, commit: str, tip: str) -> bool:
        """Returns True if `commit` is `tip` or in its history, and False also if it is unknown."""

    @abstractmethod
    def parents(self, commit: str) -> list[str]: ...

    @abstractmethod
    def folder(self, commit: str, path: str, tree: str) -> Mapping[str, GitEntry]:
        """Lists a folder of a commit. `tree` is the folder's id, or for the root, the commit's."""

    @abstractmethod
    def blob(self, name: str) -> bytes: ...

    @abstractmethod
    def create_branch(self, branch: str, parent: str, message: str, changes: Sequence[FileChange]) -> None:
        """Makes a branch with one new commit. It fails if the branch holds anything else."""

    @abstractmethod
    def find_pull_request(self, branch: str, target: str) -> PullRequest | None:
        """Returns the one from this repository's `branch`, open or not, or None."""

    @abstractmethod
    def open_pull_request(self, branch: str, target: str, title: str, body: str) -> PullRequest: ...
