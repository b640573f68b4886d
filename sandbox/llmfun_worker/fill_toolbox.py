"""Copies the base image's Python, ripgrep, shells and locale, with their libraries, into the toolbox volume.

It runs as a script of its own, as root, in a container that holds nothing of any project.
"""

import fcntl
import os
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

UNUSED = re.compile(
    r"(site|dist)-packages|config-.*|__pycache__|tests?|idlelib|_?tkinter.*|turtle.*|lib2to3|pydoc.*|ensurepip"
    r"|venv|distutils|_?asyncio.*|multiprocessing|unittest|xmlrpc|wsgiref|_?curses.*|_?sqlite3.*|_?dbm.*"
    r"|_test.*|_ctypes_test.*|xx.*|nis\..*|readline\..*|sitecustomize\.py"
)
LOCALE = Path("/usr/lib/locale/C.utf8")  # The one that commands get.


def fill(toolbox: Path) -> None:
    """The loader goes in last. No worker can start without it, so it marks the toolbox as complete."""
    loader = toolbox / "lib" / "ld.so"
    with open(toolbox / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if loader.exists():
            return
        programs = [
            _copy(sys.executable, toolbox / "bin" / "python3"),
            _copy(_ripgrep(), toolbox / "bin" / "rg"),
            _copy("/bin/sh", toolbox / "bin" / "sh"),
            *(_copy(bash, toolbox / "bin" / "bash") for bash in ["/bin/bash"] if os.path.exists(bash)),
        ]
        for category in filter(Path.is_file, LOCALE.rglob("*")):
            _copy(category, toolbox / "locale" / "C.UTF-8" / category.relative_to(LOCALE))
        modules = _copy_standard_library(toolbox / "lib" / "python{}.{}".format(*sys.version_info))
        libraries = subprocess.run(["ldd", *programs, *modules], capture_output=True, text=True).stdout
        for name, source in set(re.findall(r"^\s+([^/\s]+) => (/\S+)", libraries, re.M)):
            _copy(source, toolbox / "lib" / name)
        unfinished = _copy(re.findall(r"^\s+(/\S+) \(0x", libraries, re.M)[0], loader.with_suffix(".new"))
        _flush(toolbox)
        os.rename(unfinished, loader)


def _flush(folder: Path) -> None:
    """File by file, since `sync` would also wait for all that the image's build has just written."""
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _ripgrep() -> str:
    return shutil.which("rg") or sys.exit("the base image has no ripgrep")


def _copy(source: str | Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755)
    return target


def _copy_standard_library(target: Path) -> list[Path]:
    """Returns the extension modules. The rest goes in as bytecode that no import has to check."""
    root, extensions = Path(sysconfig.get_path("stdlib")), []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not UNUSED.fullmatch(name)]
        for source in (Path(folder, name) for name in names if not UNUSED.fullmatch(name)):
            copy = target / source.relative_to(root)
            if source.suffix == ".so":
                extensions.append(_copy(source, copy))
            elif source.suffix == ".py":
                mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
                py_compile.compile(str(source), f"{copy}c", doraise=True, invalidation_mode=mode)
    return extensions


if __name__ == "__main__":
    fill(Path(sys.argv[1]))
