"""Picks out the ignored files that somebody may miss: source, and whatever the changes un-ignore."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from llmfun import logs
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.left_out import IGNORED_FOLDER, IGNORED_SOURCE, MADE_BY_SETUP, UNIGNORED
from llmfun.changes.snapshot import Delta
from llmfun.changes.state import ChangeState
from llmfun.errors import UsageError
from llmfun.project.ignore import BUILT_IN_IGNORES, IGNORE_FILE, IgnoreRules
from llmfun.project.paths import flaw
from llmfun.project.patterns import levels

# The worker does not look into folders of these names.
TOOL_FOLDERS = tuple(name.rstrip("/") for name in BUILT_IN_IGNORES if name.startswith((".", "_", "node")))

_MAX_LISTED = 100  # For each reason. Past it, folders stand for their files.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Builds seldom write files of the first kind, and often write those of the second.
_CODE = _words("""
    adb asm awk bash bat bzl c cc cjs clj cljs cmake coffee cpp cr cs cu cxx dart el elm erl ex exs f90 fish
    fs go gradle graphql groovy h hh hpp hrl hs hxx java jl jsx kt kts less lisp lua m mk ml mli mm nim nix
    php pl pm proto ps1 py pyi pyx r rb rkt rs s sass scala scm scss sh sol sql svelte swift tcl tf ts tsx
    v vb vue zig zsh cmakelists.txt dockerfile gemfile justfile makefile rakefile
""")
_CODE_OR_OUTPUT = _words("""
    cfg conf css d erb hbs htm html in ini ipynb j2 jinja js json md mjs properties rst tex tmpl toml tpl
    yaml yml
""")
_OUTPUT_FOLDERS = _words("""
    _build _site bin build cache coverage dist htmlcov log logs obj out output target temp tmp
""")
_SOURCE_FOLDERS = _words("lib scripts")


class IgnoredFiles:
    """The ignored files in one workarea, and which of them are listed as left out."""

    def __init__(self, changes: ChangeSet) -> None:
        self._changes = changes
        self._paths: Sequence[str] = ()
        self._judged_by: object = None
        self._listed: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._paths)

    def news(self, state: ChangeState, paths: Sequence[str] | None, found: Delta) -> dict[str, str | None]:
        """Returns the updates to the list. `paths` is None if unchanged, and `found` is new for head."""
        edited = {path: state.head.get(path) for path in filter(_is_ignore_file, state.changed)}
        edited |= {path: found[path] for path in filter(_is_ignore_file, found)}
        if paths is None and self._judged_by == (state.rules_version, edited):
            return {}
        self._paths, self._judged_by = self._paths if paths is None else paths, (state.rules_version, edited)
        coming = self._changes.ignore_rules(state, edited) if edited else None
        before, self._listed = self._listed, _Judge(state, coming).reasons(self._paths)
        return {**dict.fromkeys(before), **self._listed}


class _Judge:
    def __init__(self, state: ChangeState, coming: IgnoreRules | None) -> None:
        """`coming` holds the rules as they will be once the changes are applied, if those differ."""
        self._state, self._coming = state, coming

    def reasons(self, paths: Iterable[str]) -> dict[str, str]:
        groups: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            if reason := self._reason(path):
                groups[reason].append(path.removesuffix("/.") + "/" * path.endswith("/."))
        # If two share a folder, the graver one stays.
        order = (IGNORED_FOLDER, MADE_BY_SETUP, IGNORED_SOURCE, UNIGNORED)
        return {path: reason for reason in order for path in _at_most(groups[reason], _MAX_LISTED)}

    def _reason(self, path: str) -> str | None:
        if path == "./":  # There are more ignored files than the worker lists.
            return UNIGNORED if self._coming else IGNORED_FOLDER
        if path in self._state.private:  # The worker lists such a file only once it has been edited.
            return MADE_BY_SETUP
        is_tool_folder = path.endswith("/.")
        path = path[:-1] if is_tool_folder else path
        reason = None
        if self._is_unignored(path):
            reason = UNIGNORED
        elif path.endswith("/"):
            reason = None if is_tool_folder or _is_output(path) else IGNORED_FOLDER
        elif self._looks_like_source(path):
            reason = IGNORED_SOURCE
        is_ours = reason and any(step.rstrip("/") in self._state.private for step in levels(path))
        return None if is_ours else reason

    def _is_unignored(self, path: str) -> bool:
        try:
            return bool(self._coming and not flaw(path.removesuffix("/")) and not self._coming.ignores(path))
        except UsageError as error:
            self._coming = None
            logs.warning(f"If these changes are applied: {error}")
            return False

    def _looks_like_source(self, path: str) -> bool:
        *folders, name = path.lower().split("/")
        kind = name if name in _CODE and "." in name else name.rpartition(".")[2]
        is_code = kind in _CODE and ("." in name or name.endswith("file"))
        if _is_output(path):
            return is_code and not name.endswith(".d.ts") and not self._is_copy(path)
        if "." not in name and not _SOURCE_FOLDERS.isdisjoint(folders):
            return True
        return is_code or ("." in name and kind in _CODE_OR_OUTPUT)

    def _is_copy(self, path: str) -> bool:
        """Returns True for a file such as `build/lib/pkg/a.py`, if the project has a `pkg/a.py`."""
        return not self._endings.isdisjoint((_ending(path), path.rpartition("/")[2]))

    @cached_property
    def _endings(self) -> set[str]:
        return set(map(_ending, self._state.head))


def _is_ignore_file(path: str) -> bool:
    return path.rpartition("/")[2] == IGNORE_FILE


def _is_output(path: str) -> bool:
    """Returns True if the path lies in a folder of the kind that builds and tools write to."""
    return any(
        name in _OUTPUT_FOLDERS or name.startswith(".") or name.endswith(".egg-info")
        for name in path.lower().split("/")[:-1]
    )


def _ending(path: str) -> str:
    return "/".join(path.split("/")[-2:])


def _at_most(paths: Sequence[str], limit: int) -> Iterable[str]:
    """Returns the paths, or as few levels of folders above them as it takes to keep within `limit`."""
    if len(paths) <= limit:
        return paths
    steps = [levels(path)[:3] for path in paths]
    for depth in (3, 2, 1):
        folders = dict.fromkeys(each[:depth][-1] for each in steps)
        if len(folders) <= limit:
            return folders
    return [*list(folders)[: limit - 1], "./"]
