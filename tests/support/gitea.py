"""A real Gitea of a test's own: on loopback, offline, with SQLite. It takes some seconds to start."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import httpx

from tests.support.loopback import free_port
from tests.support.projects import git
from tests.support.waiting import wait_until

OWNER, BOT, STRANGER = "owner", "robot", "stranger"
_PASSWORD = "only-for-tests"
_SETTINGS = """
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$1$16
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
"""


class Gitea:
    """It has three users, each with a token in `tokens`. `BOT` may write to each repository of `OWNER`."""

    def __init__(self, url):
        self.url = url
        self.tokens = {}
        self.client = httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=120)
        self._numbers = count(1)

    def api(self, method, path, body=None, *, user=OWNER, **query):
        """Calls the API, and returns the reply's JSON, if it has any."""
        headers = {"authorization": f"token {self.tokens[user]}"}
        reply = self.client.request(method, path, json=body, params=query or None, headers=headers)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def render(self, markdown, repo):
        """Returns the HTML that Gitea shows for a comment in that repository."""
        body = {"Text": markdown, "Mode": "comment", "Context": f"/{repo}"}
        headers = {"authorization": f"token {self.tokens[OWNER]}"}
        return self.client.post(f"/repos/{repo}/markup", json=body, headers=headers).raise_for_status().text

    def create_repo(self):
        """Makes an empty public repository whose default branch is `main`, and returns its full name."""
        made = self.api("POST", "/user/repos", {"name": f"r{next(self._numbers)}", "default_branch": "main"})
        self.api("PUT", f"/repos/{made['full_name']}/collaborators/{BOT}", {"permission": "write"})
        return made["full_name"]

    def remote(self, repo, user=OWNER):
        return f"{self.url.replace('//', f'//{user}:{self.tokens[user]}@')}/{repo}.git"

    def push(self, checkout, repo, *refspecs, user=OWNER):
        """Pushes, and waits until the API knows the branches. No token is left in the checkout."""
        git(checkout, "push", "--quiet", "--force", self.remote(repo, user), *refspecs)
        wait_until(lambda: not self.api("GET", f"/repos/{repo}")["empty"])

    def open_pull(self, repo, head, base="main", *, user=OWNER):
        """Opens a pull request, and returns its number."""
        body = {"head": head, "base": base, "title": "A change"}
        return self.api("POST", f"/repos/{repo}/pulls", body, user=user)["number"]

    def comments(self, repo, number):
        """Returns the comments of a pull request's conversation."""
        return self.api("GET", f"/repos/{repo}/issues/{number}/comments")

    def inline_comments(self, repo, number):
        reviews = f"/repos/{repo}/pulls/{number}/reviews"
        return [
            comment
            for review in self.api("GET", reviews)
            for comment in self.api("GET", f"{reviews}/{review['id']}/comments")
        ]

    def variables(self):
        """Returns what `llmfun publish --forge gitea --url URL` needs in its environment."""
        return {"GITEA_TOKEN": self.tokens[BOT]}


@contextmanager
def own_gitea():
    """Runs `gitea` from the PATH. Tests share one, through the `gitea` fixture."""
    program = shutil.which("gitea")
    assert program, "gitea is not on the PATH. `make test-slow` puts it there."
    with tempfile.TemporaryDirectory(prefix="gitea-") as name:
        folder = Path(name)
        port = free_port()
        (folder / "app.ini").write_text(_SETTINGS.format(folder=folder, port=port))
        command = [program, "--config", str(folder / "app.ini"), "--work-path", name]
        # Each push starts the program three more times, as hooks. GOGC takes a third off each start.
        options = {"env": {"PATH": os.environ["PATH"], "HOME": name, "GOGC": "800"}, "cwd": name}
        gitea = Gitea(f"http://127.0.0.1:{port}")
        with (folder / "output").open("w") as log:
            process = subprocess.Popen([*command, "web"], stdout=log, stderr=log, **options)
        try:
            wait_until(lambda: _answers(gitea, process, folder / "output"))
            first = ["admin", "user", "create", "--admin", "--username", OWNER, "--password", _PASSWORD]
            first += ["--email", f"{OWNER}@example.org", "--must-change-password=false"]
            subprocess.run([*command, *first], check=True, capture_output=True, **options)
            _add_users(gitea)
            yield gitea
        finally:
            gitea.client.close()
            process.kill()
            process.wait()


def _answers(gitea, process, log):
    assert process.poll() is None, log.read_text()[-3000:]
    try:
        return gitea.client.get("/version").is_success
    except httpx.TransportError:
        return False


def _add_users(gitea):
    for user in (OWNER, BOT, STRANGER):
        if user != OWNER:
            account = {"username": user, "email": f"{user}@example.org", "password": _PASSWORD}
            gitea.api("POST", "/admin/users", {**account, "must_change_password": False})
        # The bot's token has only the scopes that the manual asks for.
        scopes = ["write:repository", "write:issue", "read:user"] if user == BOT else ["all"]
        body = {"name": "tests", "scopes": scopes}
        reply = gitea.client.post(f"/users/{user}/tokens", json=body, auth=(user, _PASSWORD))
        gitea.tokens[user] = reply.raise_for_status().json()["sha1"]
