"""Where to publish: the forge, repository, pull request and token, from flags and CI's variables alone."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import httpx

from llmfun.ci.forges.base import Forge
from llmfun.ci.forges.gitea import Gitea
from llmfun.ci.forges.github import GitHub
from llmfun.ci.forges.gitlab import GitLab
from llmfun.ci.forges.http import Api, ReplyPart, is_loopback
from llmfun.errors import ConfigError, UnsafeFile, UsageError
from llmfun.safefs import read_regular

FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}
_MAX_EVENT_BYTES = 32 << 20
_NAME = re.compile(r"(?!\.+$)[\w.+-]{1,255}", re.ASCII)
_SHORTEST_TOKEN = 8  # A shorter value is a placeholder, and any text may hold it.


@dataclass(frozen=True)
class Target:
    forge: str | None = None
    url: str | None = None
    repo: str | None = None
    pull: int | None = None
    branch: str | None = None  # The one that CI runs on.

    def with_ci(self) -> "Target":
        """Fills the gaps from CI's variables, unless the flags name another forge or repository."""
        ci = _from_ci()
        if self.forge not in (None, ci.forge):
            return self
        if self.repo is not None and self.repo.lower() != (ci.repo or "").lower():
            ci = replace(ci, pull=None, branch=None)
        return replace(ci, **{name: value for name, value in vars(self).items() if value is not None})

    @contextmanager
    def opened(self, warn: Callable[[str], None]) -> Iterator[Forge]:
        """Raises `UsageError` if a part is missing or malformed. It sends nothing yet."""
        if not self.forge:
            raise UsageError("No forge is named, and this is no CI job. Add --forge github, gitlab or gitea.")
        kind = FORGES[self.forge]
        url, repo = _address(kind.public_url if self.url is None else self.url), self._repo()
        token = _token(kind)
        if url.scheme == "http" and not is_loopback(url.host):
            warn(f"warning: the token travels to {url.host} unencrypted. Use https if the forge has it.")
        with closing(Api(kind.api_url(str(url).rstrip("/")), token, kind.token_needs, warn)) as api:
            yield kind(api, repo)

    def _repo(self) -> str:
        if self.repo is None:
            raise UsageError("No repository is named. Add --repo OWNER/NAME.")
        names = self.repo.removesuffix(".git").split("/")
        has_groups = self.forge == "gitlab" and len(names) > 2
        if not all(map(_NAME.fullmatch, names)) or not (len(names) == 2 or has_groups):
            raise UsageError("--repo takes OWNER/NAME, with no address. Give the forge's address as --url.")
        return "/".join(names)


def tokens() -> dict[str, str]:
    """Returns the tokens of every forge, by variable, so that none is posted or printed."""
    names = (name for kind in FORGES.values() for name in kind.token_variables)
    found = {name: os.environ.get(name, "").strip() for name in names}
    return {name: token for name, token in found.items() if len(token) >= _SHORTEST_TOKEN}


def _token(kind: type[Forge]) -> str:
    for name in kind.token_variables:
        if token := os.environ.get(name, "").strip():
            if not re.fullmatch("[!-~]+", token):
                raise ConfigError(f"{name} holds a space or a character that no token has. Copy it again.")
            return token
    raise ConfigError(f"There is no token. Set {' or '.join(kind.token_variables)}. {kind.token_needs}")


def _address(text: str | None) -> httpx.URL:
    """Its errors do not quote the text, which may hold a password."""
    if text is None:
        raise UsageError("The forge's address is not known. Add --url, such as https://git.example.org.")
    try:
        url = httpx.URL(text.strip())
        is_plain = url.host and not (url.userinfo or url.query or url.fragment) and (url.port or 0) < 1 << 16
    except (httpx.InvalidURL, UnicodeError):
        is_plain = False
    if not is_plain or url.scheme not in ("http", "https"):
        raise UsageError(
            "--url takes the forge's address, such as https://git.example.org, with no password or query."
        )
    return url


def _from_ci() -> Target:
    variables = {name: value for name, value in os.environ.items() if value not in ("", "false")}
    if "GITLAB_CI" in variables:
        return Target(
            "gitlab",
            variables.get("CI_API_V4_URL") or variables.get("CI_SERVER_URL", ""),
            variables.get("CI_MERGE_REQUEST_PROJECT_PATH") or variables.get("CI_PROJECT_PATH"),
            _number(variables.get("CI_MERGE_REQUEST_IID")),
            variables.get("CI_COMMIT_BRANCH"),
        )
    if not variables.keys() & {"GITHUB_ACTIONS", "GITEA_ACTIONS", "FORGEJO_ACTIONS"}:
        return Target()
    # Gitea's and Forgejo's runners set GitHub's variables too. With no address, the token goes nowhere.
    url = variables.get("GITHUB_API_URL") or variables.get("GITHUB_SERVER_URL", "")
    is_gitea = variables.keys() & {"GITEA_ACTIONS", "FORGEJO_ACTIONS"} or url.rstrip("/").endswith("/api/v1")
    ref, event = variables.get("GITHUB_REF", ""), variables.get("GITHUB_EVENT_PATH")
    return Target(
        "gitea" if is_gitea else "github",
        url,
        variables.get("GITHUB_REPOSITORY"),
        _pull_of(Path(event)) if event else None,
        ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None,
    )


def _pull_of(path: Path) -> int | None:
    try:
        event = ReplyPart(json.loads(read_regular(path.resolve(), _MAX_EVENT_BYTES)))
    except (OSError, UnsafeFile, ValueError, RecursionError) as error:
        raise ConfigError(f"The job's event cannot be read: {error}. Check GITHUB_EVENT_PATH.") from error
    commented_on = event["issue"]["pull_request"] and event["issue"]
    return _number((event["pull_request"] or commented_on)["number"].value)


def _number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch("[1-9][0-9]{0,9}", str(value)) else None
