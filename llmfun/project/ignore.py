"""Decides which paths are hidden, ignored or secret. Folders are given with a trailing slash."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from llmfun.config.sections.workarea import WorkareaConfig
from llmfun.errors import UnsafeFile, UsageError
from llmfun.project.git import enclosing_checkout, user_excludes
from llmfun.project.paths import folders_of
from llmfun.project.patterns import Patterns, levels
from llmfun.safefs import read_regular

IGNORE_FILE = ".gitignore"
BUILT_IN_IGNORES = """
    .venv venv/ node_modules __pycache__/ *.py[co] *.egg-info/ .eggs/ .tox/ .nox/ .pytest_cache/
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

# A folder's patterns, highest priority first. Each is matched against `lead + path[cut:]`.
_Layers = tuple[tuple[Patterns, int, str], ...]


class IgnoreRules:
    """A project's ignore rules. `read` returns an ignore file's bytes by its path, or b"" if it is absent."""

    def __init__(
        self, root: Path, config: WorkareaConfig, read: Callable[[str], bytes], private: Collection[str] = ()
    ) -> None:
        self._read = read
        self._private = frozenset(private)
        self._hide = Patterns(config.hide)
        self._include = Patterns(config.include)
        self._toward_included = folders_of(pattern.strip("/") for pattern in config.include)
        self._outer = _outer_layers(root)
        self._layers: dict[str, _Layers] = {}

    def hides(self, path: str) -> bool:
        """Returns True if this exact path is llmfun's own, or is hidden by a setting."""
        return path.rstrip("/") in self._private or bool(self._hide and self._hide.verdict(path))

    def includes(self, path: str) -> bool:
        """Returns True if `workareaConfig.include` selects the path, or names something below it."""
        if not self._include:
            return False
        return self._include.covers(path) or (path.endswith("/") and path[:-1] in self._toward_included)

    def matches(self, path: str) -> bool:
        """Returns True if the ignore files match this exact path. Its parent folders are not checked."""
        for patterns, cut, lead in self._layers_in(path[: path.rfind("/", 0, -1) + 1]):
            if (verdict := patterns.verdict(lead + path[cut:])) is not None:
                return verdict
        return False

    def ignores(self, path: str) -> bool:
        """Returns True if a new path stays out of snapshots."""
        steps = levels(path)
        return any(map(self.hides, steps)) or (any(map(self.matches, steps)) and not self.includes(path))

    def _layers_in(self, folder: str) -> _Layers:
        if folder not in self._layers:
            above = self._layers_in(folder[: folder.rfind("/", 0, -1) + 1]) if folder else self._outer
            own = Patterns.parse(self._read(folder + IGNORE_FILE))
            self._layers[folder] = ((own, len(folder), ""), *above) if own else above
        return self._layers[folder]


def looks_secret(path: str) -> bool:
    return bool(_SECRETS.verdict(path))


def _outer_layers(root: Path) -> _Layers:
    """Collects the rules from outside the project: an enclosing checkout's, the user's and the built-in."""
    layers = []
    if checkout := enclosing_checkout(root):
        for folder in root.parents[: len(root.parts) - len(checkout.root.parts)]:
            layers.append((Patterns.parse(read_ignore_file(folder / IGNORE_FILE)), _lead(folder, root)))
        layers.append((Patterns.parse(checkout.excludes()), _lead(checkout.root, root)))
    # Drop the rules of an enclosing repository that ignores the whole project, as a dotfiles one does.
    if any(lead and patterns.covers(lead) for patterns, lead in layers):
        layers = []
    layers += [(Patterns.parse(user_excludes()), ""), (_BUILT_IN, "")]
    return tuple((patterns, 0, lead) for patterns, lead in layers if patterns)


def _lead(folder: Path, root: Path) -> str:
    return "".join(f"{name}/" for name in root.relative_to(folder).parts)


def read_ignore_file(file: Path) -> bytes:
    """Reads an ignore file. As in git, one that is a link counts as empty."""
    if os.path.islink(file) or not os.path.isfile(file):
        return b""
    try:
        return read_regular(file)
    except (OSError, UnsafeFile) as error:
        raise UsageError(f"Cannot tell which files are ignored: {error} Fix or remove {file}.") from error
