"""Project folders for tests, and an agent's workareas on them with real workers."""

import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass

from llmfun.changes.changeset import ChangeSet
from llmfun.changes.snapshot import EXECUTABLE, FILE, LINK, TreeEntry
from llmfun.changes.sync_state import SyncState
from llmfun.config.schema import Config
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.catalog import Catalog
from llmfun.project.root import Project
from llmfun.sandbox.launcher import Launcher
from llmfun.workarea.copied import CopiedWorkarea
from llmfun.workarea.in_place import InPlaceWorkarea
from tests.support.sandboxes import HOST, output_of

_GIT = (
    "git",
    "-c",
    "user.name=Test",
    "-c",
    "user.email=test@example.org",
    "-c",
    "protocol.file.allow=always",
)


@dataclass(frozen=True)
class Link:
    target: str


@dataclass(frozen=True)
class Script:
    data: bytes


def write_tree(root, tree):
    """Values are text, bytes, a `Script`, a `Link`, or None to remove the path."""
    root.mkdir(parents=True, exist_ok=True)
    for name, value in sorted(tree.items(), key=lambda item: item[1] is not None):
        path = root / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if value is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            kind, data = _parts(value)
            if kind == LINK:
                path.symlink_to(value.target)
            else:
                path.write_bytes(data)
                path.chmod(0o755 if kind == EXECUTABLE else 0o644)
    return root


def read_tree(root):
    tree = {}
    for top, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (root / top / name for name in folders + files):
            name = str(path.relative_to(root))
            if path.is_symlink():
                tree[name] = Link(os.readlink(path))
            elif path.is_file():
                tree[name] = Script(path.read_bytes()) if path.stat().st_mode & 0o100 else path.read_bytes()
    return tree


def _parts(value):
    if isinstance(value, Link):
        return LINK, os.fsencode(value.target)
    if isinstance(value, Script):
        return EXECUTABLE, value.data
    return FILE, value.encode() if isinstance(value, str) else value


def git(root, *words, stdin=None):
    done = subprocess.run([*_GIT, *map(str, words)], cwd=root, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def commit(root, tree, message="Work"):
    write_tree(root, tree)
    if not (root / ".git").exists():
        git(root, "init", "-q", "-b", "trunk")
    git(root, "add", "-f", "--", *tree)
    git(root, "commit", "-qm", message)
    return root


def commit_all(root, message="Work"):
    """Commits all that is not ignored, in a new repository on `main` if there is none. Returns the id."""
    if not (root / ".git").exists():
        git(root, "init", "-q", "-b", "main")
    git(root, "add", "-A")
    git(root, "commit", "-q", "--allow-empty", "-m", message)
    return git(root, "rev-parse", "HEAD").strip()


def open_changes(root, data_dir, session="one", outputs=(), **settings):
    config = Config.model_validate({"data_dir": data_dir, **settings})
    project = Project(root, data_dir)
    return ChangeSet(project, project.store_dir / "chat" / session / "workarea", config, outputs)


def agent_edits(changes, tree):
    """Moves head as a checkpoint does, for tests that are not about the worker."""
    parts = {path: None if value is None else _parts(value) for path, value in tree.items()}
    delta = {path: part and TreeEntry(part[0], changes.blobs.add(part[1])) for path, part in parts.items()}
    with changes.state() as state:
        held = SyncState.of_head(state)
    changes.record_checkpoint("tests", held, delta, {}, leftover=False)


@asynccontextmanager
async def open_workarea(changes, *environments, events=None, name="main", throwaway=False):
    """On host environments unless others are given. The first is the default."""
    environments = environments or (HOST,)
    emit = (events if events is not None else []).append
    settings = changes.config.sandbox_config.model_copy(update={"allow_host_environment": True})
    config = changes.config.model_copy(update={"sandbox_config": settings})
    launcher = Launcher(config, emit, EgressGateway(config, emit))
    catalog = Catalog({each.tag: each for each in environments}, environments[0].tag, None)
    kind = InPlaceWorkarea if settings.in_place else CopiedWorkarea
    workarea = kind(changes, launcher, catalog, name, emit, throwaway)
    try:
        yield workarea
    finally:
        await workarea.close()
        await launcher.close()


async def step(workarea, line, tag=None):
    """Runs a command and takes a checkpoint, as a step of the agent does."""
    output = await output_of(await workarea.sandbox(tag), line)
    await workarea.checkpoint()
    return output
