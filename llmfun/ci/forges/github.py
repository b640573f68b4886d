"""GitHub, and GitHub Enterprise."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, urlsplit

from llmfun.ci.forges.base import Comment, Diff, FileChange, FilePatch, InlineComment, PullRequest
from llmfun.ci.forges.http import ForgeError, ReplyPart
from llmfun.ci.forges.repos_api import ReposApi
from llmfun.project.git.trees import GitEntry

_FULL_PAGES = {"per_page": 100}
_MAX_INLINE_BYTES = 100_000  # Of a file that goes in the tree's request, which saves it one of its own.


class GitHub(ReposApi):
    token_variables = ("GITHUB_TOKEN", "GH_TOKEN")
    token_needs = (
        "The token needs `pull-requests: write` and `contents: read`, or for a proposal `contents: write`. "
        "A job's token is read-only in a fork's `pull_request` run, and opens pull requests only if the "
        "repository's Actions settings allow that."
    )
    public_url = "https://github.com"

    @staticmethod
    def api_url(url: str) -> str:
        host = urlsplit(url).hostname or ""
        if host.startswith("api.") or url.endswith("/api/v3"):
            return url
        return f"https://api.{host}" if host == "github.com" or host.endswith(".ghe.com") else f"{url}/api/v3"

    def diff(self, pull: PullRequest) -> Diff:
        files = [
            FilePatch((row["previous_filename"] or row["filename"]).text, row["filename"].text, patch.text)
            for row in self._api.pages(f"{self._root}/pulls/{pull.number}/files", _FULL_PAGES)
            if (patch := row["patch"])
        ]
        latest = self._api.get(f"{self._root}/pulls/{pull.number}")
        head = latest["head"]["sha"].text
        return Diff(head, self._merge_base(latest["base"]["sha"].text, head) or "", files)

    def own_comments(self, pull: PullRequest) -> Iterator[Comment]:
        user = self._user()
        for kind in ("issues", "pulls"):
            path = f"{self._root}/{kind}/{pull.number}/comments"
            yield from self._written_by(user, self._api.pages(path, _FULL_PAGES))

    def suggestion_fence(self, lines: int) -> str:
        return "suggestion"

    def post_inline(self, pull: PullRequest, diff: Diff, comments: Sequence[InlineComment]) -> dict[int, str]:
        review = {
            "event": "COMMENT",
            "commit_id": diff.head,
            "body": f"llmfun's comments on `{diff.head[:12]}`. Its summary is a comment of its own.",
            "comments": list(map(_placed, comments)),
        }
        try:
            self._api.write("POST", f"{self._root}/pulls/{pull.number}/reviews", review)
        except ForgeError as error:
            if error.status != 422:
                raise
            return dict.fromkeys(range(len(comments)), str(error))  # It takes all of a review, or none.
        return {}

    def branch_tip(self, branch: str) -> str | None:
        ref = self._api.find(f"{self._root}/git/ref/heads/{quote(branch)}")
        return ref["object"]["sha"].text if ref else None

    def is_ancestor(self, commit: str, tip: str) -> bool:
        return self._merge_base(tip, commit) == commit

    def folder(self, commit: str, path: str, tree: str) -> Mapping[str, GitEntry]:
        if (listing := self._api.get(f"{self._root}/git/trees/{tree}"))["truncated"]:
            raise ForgeError("A folder has more files than GitHub lists. Apply changes.patch with git.")
        return self._entries(listing)

    def create_branch(self, branch: str, parent: str, message: str, changes: Sequence[FileChange]) -> None:
        start = self._api.get(f"{self._root}/git/commits/{parent}")["tree"]["sha"].text
        tree = self._create("trees", base_tree=start, tree=list(map(self._tree_entry, changes)))
        commit = self._create("commits", message=message, tree=tree["sha"].text, parents=[parent])
        self._create("refs", ref=f"refs/heads/{branch}", sha=commit["sha"].text)

    def find_pull_request(self, branch: str, target: str) -> PullRequest | None:
        # The owner's name has to be today's, also after a transfer.
        owner = self._api.get(self._root)["owner"]["login"].text
        query = {"head": f"{owner}:{branch}", "base": target, "state": "all"}
        found = map(self._pull, self._api.pages(f"{self._root}/pulls", query))
        return next((pull for pull in found if pull.branch == branch), None)

    def _user(self) -> int:
        """A job's or an app's token may not ask REST who it is, but GraphQL tells it."""
        if user := self._api.find("/user", absent=(403,)):
            return user["id"].number
        reply = self._api.query(f"{self._api.url.removesuffix('/v3')}/graphql", "{ viewer { databaseId } }")
        return reply["data"]["viewer"]["databaseId"].number

    def _merge_base(self, base: str, head: str) -> str | None:
        found = self._api.find(f"{self._root}/compare/{base}...{head}", {"per_page": 1}, absent=(404, 422))
        return found["merge_base_commit"]["sha"].text if found else None

    def _tree_entry(self, change: FileChange) -> dict[str, str | None]:
        known = change.new or change.old
        assert known
        entry = {"path": change.path, "mode": f"{known.mode:o}", "type": "blob"}
        if not change.new:
            return {**entry, "sha": None}
        if 0 < len(change.content) <= _MAX_INLINE_BYTES and b"\0" not in change.content:
            with suppress(UnicodeDecodeError):
                return {**entry, "content": change.content.decode()}
        blob = self._create("blobs", content=base64.b64encode(change.content).decode(), encoding="base64")
        return {**entry, "sha": blob["sha"].text}

    def _create(self, kind: str, **fields: object) -> ReplyPart:
        return self._api.write("POST", f"{self._root}/git/{kind}", fields)


def _placed(comment: InlineComment) -> dict[str, object]:
    first, last = comment.first, comment.last
    place = {"line": last.new, "side": "RIGHT"} if last.new else {"line": last.old, "side": "LEFT"}
    start = {} if first == last else {"start_line": first.new, "start_side": "RIGHT"}
    return {"path": comment.file.path, "body": comment.body, **place, **start}
