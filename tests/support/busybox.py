"""Tiny images made from a static busybox, with no Python and no C library. They need no registry."""

import io
import secrets
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from llmfun.sandbox.docker.engine import Engine


@cache
def static_busybox() -> tuple[bytes, list[str]]:
    """Returns the program and the names of its applets, from the machine or else from Debian's package."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path("/bin/busybox")
        if not program.exists() or b"ld-linux" in program.read_bytes()[:4096]:
            program = _unpack_package(Path(folder))
        return program.read_bytes(), subprocess.check_output([program, "--list"], text=True).split()


@contextmanager
def busybox_image(*changes, without=()):
    """Yields an image's name. `changes` are Dockerfile lines, and `without` names applets to leave out."""
    program, applets = static_busybox()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as root:
        root.addfile(_entry("tmp", type=tarfile.DIRTYPE))
        root.addfile(_entry("bin/busybox", size=len(program)), io.BytesIO(program))
        for applet in set(applets) - {"busybox", *without}:
            root.addfile(_entry(f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox"))
    api, tag = Engine().client.api, secrets.token_hex(4)
    label = f"busybox-for-tests={tag}"
    api.import_image_from_data(archive.getvalue(), "busybox-for-tests", tag, [f"LABEL {label}", *changes])
    try:
        yield f"busybox-for-tests:{tag}"
    finally:
        for left_by_a_failed_build in api.images(quiet=True, filters={"label": label, "dangling": True}):
            api.remove_image(left_by_a_failed_build, force=True)
        api.remove_image(f"busybox-for-tests:{tag}", force=True)
        api.close()


def _entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in {"mode": 0o755, **fields}.items():
        setattr(entry, field, value)
    return entry


def _unpack_package(folder):
    """Downloads busybox with package lists of its own, so it needs neither root nor an earlier update."""
    (folder / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", "busybox-static"], cwd=folder, check=True)
    subprocess.run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder / "root"], check=True)
    return next((folder / "root").glob("**/bin/busybox"))
