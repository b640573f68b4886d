"""The calls that are the same on GitHub and on Gitea, whose API is modelled on GitHub's."""

import base64
from collections.abc import Iterable, Iterator

from llmfun.ci.forges.base import Comment, Forge, PullRequest, Repository
from llmfun.ci.forges.http import ForgeError, ReplyPart
from llmfun.project.git.trees import GitEntry


class ReposApi(Forge):
    @property
    def _root(self) -> str:
        return f"/repos/{self.repo}"

    def repository(self) -> Repository:
        return Repository(self._api.get(self._root)["default_branch"].text)

    def pull_request(self, number: int) -> PullRequest:
        return self._pull(self._api.get(f"{self._root}/pulls/{number}"))

    def post_comment(self, pull: PullRequest, body: str) -> Comment:
        path = f"{self._root}/issues/{pull.number}/comments"
        return _comment(self._api.write("POST", path, {"body": body}))

    def edit_comment(self, pull: PullRequest, comment: Comment, body: str) -> None:
        self._api.write("PATCH", f"{self._root}/issues/comments/{comment.id}", {"body": body})

    def parents(self, commit: str) -> list[str]:
        found = self._api.get(f"{self._root}/git/commits/{commit}")
        return [parent["sha"].text for parent in found["parents"]]

    def blob(self, name: str) -> bytes:
        found = self._api.get(f"{self._root}/git/blobs/{name}")
        content = base64.b64decode(found["content"].value or "")
        if len(content) != found["size"].number:  # Gitea leaves it out past 10 MB.
            raise ForgeError("A changed file is too large for the forge's API. Apply changes.patch with git.")
        return content

    def open_pull_request(self, branch: str, target: str, title: str, body: str) -> PullRequest:
        request = {"head": branch, "base": target, "title": title, "body": body}
        return self._pull(self._api.write("POST", f"{self._root}/pulls", request))

    @staticmethod
    def _pull(pull: ReplyPart) -> PullRequest:
        head, base = pull["head"], pull["base"]
        is_own = head["repo"]["id"].value == base["repo"]["id"].number
        return PullRequest(
            number=pull["number"].number,
            url=pull["html_url"].text,
            is_open=pull["state"].text == "open",
            head=head["sha"].text,
            branch=head["ref"].text if is_own else None,
            target=base["ref"].text,
        )

    @staticmethod
    def _written_by(user: int, comments: Iterable[ReplyPart]) -> Iterator[Comment]:
        return (_comment(comment) for comment in comments if comment["user"]["id"].value == user)

    @staticmethod
    def _entries(tree: ReplyPart) -> dict[str, GitEntry]:
        rows = tree["tree"] or ()
        return {row["path"].text: GitEntry(int(row["mode"].text, 8), row["sha"].text) for row in rows}


def _comment(comment: ReplyPart) -> Comment:
    return Comment(comment["id"].number, comment["body"].text, comment["html_url"].text)
