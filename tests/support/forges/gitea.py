"""A new repository on a real Gitea, with the calls that the mocks have."""

from tests.support.forges.mock import Inline, Opened
from tests.support.gitea import STRANGER
from tests.support.projects import git
from tests.support.waiting import wait_until


class GiteaRepo:
    kind = "gitea"

    def __init__(self, gitea):
        self.gitea, self.url, self.repo = gitea, gitea.url, gitea.create_repo()
        self.variables, self.remote = gitea.variables(), gitea.remote(self.repo)

    def api(self, method, path, body=None, **more):
        return self.gitea.api(method, f"/repos/{self.repo}{path}", body, **more)

    def push(self, checkout, *refspecs):
        self.gitea.push(checkout, self.repo, *refspecs)
        wait_until(self._has_caught_up)

    def open_pull(self, branch, target="main"):
        return self.gitea.open_pull(self.repo, branch, target)

    def close_pull(self, number):
        self.api("PATCH", f"/pulls/{number}", {"state": "closed"})

    def comments(self, number):
        return [comment["body"] for comment in self.gitea.comments(self.repo, number)]

    def inline(self, number):
        found = self.gitea.inline_comments(self.repo, number)
        return sorted(Inline(c["path"], c["position"] or -c["original_position"], c["body"]) for c in found)

    def pulls(self):
        found = self.api("GET", "/pulls", state="all", sort="oldest")
        return [Opened(p["head"]["label"], p["base"]["ref"], p["title"], p["body"]) for p in found]

    def comment_as_stranger(self, number, body):
        self.api("POST", f"/issues/{number}/comments", {"body": body}, user=STRANGER)

    def stop(self):
        """The server is shared, and outlasts it."""

    def _has_caught_up(self):
        """Gitea moves a pull request's own ref some time after its branch."""
        refs = dict(line.split("\t")[::-1] for line in git("/", "ls-remote", self.remote).splitlines())
        pulls = self.api("GET", "/pulls")
        return all(refs[f"refs/pull/{pull['number']}/head"] == pull["head"]["sha"] for pull in pulls)
