"""Gets the base image's parent: Debian's own image, or one that mmdebstrap makes. Every call blocks."""

import shutil
import subprocess
import tempfile
from collections import deque
from typing import IO

from llmfun.errors import SandboxError
from llmfun.events import Notice, Progress, progress
from llmfun.sandbox.docker.engine import engine_errors
from llmfun.sandbox.docker.image_store import LOG_LINES, ImageStore

SUITE = "bookworm"
OFFICIAL = f"debian:{SUITE}-slim"
_REPOSITORY = "llmfun/debian-root"
BOOTSTRAPPED = f"{_REPOSITORY}:{SUITE}"
_SLIM = (
    "--aptopt=Acquire::Languages none",
    "--dpkgopt=force-unsafe-io",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-include=/usr/share/man/man[0-9]",
)


def ensure_debian_root(store: ImageStore, mirror: str | None) -> str:
    """Returns the id of the base image's parent: from a registry, or from mmdebstrap if none answers."""
    if found := store.find(OFFICIAL) or store.find(BOOTSTRAPPED):
        return found
    try:
        return store.obtain(OFFICIAL, lambda: store.pull(OFFICIAL))
    except SandboxError as error:
        if not shutil.which("mmdebstrap"):
            raise SandboxError(
                f"{error}\nWithout a registry, llmfun can make the image from Debian's packages: install "
                "mmdebstrap and debian-archive-keyring. Or name a prebuilt image in sandboxConfig.baseImage."
            ) from error
    store.emit(Notice(f"No registry has {OFFICIAL}, so mmdebstrap is making it. This happens once."))
    return store.obtain(BOOTSTRAPPED, lambda: _bootstrap(store, mirror))


def _bootstrap(store: ImageStore, mirror: str | None) -> None:
    options = ["--variant=apt", "--format=tar", *_SLIM, *_date_checks()]
    command = ["mmdebstrap", *options, SUITE, "-", *([mirror] if mirror else [])]
    with progress(store.emit, "Making a Debian root") as task, tempfile.TemporaryFile() as archive:
        _run(command, archive, store, task)
        archive.seek(0)
        store.emit(Progress(task, "importing"))
        with engine_errors("The Debian root cannot be imported"):
            store.api.import_image(archive, _REPOSITORY, SUITE)


def _run(command: list[str], output: IO[bytes], store: ImageStore, task: str) -> None:
    log: deque[str] = deque(maxlen=LOG_LINES)
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, errors="replace", cwd="/"
    ) as process:
        for line in process.stderr or ():
            log.append(line)
            store.emit(Progress(task, line.strip().removeprefix("I: ")[:100]))
    if process.returncode:
        raise SandboxError(
            f"mmdebstrap could not make a Debian root:\n{''.join(log)}Name a mirror that answers in "
            "sandboxConfig.debianMirror, or a prebuilt image in sandboxConfig.baseImage."
        )


def _date_checks() -> list[str]:
    """Returns the host's apt date checks as mmdebstrap options, as an offline mirror's indexes expire."""
    command = ["apt-config", "dump", "Acquire::Check-Valid-Until", "Acquire::Check-Date"]
    settings = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return [f"--aptopt={line}" for line in settings.splitlines()]
