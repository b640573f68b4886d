"""GitLab, which calls a pull request a merge request, and a comment a note."""

import base64
import stat
from collections.abc import Iterator, Mapping, Sequence

from llmfun.ci.forges.base import (
    Comment,
    Diff,
    FileChange,
    FilePatch,
    Forge,
    InlineComment,
    PullRequest,
    Repository,
    segment,
)
from llmfun.ci.forges.http import ForgeError, ReplyPart
from llmfun.project.git.trees import GitEntry

_FULL_PAGES = {"per_page": 100}
_DIFF_PAGES = {"per_page": 30}  # Some versions fail on larger ones.
_MAX_SUGGESTED_LINES = 101


class GitLab(Forge):
    token_variables = ("GITLAB_TOKEN",)
    token_needs = (
        "The token needs the scope `api` and the role Reporter, or for a proposal Developer. "
        "CI_JOB_TOKEN cannot post."
    )
    public_url = "https://gitlab.com"

    @staticmethod
    def api_url(url: str) -> str:
        return f"{url.removesuffix('/api/v4')}/api/v4"

    def repository(self) -> Repository:
        project = self._api.get(self._root)
        return Repository(project["default_branch"].text, project["ci_config_path"].value or "")

    def pull_request(self, number: int) -> PullRequest:
        return _pull(self._api.get(f"{self._root}/merge_requests/{number}"))

    def diff(self, pull: PullRequest) -> Diff:
        files = [
            FilePatch(row["old_path"].text, row["new_path"].text, row["diff"].text)
            for row in self._api.pages(f"{self._of(pull)}/diffs", _DIFF_PAGES)
            if row["diff"]
        ]
        latest = self._api.get(self._of(pull))
        head, refs = latest["sha"].text, latest["diff_refs"]
        if refs["head_sha"].value != head or not refs["base_sha"]:  # GitLab makes diffs in the background.
            return Diff(head, "", [])
        return Diff(head, refs["base_sha"].text, files, refs["start_sha"].text)

    def own_comments(self, pull: PullRequest) -> Iterator[Comment]:
        user = self._api.get("/user")["id"].number
        notes = self._api.pages(f"{self._of(pull)}/notes", {"sort": "asc", **_FULL_PAGES})
        return (_comment(pull, note) for note in notes if note["author"]["id"].value == user)

    def suggestion_fence(self, lines: int) -> str | None:
        return f"suggestion:-{lines - 1}+0" if lines <= _MAX_SUGGESTED_LINES else None

    def post_inline(self, pull: PullRequest, diff: Diff, comments: Sequence[InlineComment]) -> dict[int, str]:
        rejected = {}
        for index, comment in enumerate(comments):
            thread = {"body": comment.body, "position": _position(diff, comment)}
            try:
                self._api.write("POST", f"{self._of(pull)}/discussions", thread)
            except ForgeError as error:
                if error.status not in (400, 422):
                    raise
                rejected[index] = str(error)
        return rejected

    def post_comment(self, pull: PullRequest, body: str) -> Comment:
        return _comment(pull, self._api.write("POST", f"{self._of(pull)}/notes", {"body": body}))

    def edit_comment(self, pull: PullRequest, comment: Comment, body: str) -> None:
        self._api.write("PUT", f"{self._of(pull)}/notes/{comment.id}", {"body": body})

    def branch_tip(self, branch: str) -> str | None:
        found = self._api.find(f"{self._root}/repository/branches/{segment(branch)}")
        return found["commit"]["id"].text if found else None

    def is_ancestor(self, commit: str, tip: str) -> bool:
        if commit == tip:
            return True
        path = f"{self._root}/repository/merge_base"
        found = self._api.find(path, {"refs[]": [commit, tip]}, absent=(400, 404))
        return found is not None and found["id"].text == commit

    def parents(self, commit: str) -> list[str]:
        found = self._api.get(f"{self._root}/repository/commits/{commit}")
        return [parent.text for parent in found["parent_ids"]]

    def folder(self, commit: str, path: str, tree: str) -> Mapping[str, GitEntry]:
        query = {"ref": commit, "pagination": "keyset", "per_page": "100"} | ({"path": path} if path else {})
        rows = self._api.pages(f"{self._root}/repository/tree", query)
        return {row["name"].text: GitEntry(int(row["mode"].text, 8), row["id"].text) for row in rows}

    def blob(self, name: str) -> bytes:
        return self._api.download(f"{self._root}/repository/blobs/{name}/raw")  # The JSON form converts text.

    def create_branch(self, branch: str, parent: str, message: str, changes: Sequence[FileChange]) -> None:
        actions = [action for change in changes for action in _actions(change)]
        commit = {"branch": branch, "start_sha": parent, "commit_message": message, "actions": actions}
        self._api.write("POST", f"{self._root}/repository/commits", commit)

    def find_pull_request(self, branch: str, target: str) -> PullRequest | None:
        query = {"source_branch": branch, "target_branch": target, "state": "all"}
        found = map(_pull, self._api.pages(f"{self._root}/merge_requests", query))
        return next((pull for pull in found if pull.branch == branch), None)

    def open_pull_request(self, branch: str, target: str, title: str, body: str) -> PullRequest:
        request = {"source_branch": branch, "target_branch": target, "title": title, "description": body}
        return _pull(self._api.write("POST", f"{self._root}/merge_requests", request))

    @property
    def _root(self) -> str:
        return f"/projects/{segment(self.repo)}"

    def _of(self, pull: PullRequest) -> str:
        return f"{self._root}/merge_requests/{pull.number}"


def _pull(request: ReplyPart) -> PullRequest:
    is_own = request["source_project_id"].value == request["target_project_id"].number
    return PullRequest(
        number=request["iid"].number,
        url=request["web_url"].text,
        is_open=request["state"].text == "opened",
        head=request["sha"].value or "",
        branch=request["source_branch"].text if is_own else None,
        target=request["target_branch"].text,
    )


def _comment(pull: PullRequest, note: ReplyPart) -> Comment:
    return Comment(note["id"].number, note["body"].text, f"{pull.url}#note_{note['id'].number}")


def _position(diff: Diff, comment: InlineComment) -> dict[str, object]:
    """An unchanged line needs both of its numbers, and any other line only the one that it has."""
    numbers = {"old_line": comment.last.old, "new_line": comment.last.new}
    return {
        "position_type": "text",
        "base_sha": diff.merge_base,
        "start_sha": diff.target_tip,
        "head_sha": diff.head,
        "old_path": comment.file.old_path,
        "new_path": comment.file.path,
        **{side: number for side, number in numbers.items() if number},
    }


def _actions(change: FileChange) -> Iterator[dict[str, object]]:
    file, old, new = {"file_path": change.path}, change.old, change.new
    if not new:
        yield {"action": "delete", **file}
        return
    if not old or old.name != new.name:
        content = base64.b64encode(change.content).decode()
        yield {"action": "update" if old else "create", **file, "content": content, "encoding": "base64"}
    is_executable = bool(new.mode & stat.S_IXUSR)
    if is_executable != bool(old and old.mode & stat.S_IXUSR):
        yield {"action": "chmod", **file, "execute_filemode": is_executable}
