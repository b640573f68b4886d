"""Parses where skills come from: a folder, an archive or a git repository, in the forms that people paste."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import unquote, urlsplit

from llmfun.environments.hosts import Target
from llmfun.errors import UsageError
from llmfun.project.paths import flaw, shown
from llmfun.skills.skill import is_skill_file

GITHUB = "https://github.com/"
GITLAB = "https://gitlab.com/"
MAX_LENGTH = 2000

_ARCHIVES = (".zip", ".skill", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SHORTHAND = re.compile(r"([A-Za-z0-9][\w-]*/[\w.-]+)(/[^@#]*)?(?:@([^#]+))?(#.*)?", re.ASCII)
_BARE_HOST = re.compile(r"[a-z0-9-]+(?:\.[a-z0-9-]+)+(?::\d+)?/.+")
_SCP = re.compile(r"^(\w[\w.-]*@\w[\w.-]*):([^:].*)", re.ASCII)
# These choose what a server sends. Any other parameter of an address may be a token or a signature.
_PUBLIC_PARAMETERS = {
    "at",
    "dl",
    "download",
    "format",
    "inline",
    "path",
    "raw",
    "ref",
    "ref_type",
    "sha",
    "v",
    "version",
}
# The page of a folder or a file on GitLab, on Gitea, and on GitHub or Bitbucket.
_PAGES = (
    re.compile(r"(.+?)/-/(?:tree|blob|raw)/(.+)"),
    re.compile(r"(.+?)/(?:src|raw)/(?:branch|tag|commit)/(.+)"),
    re.compile(r"(/[^/]+/[^/]+)/(?:tree|blob|raw|src|commit|releases/tag)/(.+)"),
)


@dataclass(frozen=True)
class Source:
    kind: Literal["local", "download", "git"]
    location: str  # An absolute path, or a URL without credentials.
    ref: str | None = None
    path: str = ""  # The folder in the source to look in.
    skill: str | None = None  # From OWNER/REPO@SKILL.
    # A page's address ends in REF/PATH. A ref may hold slashes, so only the server's refs can split it.
    ref_has_path: bool = False
    login: tuple[str, str] | None = field(default=None, repr=False)
    secret_query: str = field(default="", repr=False)  # The whole query, if `location` leaves some of it out.

    def __str__(self) -> str:
        return shown(self.location + f" at {self.ref}" * bool(self.ref))

    @property
    def is_ssh(self) -> bool:
        return self.kind == "git" and not self.location.startswith(("http://", "https://"))

    @property
    def download_address(self) -> str:
        return (
            f"{self.location.partition('?')[0]}?{self.secret_query}" if self.secret_query else self.location
        )

    def anonymous(self) -> "Source":
        """Returns the same repository at an address that takes no key: HTTPS in place of SSH."""
        if not self.is_ssh:
            return replace(self, login=None, secret_query="")
        url = urlsplit(_SCP.sub(r"ssh://\1/\2", self.location))
        host = Target(url.hostname or "", 443).pattern
        return replace(self, location=f"https://{host}/{url.path.lstrip('/')}")


def parse_source(text: str, ref: str | None = None, path: str | None = None) -> Source:
    """Parses what the user typed. `ref` and `path` come from flags, and add to what the text says."""
    text = text.strip()
    if not text:
        raise UsageError("The source is empty. Give a folder, an archive or a git URL.")
    local = (
        unquote(re.sub("^file://[^/]*", "", text)) if text.startswith("file://") else os.path.expanduser(text)
    )
    if os.path.lexists(local):
        source = Source("local", os.path.abspath(local))
        if is_skill_file(os.path.basename(local)):
            source = Source("local", os.path.dirname(source.location))
    elif local.startswith(("/", ".", "~")) or ("/" not in local and ":" not in local) or _is_file_name(local):
        raise UsageError(f"There is no folder or archive at {shown(local)}. Give a path, or a git URL.")
    else:
        source = parse_remote(text)
    if ref and (source.kind != "git" or source.ref):
        reason = "already names a ref" if source.ref else "is not a git URL"
        raise UsageError(f"{shown(source.location)} {reason}. Leave out --ref.")
    return replace(source, ref=ref or source.ref, path=plain_path(f"{source.path}/{path or ''}"))


def parse_remote(text: str) -> Source:
    """Parses the address of a repository or an archive on a server. Nothing else passes."""
    if len(text) > MAX_LENGTH or not text.isprintable():
        raise UsageError(f"An address has at most {MAX_LENGTH:,} characters, all of them printable.")
    text = re.sub("^gitlab:/*", GITLAB, text.removeprefix("git+").removeprefix("github:"))
    if short := _SHORTHAND.fullmatch(text):
        repository, path, skill, fragment = short.groups("")
        return replace(_parse_url(f"{GITHUB}{repository}{path}{fragment}"), skill=skill or None)
    address, _, ref = text.partition("#")
    if _SCP.fullmatch(address):
        return Source("git", address, ref or None)
    try:
        return _parse_url(f"https://{text}" if _BARE_HOST.fullmatch(text) else text)
    except ValueError as error:
        # The text is not quoted, since it may hold a password.
        raise UsageError(
            f"The source is not an address that skills can come from: {error}. "
            "Give an https, http or ssh URL, or OWNER/REPO."
        ) from None


def plain_path(path: str) -> str:
    """Normalises the path of a folder in a source. The path of a SKILL.md stands for its folder."""
    names = [name for name in path.replace("\\", "/").split("/") if name not in ("", ".")]
    folder = "/".join(names[:-1] if names and is_skill_file(names[-1]) else names)
    if folder and (problem := flaw(folder)):
        raise UsageError(f"The folder {shown(folder[:200])} cannot be used: {problem}.")
    return folder


def _is_file_name(text: str) -> bool:
    return text.lower().endswith(_ARCHIVES) and ":" not in text and not _BARE_HOST.fullmatch(text)


def _parse_url(text: str) -> Source:
    try:
        url = urlsplit(text)
    except ValueError:  # Its message quotes the password.
        raise ValueError("its host is malformed, or its password needs percent-encoding") from None
    if url.scheme not in ("http", "https", "ssh"):
        raise ValueError("it is a local path, or its scheme is not supported")
    host = url.netloc.rpartition("@")[2].lower()
    target = Target.parse(host, 443)
    if not host.isascii():  # Its ASCII form shows that a look-alike of a known name is another name.
        host = target.authority if url.port else target.host
    ref = unquote(url.fragment) or None
    if url.scheme == "ssh":
        user = f"{url.username}@" if url.username else ""
        if f"{user}{host}".startswith("-"):
            raise ValueError("its host starts with a hyphen")
        return Source("git", f"ssh://{user}{host}{url.path}", ref)
    login = (unquote(url.username), unquote(url.password or "")) if url.username else None
    origin, path = (
        f"{url.scheme}://{host}".replace("://www.github.com", "://github.com"),
        url.path.rstrip("/"),
    )
    if path.lower().endswith(_ARCHIVES) and not (f"{origin}/" == GITHUB and path.count("/") == 2):
        path = re.sub("^((?:/[^/]+){2}|.+/-)/blob/", r"\1/raw/", path)
        public = "&".join(each for each in url.query.split("&") if each.split("=")[0] in _PUBLIC_PARAMETERS)
        location, secret = origin + path + f"?{public}" * bool(public), url.query * (public != url.query)
        return Source("download", location, login=login, secret_query=secret)
    if host == "raw.githubusercontent.com":
        origin, path = GITHUB[:-1], re.sub("^(/[^/]+/[^/]+)", r"\1/raw", path)
    if page := next(filter(None, (pattern.fullmatch(path) for pattern in _PAGES)), None):
        return Source("git", _repository(origin, page[1]), unquote(page[2]), ref_has_path=True, login=login)
    ends = "(/[^/]+/[^/]+)(/.*)" if f"{origin}/" == GITHUB else r"(.+?\.git)(/.*)"
    repository, inner = split.groups() if (split := re.fullmatch(ends, path)) else (path, "")
    ref = None if ref == "readme" else ref  # A forge's anchor, which is copied along with the address.
    return Source("git", _repository(origin, repository), ref, plain_path(unquote(inner)), login=login)


def _repository(origin: str, path: str) -> str:
    known = f"{origin}/" in (GITHUB, GITLAB)
    return origin + (path.removesuffix(".git") + ".git" if known else path)
