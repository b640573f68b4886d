"""`llmfun diff` and `llmfun apply` as whole processes, beside git on the same change.

    python -m benchmarks.changes [CHECKOUT]

The large change inserts a line at one to three places in each of 10,000 text files. `git diff` sees it in the
working tree, and `git apply` takes git's own patch. Both applies must leave the same files. Only ours waits
for the disk.
"""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.measure import is_quick, medians, report_ratio
from benchmarks.repository import describe, git, project, regular_files
from llmfun.changes.changeset import ChangeSet
from llmfun.changes.diffing.lines import is_text, split
from llmfun.changes.snapshot import TreeEntry
from llmfun.changes.sync_state import SyncState
from llmfun.config.schema import Config
from llmfun.project.root import Project
from llmfun.sessions.store import SessionStore

_LLMFUN = str(Path(sys.executable).with_name("llmfun"))
_CHANGED_FILES = 10_000


def edited(root: Path, paths: Iterable[str], count: int, places: int = 3) -> dict[str, bytes]:
    """Returns new contents for the first `count` text files."""
    pick, contents = random.Random(0), {}
    for path in paths:
        is_for_git = Path(path).name.startswith(".git")  # A stray line there would change what git does.
        if not is_for_git and is_text(old := (root / path).read_bytes()) and (lines := split(old)):
            for _ in range(pick.randint(1, places)):
                lines.insert(pick.randrange(len(lines)), b"// Added: %d\n" % pick.randrange(10**6))
            contents[path] = b"".join(lines)
        if len(contents) == count:
            break
    return contents


def leave_changes(root: Path, contents: Mapping[str, bytes]) -> None:
    """Starts a chat session whose one turn wrote `contents`."""
    config = Config.model_validate({"data_dir": root.with_name("data")})
    place = Project(root, config.data_dir)
    sessions = SessionStore(place.store_dir, place.branch)
    sessions.activate(session := sessions.create(place.branch()))
    changes = ChangeSet(place, session.workarea_dir, config)
    time.sleep(0.1)  # The hash of a file that has just been written is not cached.
    changes.begin_work(1)
    with changes.state() as state, changes.blobs.writing() as writer:
        held = SyncState.of_head(state)
        found = {path: TreeEntry(state.head[path].kind, writer.add(data)) for path, data in contents.items()}
    changes.record_checkpoint("bench", held, found, {}, leftover=False)
    changes.close()


def timed(root: Path, *command: str, output: str = "output") -> float:
    """Runs a command in the project. Its output goes to a file beside the project."""
    variables = {**os.environ, "LLMFUN_DATA_DIR": str(root.with_name("data"))}
    with root.with_name(output).open("wb") as file:
        start = time.perf_counter()
        subprocess.run(command, cwd=root, env=variables, stdout=file, stderr=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start


def one_file(root: Path, size: str) -> None:
    contents, small = edited(root, regular_files(root), 1, places=1), root.with_name("small")
    for path in contents:
        (small / path).parent.mkdir(parents=True)
        (small / path).write_bytes((root / path).read_bytes())
    git(small, "init", "-q")
    git(small, "add", "--force", ".")
    leave_changes(root, contents)
    leave_changes(small, contents)
    pairs = [
        (timed(root, _LLMFUN, "diff"), timed(small, _LLMFUN, "diff", output="expected"))
        for _ in range(3 if is_quick() else 11)
    ]
    assert root.with_name("output").read_bytes() == root.with_name("expected").read_bytes() != b""
    ours, baseline = medians(pairs)
    report_ratio(f"`diff` of one file, against the same in a one-file project: {size}", ours, baseline, 1.5)


def many_files(root: Path, size: str) -> None:
    contents, diffs, applies = edited(root, regular_files(root), _CHANGED_FILES), [], []
    for _ in range(1 if is_quick() else 3):
        leave_changes(root, contents)
        our_diff = timed(root, _LLMFUN, "diff")
        os.sync()
        our_apply = timed(root, _LLMFUN, "apply")
        diffs.append((our_diff, timed(root, "git", "diff", "--binary", output="patch")))
        git(root, "checkout", "--", ".")
        os.sync()
        applies.append((our_apply, timed(root, "git", "apply", "../patch")))
        assert all((root / path).read_bytes() == data for path, data in contents.items())
        git(root, "checkout", "--", ".")
    ours, baseline = medians(diffs)
    report_ratio(f"`diff` of {len(contents):,} files, against `git diff`: {size}", ours, baseline, 3)
    ours, baseline = medians(applies)
    report_ratio(f"`apply` of {len(contents):,} files, against `git apply`: {size}", ours, baseline, 3)


def main() -> None:
    with project() as root:
        size = describe(root)
        one_file(root, size)
        many_files(root, size)


if __name__ == "__main__":
    main()
