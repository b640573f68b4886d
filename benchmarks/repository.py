"""The project that a benchmark works on: a copy of the checkout that was named, or else a generated one.

The generated one has 13,000 distinct text files of skewed sizes, about 9 KB on average, in nested folders.
Git makes its history of 10,000 commits, each of which changes up to four files, and packs it as a clone's is.
"""

import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import is_quick

FILES, COMMITS = 13_000, 10_000


@contextmanager
def project() -> Iterator[Path]:
    """Yields a repository that may be changed. It is named `project`, and alone in a temporary folder."""
    named = [Path(word) for word in sys.argv[1:] if not word.startswith("-")]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        if not named:
            generate_repository(root, *((500, 200) if is_quick() else (FILES, COMMITS)))
        elif (named[0] / ".git").is_dir():
            shutil.copytree(named[0], root, symlinks=True)
        else:
            sys.exit(f"{named[0]} is not the top of a git checkout.")
        git(root, "status")  # The files are new, so the index has other times and inodes for them.
        yield root


def git(root: Path, *arguments: str) -> str:
    return subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True, text=True).stdout


def regular_files(root: Path) -> list[str]:
    """Returns the tracked files that are neither links nor submodules."""
    rows = git(root, "ls-files", "--stage", "-z").split("\0")
    return [row.partition("\t")[2] for row in rows if row.startswith("100")]


def describe(root: Path) -> str:
    files, commits = regular_files(root), int(git(root, "rev-list", "--count", "HEAD"))
    size = sum((root / path).stat().st_size for path in files)
    return f"{len(files):,} files, {size / 1e6:,.0f} MB, {commits:,} commits"


def generate(root: Path, count: int) -> int:
    """Writes files with no repository around them. Returns their size."""
    total = 0
    for name, content in _files(count):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        total += (root / name).write_bytes(content)
    return total


def generate_repository(root: Path, count: int, commits: int) -> None:
    root.mkdir(parents=True)
    git(root, "init", "-q", "--initial-branch=main")
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=root, stdin=subprocess.PIPE) as importer:
        assert importer.stdin
        importer.stdin.writelines(_history(dict(_files(count)), commits))
    git(root, "repack", "-adfq")
    git(root, "reset", "--hard", "-q")


def _files(count: int) -> Iterator[tuple[str, bytes]]:
    pick = random.Random(0)
    words = ["".join(pick.choices("abcdefghijklmnopqrstuvwxyz_", k=pick.randint(2, 12))) for _ in range(5000)]
    text = "".join(" ".join(pick.choices(words, k=8)) + "\n" for _ in range(40_000)).encode()
    for number in range(count):
        size = min(int(pick.lognormvariate(8.4, 1.2)), len(text) // 2)
        start = pick.randrange(len(text) - size)
        first_line = f"needle_{number}_here\n" if number % (count // 10) == 5 else f"file {number}\n"
        name = f"part{number // 400}/group{number // 12}/file{number}.txt"
        yield name, first_line.encode() + text[start : start + size]


def _history(files: dict[str, bytes], commits: int) -> Iterator[bytes]:
    """Yields the input of `git fast-import`. The first commit adds every file."""
    pick, names = random.Random(1), list(files)
    for number in range(commits):
        yield b"commit refs/heads/main\ncommitter Bench <bench@example.org> %d +0000\n" % (
            10**9 + number * 60
        )
        yield _data(b"Change %d" % number)
        for name in pick.sample(names, pick.randint(1, 4)) if number else names:
            if number:
                cut = pick.randrange(len(files[name]))
                files[name] = b"%schange %d\n%s" % (files[name][:cut], number, files[name][cut:])
            yield b"M 100644 inline %s\n" % name.encode() + _data(files[name])


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)
