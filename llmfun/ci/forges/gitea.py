"""Gitea, and Forgejo, which has the same API."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from llmfun.changes.diffing.binary_patch import binary_patch
from llmfun.ci.forges.base import (
    MARKER,
    Comment,
    Diff,
    FileChange,
    FilePatch,
    InlineComment,
    PullRequest,
    segment,
)
from llmfun.ci.forges.http import ForgeError, ReplyPart, page_numbers
from llmfun.ci.forges.repos_api import ReposApi
from llmfun.project.git.trees import GitEntry

MAX_PATCH_BYTES = 8 << 20  # Gitea takes seconds for 5 MB, and minutes for 25.
_FILE_START = re.compile(rb"^diff --git ", re.M)
_NAMES = re.compile(rb"^--- (.+?)\t?\n\+\+\+ (.+?)\t?\n(?=@@)", re.M)


class Gitea(ReposApi):
    token_variables = ("GITEA_TOKEN", "FORGEJO_TOKEN")
    token_needs = (
        "The token needs the scopes write:repository, write:issue and read:user, and for a proposal its "
        "user must be allowed to push."
    )
    branches_start_empty = True  # The API commits only on top of a branch.

    @staticmethod
    def api_url(url: str) -> str:
        return f"{url.removesuffix('/api/v1')}/api/v1"

    def diff(self, pull: PullRequest) -> Diff:
        path = f"{self._root}/pulls/{pull.number}"
        files = list(_split(self._api.download(f"{path}.diff")))
        latest = self._api.get(path)
        return Diff(latest["head"]["sha"].text, latest["merge_base"].text, files)

    def own_comments(self, pull: PullRequest) -> Iterator[Comment]:
        yield from self._written_by(
            self._user, self._api.pages(f"{self._root}/issues/{pull.number}/comments")
        )
        for path, review in self._own_reviews(pull):
            if review["state"].text != "PENDING":
                yield from self._written_by(self._user, self._api.get(f"{path}/comments"))

    def post_inline(self, pull: PullRequest, diff: Diff, comments: Sequence[InlineComment]) -> dict[int, str]:
        # Gitea adds comments to the user's draft one by one, and then submits all that it holds.
        for path in [path for path, review in self._own_reviews(pull) if review["state"].text == "PENDING"]:
            if not all(draft["body"].text.startswith(MARKER) for draft in self._api.get(f"{path}/comments")):
                why = "The token's user has a review in draft, which posting would submit."
                return dict.fromkeys(range(len(comments)), why)
            self._api.write("DELETE", path)  # A run that broke off left it, and nobody else can see it.
        review = {"event": "COMMENT", "commit_id": diff.head, "comments": list(map(_placed, comments))}
        self._api.write("POST", f"{self._root}/pulls/{pull.number}/reviews", review)
        return {}

    def branch_tip(self, branch: str) -> str | None:
        # This asks git, where the list of branches is a table that lags behind a push.
        refs = self._api.find(f"{self._root}/git/refs/heads/{segment(branch)}") or ()
        exact = (ref for ref in refs if ref["ref"].text == f"refs/heads/{branch}")
        return next((ref["object"]["sha"].text for ref in exact), None)

    def is_ancestor(self, commit: str, tip: str) -> bool:
        query = {"sha": commit, "not": tip, "limit": "1", "stat": "false", "files": "false"}
        beyond = self._api.find(f"{self._root}/commits", query)
        return beyond is not None and beyond.value == []

    def folder(self, commit: str, path: str, tree: str) -> Mapping[str, GitEntry]:
        entries: dict[str, GitEntry] = {}
        for page in page_numbers():
            listing = self._api.get(f"{self._root}/git/trees/{tree}", {"page": page})
            entries |= self._entries(listing)
            if len(entries) >= listing["total_count"].number:
                break
        return entries

    def create_branch(self, branch: str, parent: str, message: str, changes: Sequence[FileChange]) -> None:
        patch = "".join(_patch(change, "0" * len(parent)) for change in changes)
        if len(patch) > MAX_PATCH_BYTES:
            raise ForgeError(
                f"Nothing was pushed: packed, the changed files are over the {MAX_PATCH_BYTES >> 20} MB that "
                "Gitea's API can take in time. Apply changes.patch with git."
            )
        if self.branch_tip(branch) != parent:
            start = {"new_branch_name": branch, "old_ref_name": parent}
            try:
                self._api.write("POST", f"{self._root}/branches", start)
            except ForgeError as error:
                if error.status != 500:
                    raise
                raise ForgeError(
                    f"{error} Gitea also answers so if a rule protects llmfun/*.", 500
                ) from error
        # Older versions insist on a `sha`, and do not use it.
        commit = {"branch": branch, "new_branch": branch, "message": message, "content": patch, "sha": parent}
        self._api.write("POST", f"{self._root}/diffpatch", commit)

    def find_pull_request(self, branch: str, target: str) -> PullRequest | None:
        found = self._api.find(f"{self._root}/pulls/{segment(target)}/{segment(branch)}")
        return self._pull(found) if found else None

    @cached_property
    def _user(self) -> int:
        return self._api.get("/user")["id"].number

    def _own_reviews(self, pull: PullRequest) -> Iterator[tuple[str, ReplyPart]]:
        """Yields each with its path. This list has no links to its further pages."""
        path = f"{self._root}/pulls/{pull.number}/reviews"
        for page in page_numbers():
            if not (reviews := self._api.get(path, {"page": page, "limit": 50})):
                return
            own = (review for review in reviews if review["user"]["id"].value == self._user)
            yield from ((f"{path}/{review['id'].number}", review) for review in own)


def _placed(comment: InlineComment) -> dict[str, object]:
    line = comment.last
    place = {"new_position": line.new} if line.new else {"old_position": line.old}
    return {"path": comment.file.path, "body": comment.body, **place}


def _split(diff: bytes) -> Iterator[FilePatch]:
    for part in _FILE_START.split(diff):
        if names := _NAMES.search(part):
            old, new = map(_path, names.groups())
            yield FilePatch(old or new, new or old, part[names.end() :].decode(errors="replace"))


def _path(label: bytes) -> str:
    """Returns the path in a `---` or `+++` line, or "" for /dev/null. Git's escapes are also Python's."""
    if label.startswith(b'"'):
        label = ast.literal_eval(label.decode("latin-1")).encode("latin-1")
    return "" if label == b"/dev/null" else label[2:].decode(errors="replace")


def _patch(change: FileChange, no_object: str) -> str:
    """Returns a binary patch, even for text. Gitea would alter the white space of a textual one, and its
    API for files cannot set a mode.
    """
    old, new = change.old, change.new
    name = "".join(f"\\{byte:03o}" for byte in change.path.encode())
    lines = [f'diff --git "a/{name}" "b/{name}"']
    if old and new:
        lines += [f"old mode {old.mode:o}", f"new mode {new.mode:o}"] if old.mode != new.mode else []
    else:
        lines += [f"{word} file mode {e.mode:o}" for word, e in (("deleted", old), ("new", new)) if e]
    lines.append(f"index {old.name if old else no_object}..{new.name if new else no_object}")
    return "\n".join([*lines, binary_patch(b"", change.content).decode()])
