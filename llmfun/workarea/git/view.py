"""Chooses the refs, settings and small files of a checkout that a scratch `.git` may be given.

Settings come from a fixed list, with plain words for values, so no command, address or credential goes in.
"""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from llmfun.project.excludes import excludes_file
from llmfun.project.git.checkout import Checkout
from llmfun.project.git.config import GitConfig, user_git_folder
from llmfun.project.git.files import read_git_file, read_own
from llmfun.project.git.refs import SYMBOLIC, Refs, is_ref_name

_COPIED_SETTINGS = re.compile(
    r"""core\.(?:safecrlf|filemode|symlinks|ignorecase|quotepath|abbrev|whitespace|sparsecheckout(?:cone)?)
    | status\.(?:showuntrackedfiles|renames) | diff\.(?:renames|algorithm|ignoresubmodules)
    | submodule\.[\w./-]+\.ignore""",
    re.VERBOSE | re.ASCII,
)
_PLAIN_VALUE = re.compile(r"[\w,=-]{0,200}", re.ASCII)
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_USUAL_DEFAULTS = ("main", "master", "trunk")
_STOPPED_OPERATIONS = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_MAX_NAMES = 100  # Of remotes, and of filters.


@dataclass(frozen=True)
class CheckoutView:
    head: str | None
    branch: str | None
    default_refs: dict[str, str]  # The default branch, here and on its remote. Their objects are sent.
    other_refs: dict[str, str]  # Tags and upstream branches, which go in only if their commit does.
    pointers: dict[str, str]  # Symbolic refs, which go in only if their target does.
    stopped: dict[str, str]  # The commit of a stopped merge or the like, by the name of its file.
    shallow: tuple[str, ...]
    settings: dict[str, str]
    filters: tuple[str, ...]  # The names of those that the host's git would run.
    files: dict[str, bytes]  # By their path in `.git`.
    attributes: bytes  # The user's global attributes.
    index_status: tuple[int, ...]  # When the index was last written, and what else shows that it was.

    @classmethod
    def of(cls, checkout: Checkout) -> "CheckoutView":
        """Raises `UnreadableGit` if something is over its limit."""
        config, refs, branch = checkout.config(), checkout.refs(), checkout.branch()
        remotes = [name for name in config.subsections("remote") if _PLAIN_NAME.fullmatch(name)]
        remotes = list(dict.fromkeys(["origin", *remotes[:_MAX_NAMES]]))
        heads = (f"refs/remotes/{remote}/HEAD" for remote in remotes)
        pointers = {name: target for name in heads if (target := refs.target(name))}
        remote, default = _default_branch(config, refs, remotes, pointers)
        own = [name for name in dict.fromkeys((branch, default)) if name]
        tracking = _tracking(config, own, remotes)
        upstreams = [*own, *(value.removeprefix("refs/heads/") for value in tracking.values())]
        return cls(
            head=refs.resolve("HEAD"),
            branch=branch,
            default_refs=_resolved(refs, [f"refs/heads/{default}", f"refs/remotes/{remote}/{default}"]),
            other_refs=refs.under("refs/tags/")
            | _resolved(refs, [f"refs/remotes/{remote}/{name}" for remote in remotes for name in upstreams]),
            pointers={name: SYMBOLIC + target for name, target in pointers.items()},
            stopped=_resolved(refs, list(_STOPPED_OPERATIONS)),
            shallow=tuple(sorted(checkout.shallow())),
            settings=_settings(config) | tracking,
            filters=tuple(filter(_PLAIN_NAME.fullmatch, config.subsections("filter")))[:_MAX_NAMES],
            files={
                "info/exclude": excludes_file(checkout, config) + b"\n" + checkout.excludes(),
                "info/attributes": read_git_file(checkout.common_dir, "info/attributes"),
                "info/sparse-checkout": read_git_file(checkout.git_dir, "info/sparse-checkout"),
            },
            attributes=_global_attributes(config),
            index_status=_status(checkout.git_dir / "index"),
        )

    def digest(self) -> str:
        return hashlib.sha256(ascii(self).encode()).hexdigest()


def _default_branch(
    config: GitConfig, refs: Refs, remotes: list[str], pointers: dict[str, str]
) -> tuple[str, str]:
    """Returns the remote and the name of the branch that work is usually compared with. It may be ""."""
    for remote in remotes:
        target = pointers.get(f"refs/remotes/{remote}/HEAD", "")
        if target.startswith(prefix := f"refs/remotes/{remote}/") and refs.resolve(target):
            return remote, target.removeprefix(prefix)
    for name in (config.get("init.defaultBranch"), *_USUAL_DEFAULTS):
        found = [remote for remote in remotes if _resolved(refs, [f"refs/remotes/{remote}/{name}"])]
        if found or _resolved(refs, [f"refs/heads/{name}"]):
            return (found or remotes)[0], name
    return remotes[0], ""


def _resolved(refs: Refs, names: list[str]) -> dict[str, str]:
    valid = (name for name in names if name in _STOPPED_OPERATIONS or is_ref_name(name))
    return {name: value for name in valid if (value := refs.resolve(name))}


def _tracking(config: GitConfig, branches: list[str], remotes: list[str]) -> dict[str, str]:
    """Returns the settings by which git tells how far a branch is ahead of its upstream."""
    settings = {}
    for branch in branches:
        remote, merge = config.get(f"branch.{branch}.remote"), config.get(f"branch.{branch}.merge")
        if remote in remotes and is_ref_name(merge):
            settings[f"branch.{branch}.remote"], settings[f"branch.{branch}.merge"] = remote, merge
            settings[f"remote.{remote}.fetch"] = f"+refs/heads/*:refs/remotes/{remote}/*"
    return settings


def _settings(config: GitConfig) -> dict[str, str]:
    settings = {
        key: value
        for key, value, _ in config.settings
        if _COPIED_SETTINGS.fullmatch(key) and _PLAIN_VALUE.fullmatch(value)
    }
    for name in config.subsections("submodule"):
        settings[f"submodule.{name}.active"] = "true"
    is_input = config.get("core.autocrlf").lower() == "input"
    settings["core.autocrlf"] = "input" if is_input else str(config.flag("core.autocrlf")).lower()
    settings["core.eol"] = "crlf" if config.get("core.eol").lower() == "crlf" else "native"
    return settings


def _global_attributes(config: GitConfig) -> bytes:
    """Reads the file that the user names. A repository may name any file on the host, so it is not heeded."""
    named = config.trusted().get("core.attributesFile", str(user_git_folder() / "attributes"))
    return read_own(Path(os.path.expanduser(named)))


def _status(file: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
    return (0,)
