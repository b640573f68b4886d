"""Flags changes to files that tend to run automatically, on the host or in CI, once they are applied."""

import json
import re
from collections.abc import Callable
from functools import cache, lru_cache

from llmfun.changes.blobs import naming
from llmfun.changes.diffing.lines import MAX_TEXT_BYTES
from llmfun.changes.diffing.readable import as_text, is_utf16, readable
from llmfun.changes.snapshot import EXECUTABLE, LINK, Edit, TreeEntry
from llmfun.project.data import load_toml
from llmfun.project.paths import folder_of
from llmfun.project.patterns import Patterns
from llmfun.safefs import fold

_BY_NAME = {
    "llmfun or another coding agent reads it as settings": """
        .llmfun.yaml .llmfun .agents .claude .codex .cursor .gemini .mcp.json .aider.conf.yml
        opencode.json""",
    "a shell or tool manager runs it on entering the folder": """
        .envrc .env .autoenv* .mise.toml mise.toml .mise .tool-versions .bashrc .bash_profile
        .profile .zshrc .zshenv .gdbinit .lldbinit""",
    "git runs or obeys it": """
        .githooks .git-hooks git-hooks githooks .hooks .husky .pre-commit-config.y*ml lefthook*.y*ml
        .lefthook* .lintstagedrc* .gitmodules .gitattributes .gitconfig .lfsconfig pre-commit pre-push
        commit-msg prepare-commit-msg post-checkout post-commit post-merge""",
    "editors run it": """
        .vscode .idea .zed .run .devcontainer .devcontainer.json *.code-workspace .exrc .vimrc .nvimrc
        .nvim.lua .lazy.lua .dir-locals.el""",
    "CI runs it": """
        **/.github/workflows **/.github/actions .gitlab-ci.yml .gitlab .circleci .buildkite .forgejo .gitea
        .woodpecker* .ci .travis.yml .drone.yml Jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml""",
    "installing or building runs it": """
        setup.py sitecustomize.py usercustomize.py *.pth install.sh build.rs binding.gyp extconf.rb .npmrc
        .yarnrc* .yarn .pnpmfile.cjs .cargo .mvn gradlew mvnw gradle-wrapper.*""",
}


@cache
def _patterns(names: str) -> Patterns:
    return Patterns(fold(names).split())


_ANY = _patterns(" ".join(_BY_NAME.values()))
_is_in_named_folder = lru_cache(4096)(_ANY.covers)
_CODE = re.compile(
    r"(?:\.(?:[bkz]?a?sh|fish|ps1|bat|cmd|py[cw]?|[cm]?[jt]sx?|rb|p[lm]|php|lua|tcl|[ch](?:pp|xx)?|cc|rs|go|java"
    r"|kts?|cs|swift|mk|cmake|html?|svg)|(?:^|/)(?:gnu)?makefile)$"
)
_INSTALL_HOOKS = (
    "preinstall",
    "install",
    "postinstall",
    "prepare",
    "prepublish",
    "preprepare",
    "postprepare",
)


def call_out(path: str, edit: Edit, read: Callable[[bytes], bytes]) -> str | None:
    """Returns why a change deserves a careful look, or None if it does not."""
    folded = fold(path)
    if _ANY.verdict(folded) or _is_in_named_folder(folder_of(folded)):
        for reason, names in _BY_NAME.items():
            if _patterns(names).covers(folded):
                return reason
    if path.rpartition("/")[2] == "HEAD":
        return "it can make its folder a repository, whose config git obeys"
    if edit.new and edit.new.kind == LINK and folded.rpartition("/")[2] in (".github", "package.json"):
        return "it redirects files that CI or installing runs"
    hooks = _HOOK_READERS.get(folded.rpartition("/")[2])
    if hooks and edit.new and _hooks(hooks, edit.old, read) != _hooks(hooks, edit.new, read):
        return "it changes what installing runs"
    return "it may be code, and diff cannot show it" if is_unseen_code(path, edit, read) else None


def is_unseen_code(path: str, edit: Edit, read: Callable[[bytes], bytes]) -> bool:
    """Returns True for a script or a source file whose text is hidden by binary data, or by its size."""
    if not edit.new or (edit.old and edit.old.digest == edit.new.digest):
        return False
    with naming(path):
        new = read(edit.new.digest)
        if as_text(new) is new and len(new) <= MAX_TEXT_BYTES:
            return False
        old = read(edit.old.digest) if edit.old else b""
    was_text = bool(old) and as_text(old) is old and as_text(new) is not new
    # A shell runs a file with no `#!` too, if the first line is text.
    is_script = edit.new.kind == EXECUTABLE and b"\0" not in new[:80].partition(b"\n")[0]
    if not (was_text or is_script or new.startswith(b"#!") or _CODE.search(fold(path))):
        return False
    # Behind UTF-16's mark, the bytes that a shell would run are shown as Chinese characters.
    return (is_utf16(new) and not is_utf16(old)) or readable(old, new) is None


def _hooks(
    reader: Callable[[str], object], entry: TreeEntry | None, read: Callable[[bytes], bytes]
) -> object:
    """Returns a manifest's install hooks, or the entry itself if unparsable, so any change is flagged."""
    try:
        return (reader(read(entry.digest).decode("utf-8-sig")) or None) if entry else None
    except (ValueError, AttributeError, TypeError, RecursionError):
        return entry


def _npm_hooks(text: str) -> object:
    scripts = json.loads(text).get("scripts", {})
    return {name: scripts[name] for name in _INSTALL_HOOKS if name in scripts}


def _composer_hooks(text: str) -> object:
    return json.loads(text).get("scripts")


def _python_hooks(text: str) -> object:
    return load_toml(text).get("build-system")


_HOOK_READERS = {
    "package.json": _npm_hooks,
    "composer.json": _composer_hooks,
    "pyproject.toml": _python_hooks,
}
