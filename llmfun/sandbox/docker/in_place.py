"""`--in-place`: mounts the project as the workarea. Parts that can run code on the host are read-only."""

import os
import posixpath
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from llmfun.environments.environment import WORKAREA, ContainerOptions, Environment, Mount
from llmfun.errors import SandboxError, UnsafeFile
from llmfun.project.git.checkout import checkout_at
from llmfun.safefs import read_regular
from llmfun.sandbox.client.worker import Link
from llmfun.sandbox.docker.engine import EngineFacts
from llmfun_worker.protocol import WorkerSettings

READ_ONLY_NAMES = (".git", ".llmfun.yaml")
WARNING = (
    "With --in-place, commands change the project directly, with no review and no undo. "
    "They can also read its secrets and hidden files."
)


def mount_project(environment: Environment, project: Path, facts: EngineFacts, data_dir: Path) -> Environment:
    """Returns the environment with the project's folder mounted in place of the workarea's volume."""
    options = as_owner(environment.options, project, facts)
    moved = [
        replace(mount, source=str(project)) for mount in options.mounts.values() if mount.source == "workarea"
    ]
    protective = [each for mount in moved for each in protective_mounts(project, mount.target)]
    mounts = {mount.target: mount for mount in (*moved, *worktree_mounts(project), *protective)}
    tmpfs = {**options.tmpfs, **_hidden_data(project, data_dir)}
    return replace(environment, options=replace(options, mounts={**options.mounts, **mounts}, tmpfs=tmpfs))


async def start_marked(
    project: Path, start: Callable[[WorkerSettings], Awaitable[Link]], settings: WorkerSettings
) -> Link:
    """Starts a worker, with a marker file to check the mount, as the engine may be on another machine."""
    marker = project / f".llmfun-{secrets.token_hex(4)}"
    try:
        marker.touch()
    except OSError as error:
        raise SandboxError(f"--in-place cannot write to the project: {error}. Leave it out.") from error
    try:
        return await start(settings._replace(marker=marker.name))
    except SandboxError as error:
        if f"not exist: {project}" not in str(error):
            raise
        raise SandboxError(
            f"--in-place needs the engine to see {project}, and it does not: it "
            "runs on another machine, or llmfun runs in a container. Leave the flag out."
        ) from error
    finally:
        marker.unlink(missing_ok=True)


def as_owner(options: ContainerOptions, project: Path, facts: EngineFacts) -> ContainerOptions:
    """Picks the container's user so that new files belong to the project's owner on the host."""
    if facts.rootless and not facts.is_podman:
        return replace(options, user="0:0")
    owner = project.stat()
    user = f"{os.getuid()}:{os.getgid()}" if os.getuid() else f"{owner.st_uid}:{owner.st_gid}"
    return replace(options, user=user, user_namespace="keep-id" if facts.rootless else options.user_namespace)


def protective_mounts(project: Path, target: str) -> list[Mount]:
    """Returns read-only mounts for `READ_ONLY_NAMES`. Symlinks are skipped, as they could point anywhere."""
    paths = [path for name in READ_ONLY_NAMES if (path := project / name).exists() and not path.is_symlink()]
    return [Mount(str(path), f"{target}/{path.name}", read_only=True) for path in paths]


def worktree_mounts(project: Path) -> list[Mount]:
    """Returns a read-only mount of a linked worktree's repository, where git will look for it."""
    checkout = checkout_at(project := project.resolve())
    if not checkout or checkout.common_dir == checkout.git_dir or checkout.git_dir.is_relative_to(project):
        return []
    try:  # The mount exposes the repository, so both pointer files must be one line, as git writes them.
        pointer, _ = map(_only_line, (project / ".git", checkout.git_dir / "gitdir"))
    except (OSError, ValueError, UnsafeFile):
        return []
    # Git in the container follows the pointer as it is written, which may be a relative path.
    target = posixpath.normpath(posixpath.join(WORKAREA, pointer.removeprefix("gitdir: "), "..", ".."))
    return [Mount(str(checkout.common_dir), target, read_only=True)]


def _only_line(path: Path) -> str:
    line = os.fsdecode(read_regular(path, 4096)).rstrip()
    if "\n" in line or "\0" in line:
        raise ValueError(f"{path} is not one line of text")
    return line.lstrip()


def _hidden_data(project: Path, data_dir: Path) -> dict[str, str]:
    """Returns an empty tmpfs to go over llmfun's data, if that lies inside the project."""
    project, data_dir = project.resolve(), data_dir.resolve()
    if data_dir == project or not data_dir.is_relative_to(project):
        return {}
    return {f"{WORKAREA}/{data_dir.relative_to(project)}": "ro,size=4k"}
