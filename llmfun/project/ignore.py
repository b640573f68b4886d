"""Decides which paths are hidden, ignored or secret. Folders are given with a trailing slash."""

import os
import time
from collections.abc import Callable, Collection
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from llmfun.config.sections.workarea import MEGABYTE, WorkareaConfig
from llmfun.errors import UsageError
from llmfun.project.excludes import excludes_file, read_ignore_file
from llmfun.project.git.checkout import Checkout, checkout_at, enclosing_checkout
from llmfun.project.git.config import read_config
from llmfun.project.hidden import hidden_patterns
from llmfun.project.paths import folder_of, folders_of, prefix_of, shown
from llmfun.project.patterns import OutOfTime, Patterns, levels
from llmfun.safefs import MAX_FILE_BYTES

IGNORE_FILE = ".gitignore"
BUILT_IN_IGNORES = """
    .venv /venv/ node_modules __pycache__/ *.py[co] *.egg-info/ .eggs/ .tox/ .nox/ .pytest_cache/
    .mypy_cache/ .ruff_cache/ .hypothesis/ .coverage .gradle/ .terraform/ .DS_Store .hg/ .svn/ .jj/
""".split()  # noqa: SIM905 - a list would take a line for each
_BUILT_IN = Patterns(BUILT_IN_IGNORES)
_SECRETS = Patterns(
    """
    .env .env.* *.env .envrc .netrc _netrc .npmrc .pypirc .pgpass .my.cnf .htpasswd .git-credentials
    .dockercfg .vault-token .llmfun.yaml .ssh/ .aws/ .gnupg/ .kube/ .docker/ kubeconfig id_rsa* id_dsa*
    id_ecdsa* id_ed25519* *.pem *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx *.tfvars *.tfstate
    *.tfstate.backup credentials credentials.json credentials.toml client_secret*.json
    service[-_]account*.json secrets.json secrets.toml secrets.yaml secrets.yml .secrets !credentials/
    !*.example !*.sample !*.template !*.pub
    """.split(),  # noqa: SIM905
    ignore_case=True,
)

# The limits on all of a project's ignore files together. Files with the same contents count once.
_MAX_PATTERNS = 200_000
_MAX_BYTES = 16 * MEGABYTE
_SECONDS, _SECONDS_PER_PATH = 5.0, 0.000_2  # Of processor time, to read and match them.


class _Layer(NamedTuple):
    """One ignore file. Its patterns are matched against `lead + path[cut:]`."""

    patterns: Patterns
    source: str
    cut: int = 0
    lead: str = ""


class _Scope(NamedTuple):
    """The rules in force in one folder."""

    layers: tuple[_Layer, ...]  # Highest priority first.
    ignore_case: bool


class IgnoreRules:
    """A project's ignore rules. They raise `UsageError` if the ignore files are past their limits."""

    def __init__(
        self,
        root: Path,
        config: WorkareaConfig,
        read: Callable[[str], bytes],
        private: Collection[str] = (),
        is_tracked: Callable[[str], bool] = lambda folder: False,
        *,
        for_workarea: bool = False,
    ) -> None:
        """`read` returns an ignore file's bytes by its path, or b"" if it is absent.

        `is_tracked` tells whether a folder holds tracked files, which exempts it from the built-in list.
        `for_workarea` means that the agent chooses the paths, and so can probe the rules.
        """
        self._root, self._read, self._is_tracked = root, read, is_tracked
        self._private, self._for_workarea = frozenset(private), for_workarea
        self._parsed: dict[tuple[bytes, bool], Patterns] = {}
        self._patterns_left, self._bytes_left, self._seconds_left = _MAX_PATTERNS, _MAX_BYTES, _SECONDS
        self._outer = self._outer_scope(enclosing_checkout(root), root)
        self._scopes: dict[str, _Scope] = {}
        self._covers_folder = lru_cache(4096)(self.matches)
        self.ignore_case = self._outer.ignore_case
        self._hide = Patterns(hidden_patterns(config.hide, root), ignore_case=True) or None
        self._include = Patterns(config.include)
        self._toward_included = folders_of(pattern.strip("/") for pattern in config.include)

    def hides(self, path: str) -> bool:
        """Returns True if this exact path is llmfun's own, or is hidden by a setting."""
        return path.rstrip("/") in self._private or bool(self._hide and self._hide.verdict(path))

    def not_hidden(self, files: set[str]) -> set[str]:
        return {path for path in files if not self.hides(path)} if self._hide else files - self._private

    def includes(self, path: str) -> bool:
        """Returns True if `workareaConfig.include` selects the path, or names something below it."""
        if not self._include:
            return False
        return self._include.covers(path) or (path.endswith("/") and path[:-1] in self._toward_included)

    def matches(self, path: str) -> bool:
        """Returns True if git's rules, or else the built-in list, match this exact path, not a parent."""
        deadline = time.thread_time() + self._seconds_left + _SECONDS_PER_PATH
        try:
            for patterns, source, cut, lead in self._scope_in(folder_of(path), deadline).layers:
                try:
                    if (verdict := patterns.verdict(lead + path[cut:], deadline)) is not None:
                        return verdict
                except OutOfTime:
                    raise _past_limit("take too long to match", source) from None
        finally:
            self._seconds_left = deadline - time.thread_time()
        return bool(_BUILT_IN.verdict(path)) and not (path.endswith("/") and self._is_tracked(path[:-1]))

    def ignores(self, path: str) -> bool:
        """Returns True if a new path stays out of snapshots."""
        steps = levels(path)
        if any(map(self.hides, steps)):
            return True
        return (any(map(self._covers_folder, steps[:-1])) or self.matches(path)) and not self.includes(path)

    def _scope_in(self, folder: str, deadline: float) -> _Scope:
        if folder not in self._scopes:
            scope = self._outer
            for step in ("", *levels(folder)):
                scope = self._scopes[step] = self._scopes.get(step) or self._enter(step, scope, deadline)
        return self._scopes[folder]

    def _enter(self, folder: str, above: _Scope, deadline: float) -> _Scope:
        """Adds a folder's own ignore file to the rules. A nested checkout starts afresh, as in git."""
        source = folder + IGNORE_FILE
        is_nested = folder and os.path.lexists(f"{self._root}/{folder}.git")
        if is_nested and (checkout := checkout_at(self._root / folder)):
            fresh = self._outer_scope(checkout, checkout.root)
            above = fresh._replace(layers=tuple(layer._replace(cut=len(folder)) for layer in fresh.layers))
        own = self._layer(self._read(source), source, above.ignore_case)._replace(cut=len(folder))
        if (is_nested or own.patterns) and time.thread_time() > deadline:
            raise _past_limit("take too long to read", source)
        return above._replace(layers=(own, *above.layers)) if own.patterns else above

    def _outer_scope(self, checkout: Checkout | None, root: Path) -> _Scope:
        """Collects the rules from outside `root`: those of the checkout around it, and the excludes file."""
        config = checkout.config() if checkout else read_config()
        ignore_case = config.flag("core.ignoreCase")
        files: list[tuple[bytes, str, str]] = []
        if checkout:
            for folder in root.parents[: len(root.parts) - len(checkout.root.parts)]:
                file = folder / IGNORE_FILE
                files.append((read_ignore_file(file), str(file), prefix_of(root, folder)))
            files.append((checkout.excludes(), ".git/info/exclude", prefix_of(root, checkout.root)))
        lead = prefix_of(root, checkout.root) if checkout else ""
        excludes = excludes_file(checkout, config, any_name=not self._for_workarea)
        files.append((excludes, "core.excludesFile", lead))
        layers = [self._layer(data, source, ignore_case)._replace(lead=lead) for data, source, lead in files]
        # Drop the rules of an enclosing repository that ignores the whole project, as a dotfiles one does.
        if lead and _ignore_the_project(layers, lead):
            return self._outer_scope(None, root)
        return _Scope(tuple(layer for layer in layers if layer.patterns), ignore_case)

    def _layer(self, data: bytes, source: str, ignore_case: bool) -> _Layer:
        if (data, ignore_case) not in self._parsed:
            if len(data) > MAX_FILE_BYTES:
                raise _past_limit("include one of more than 1 MB", source)
            patterns = Patterns.parse(data, ignore_case=ignore_case)
            self._patterns_left -= len(patterns)
            self._bytes_left -= len(data)
            if data and min(self._patterns_left, self._bytes_left) < 0:
                raise _past_limit(f"hold more than {_MAX_PATTERNS:,} patterns or 16 MB", source)
            self._parsed[data, ignore_case] = patterns
        return _Layer(self._parsed[data, ignore_case], source)


def looks_secret(path: str) -> bool:
    return bool(_SECRETS.verdict(path))


def _ignore_the_project(layers: list[_Layer], lead: str) -> bool:
    """Returns True if rules from above the project ignore its folder, `lead`, or one on the way to it."""
    deadline = time.thread_time() + _SECONDS
    for step in levels(lead):
        for patterns, source, _, own_lead in layers:
            try:
                path = step[len(lead) - len(own_lead) :]
                verdict = patterns.verdict(path, deadline) if path else None
            except OutOfTime:
                raise _past_limit("take too long to match", source) from None
            if verdict:
                return True
            if verdict is not None:
                break
    return False


def _past_limit(problem: str, source: str) -> UsageError:
    return UsageError(
        f"Cannot tell which files are ignored: the project's ignore files {problem}. "
        f"The limit was reached in {shown(source)}. Shorten or remove that file."
    )
