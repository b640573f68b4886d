"""A step's checkpoint looks only where the kernel says that something happened, and misses no edit by it."""

import asyncio
import mmap
import os
import random
import shutil
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from llmfun.workarea import pristine
from llmfun_worker.tree import inotify, watch
from tests.support.projects import agent_edits, open_changes, open_workarea, write_tree
from tests.support.sandboxes import BASE, HOST, output_of
from tests.workarea.edits import MAPPER, wait_for

FILLER = {f"filler/{number}": "" for number in range(watch.MIN_FILES)}
PROJECT = {".gitignore": "*.log\nout/\n", "a/a": "1", "a/b/a": "2", "b": "3", "probe": "", **FILLER}
NAMES = ["a", "a", "b", "b", "c.py", "\udcff", "x.log", "out", "node_modules", "venv", "pyvenv.cfg", ".git"]
ACTIONS = [*["write", "edit", "rename"] * 2, "map", "chmod", "swap", "remove", "symlink", "fifo", "large"]


@pytest.fixture(autouse=True)
def _needs_inotify(tmp_path):
    if not inotify.reports_all_changes(str(tmp_path)):
        pytest.skip("This filesystem gives no change notifications.")


@asynccontextmanager
async def watched(changes, environment=HOST):
    """Yields a workarea that has taken the steps after which it watches its folders."""
    async with open_workarea(changes, environment) as workarea:
        for _ in range(2):
            await quick_step(workarea, "true")
        yield workarea


async def quick_step(workarea, line):
    output = await output_of(await workarea.sandbox(), line)
    await workarea.checkpoint("quick")
    return output


async def relies_on_notifications(workarea):
    """Writes to `probe` through an ignored name, which only a full scan can find."""
    before = workarea.changes.read("probe")
    await quick_step(workarea, "ln probe p.log; echo more >> p.log; rm p.log")
    return workarea.changes.read("probe") == before


def act(pick, root):
    """Does one thing to the tree, or fails as a command would."""
    new = partial(_new_path, pick, root)
    there = [path for name in sorted(set(NAMES[:-1])) for path in _all_at(root / name)]
    old, text = pick.choice(there or [root / "a"]), pick.randbytes(4)
    is_file = old.is_file() and not old.is_symlink()
    match pick.choice(ACTIONS):
        case "write":
            _write(new(), text)
        case "edit" if is_file:
            times = old.stat()
            old.write_bytes(text)
            os.utime(old, ns=(times.st_atime_ns, times.st_mtime_ns))
        case "map" if is_file:
            with old.open("r+b") as file, mmap.mmap(file.fileno(), 0) as view:
                view[:1] = text[:1]
        case "chmod" if is_file:
            old.chmod(old.stat().st_mode ^ 0o100)
        case "rename":
            old.rename(new())
        case "swap" if not old.is_symlink():
            old.rename(root / "aside")
            shutil.copytree(root / "aside", old, symlinks=True) if not is_file else _write(old, text)
            (root / "aside").rename(new())
        case "remove":
            shutil.rmtree(old) if old.is_dir() and not old.is_symlink() else old.unlink()
        case "symlink":
            new().symlink_to(pick.choice(["a", "b"]))
        case "fifo":
            os.mkfifo(new().with_name("pipe"))
        case "large":
            _write(new(), bytes((1 << 20) + 1))


def _write_through_a_new_link(root, name):
    for path in [path for path in _all_at(root / "a") if path.is_file() and not path.is_symlink()][:1]:
        os.link(path, root / name)
        (root / name).write_text(name)


def _new_path(pick, root):
    path = root.joinpath(pick.choice(NAMES[:-1]), *pick.choices(NAMES, k=pick.randrange(3)))
    if path.resolve() != path:
        raise OSError("It leads through a link.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _all_at(path):
    inner = sorted(path.iterdir()) if path.is_dir() and not path.is_symlink() else []
    return [path] * os.path.lexists(path) + [each for child in inner for each in _all_at(child)]


def _write(path, data):
    if path.is_fifo():
        path.unlink()
    path.write_bytes(data)


@pytest.mark.parametrize("seed", range(3))
async def test_notifications_and_scans_give_the_same_snapshot(tmp_path, seed):
    roots = [write_tree(tmp_path / name, PROJECT) for name in ("notified", "scanned")]
    pair = [open_changes(root, tmp_path / "data", workarea_config={"max_file_mb": 1}) for root in roots]
    for changes in pair:
        changes.begin_work(1)
    pick = random.Random(seed)
    async with watched(pair[0]) as notified, open_workarea(pair[1]) as scanned:
        folders = [Path((await output_of(await w.sandbox(), "pwd -P")).strip()) for w in (notified, scanned)]
        for number in range(80):
            for action in [pick.random() for _ in range(pick.randint(1, 4))]:
                for folder in folders:
                    with suppress(OSError, ValueError, RuntimeError):
                        act(random.Random(action), folder)
            if pick.random() < 0.1:  # Last in its step, as a name that is gone by the end of it is not found.
                for folder in folders:
                    _write_through_a_new_link(folder, f"link{number}")
            await notified.checkpoint("quick" if pick.random() < 0.9 else "step")
            await scanned.checkpoint()
            with pair[0].state() as ours, pair[1].state() as theirs:
                assert (ours.head, ours.left_out) == (theirs.head, theirs.left_out), number
            if pick.random() < 0.05:  # The user changes the rules, and adds a file that they had ignored.
                edits = {".gitignore": pick.choice(["", "out/\n", "b/\n"]) + "*.log\n", f"out/{number}": ""}
                for root, workarea in zip(roots, (notified, scanned), strict=True):
                    write_tree(root, edits)
                    await workarea.begin_turn(number + 2)
                    await workarea.sandbox()
        await notified.checkpoint("quick")
        assert await relies_on_notifications(notified)


@pytest.mark.parametrize("seed", range(2))
async def test_what_a_job_does_during_a_checkpoint_is_found_by_the_next(start, seed):
    changes, pick = start(PROJECT, workarea_config={"max_file_mb": 1}), random.Random(seed)

    def work(folder):
        for _ in range(30):
            with suppress(OSError, ValueError, RuntimeError):
                act(pick, folder)

    async with watched(changes) as workarea:
        folder = Path((await quick_step(workarea, "pwd -P")).strip())
        for _ in range(8):
            job = asyncio.create_task(asyncio.to_thread(work, folder))
            while not job.done():
                await workarea.checkpoint("quick")
            await job
            await workarea.checkpoint("quick")
            found = await changes.look(lambda state: dict(state.head))
            await workarea.checkpoint()
            assert await changes.look(lambda state: state.head) == found


@pytest.mark.usefixtures("no_leftovers")
async def test_in_a_container_a_step_relies_on_notifications_and_a_turn_ends_with_a_scan(start):
    changes = start(PROJECT)
    async with watched(changes, BASE) as workarea:
        await quick_step(workarea, "mkdir -p new/deep; echo 4 > new/deep/c; mv a/b new")
        await quick_step(workarea, "echo 5 > new/b/a")
        assert changes.changed_paths() == ("a/b/a", "new/b/a", "new/deep/c")
        assert changes.read("new/b/a") == b"5\n"
        assert await relies_on_notifications(workarea)
        await workarea.end_turn(1)
    assert changes.read("probe") == b"more\n"


ON_AN_OVERLAY = [
    "echo 4 >> a/b/a",  # This copies up the file and both folders, which are watched already.
    "echo 5 > a/b/new; chmod +x b",
    "mv filler moved",
    "echo 6 > moved/1; rm moved/2",
    "mv a moved/; mkdir -p a/b; echo 7 > a/b/a",
    "echo 8 > moved/a/a; echo 9 > a/b/a",
    "mv moved out",
    "echo 10 > out/3; mv out filler",
    "ln filler/4 c; echo 11 > c",
    "echo 12 > c; rm -r filler/a; mkdir filler/a",
    "echo 13 > filler/a/a; mv filler/5 filler/6",
    f"setsid python3 mapper.py > /dev/null 2>&1 & {wait_for('wrote1.log')}",
]


@pytest.mark.usefixtures("no_leftovers")
async def test_notifications_are_used_and_miss_nothing_over_a_pristine_copy(start, monkeypatch):
    monkeypatch.setattr(pristine, "MIN_FILES", 10)
    changes = start({**PROJECT, "data": "0", "mapper.py": MAPPER})
    hashes = "find . -path ./out -prune -o -type f ! -name '*.log' -printf '%P\\0' | xargs -0 sha256sum"
    async with watched(changes, BASE) as workarea:
        assert await quick_step(workarea, "stat -fc %T .") == "overlayfs\n"
        for line in ON_AN_OVERLAY:
            rows = (await quick_step(workarea, f"set -e; {line}; {hashes}")).splitlines()
            with changes.state() as state:
                head = {f"{entry.digest.hex()}  {path}" for path, entry in state.head.items()}
            assert head == set(rows), line
        assert await relies_on_notifications(workarea)
        await quick_step(workarea, f"touch go1.log; {wait_for('wrote2.log')}")
        await workarea.end_turn(1)
    assert (changes.read("probe"), changes.read("data")) == (b"more\n", b"2")


async def test_a_write_that_no_event_reports_is_merged_and_not_overwritten_by_a_push(start):
    changes = start({**PROJECT, "probe": "1\n2\n3\n"})
    async with watched(changes) as workarea:
        assert await relies_on_notifications(workarea)
        agent_edits(changes, {"probe": "one\n2\n3\n"})
        assert await quick_step(workarea, "cat probe") == "one\n2\n3\nmore\n"


async def test_a_write_through_one_name_is_found_under_the_others(start):
    changes = start(PROJECT)
    async with watched(changes) as workarea:
        await quick_step(workarea, "ln a/b/a c; echo 4 > c")
        assert changes.read("a/b/a") == b"4\n"
        await quick_step(workarea, "mkdir out; mv c out")
        await quick_step(workarea, "echo 5 > out/c")
        assert changes.read("a/b/a") == b"5\n"


async def test_a_folder_that_comes_to_count_is_watched_though_no_event_says_so(start):
    changes = start({**PROJECT, ".gitignore": "out/\nbuild/\n"})
    async with watched(changes) as workarea:
        await quick_step(workarea, "mkdir out build a/venv; touch a/venv/pyvenv.cfg; echo out/ > .gitignore")
        await quick_step(workarea, "rm a/venv/pyvenv.cfg; echo 1 > a/venv/c")
        assert changes.read("a/venv/c") == b"1\n"
        agent_edits(changes, {"out/merged": ""})
        await quick_step(workarea, "echo 2 > out/merged")
        assert changes.read("out/merged") == b"2\n"
        changes.apply([".gitignore"])
        await workarea.checkpoint()
        await quick_step(workarea, "echo 3 > build/c")
        assert changes.read("build/c") == b"3\n"


async def test_a_background_process_is_seen_to_write_through_a_map_that_it_keeps(start):
    changes = start({**PROJECT, "data": "0", "mapper.py": MAPPER})
    async with watched(changes) as workarea:
        mapper = f"setsid {sys.executable} mapper.py > /dev/null 2>&1 &"
        await quick_step(workarea, f"{mapper} {wait_for('wrote1.log')}")
        assert changes.read("data") == b"1"


@pytest.mark.parametrize(("folder", "overflows"), [("a", True), ("node_modules", False), ("out", False)])
async def test_an_overflow_falls_back_to_a_scan_and_ignored_folders_cause_none(start, folder, overflows):
    events = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if events > 100_000:
        pytest.skip("This kernel's queue takes too long to fill.")
    changes = start(PROJECT)
    async with watched(changes) as workarea:
        await quick_step(workarea, f"mkdir -p {folder}")
        flood = f"exec 3> {folder}/1 4> {folder}/2; for _ in $(seq {events}); do echo >&3; echo >&4; done"
        await output_of(await workarea.sandbox(), f"{flood}; mkdir late")
        assert await relies_on_notifications(workarea) != overflows
        await quick_step(workarea, "echo 4 > late/c")
        assert changes.read("late/c") == b"4\n"
        assert await relies_on_notifications(workarea)


def test_a_worker_gives_back_all_its_watches_once_it_needs_more_than_its_share(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, {f"{name}/file": "" for name in "abc"}))
    monkeypatch.setattr(watch, "watch_limit", lambda: 24)
    watcher, descriptors = watch.Watcher(), len(os.listdir("/proc/self/fd"))
    for _ in range(2):
        watcher.begin_step(str(tmp_path), watch.MIN_FILES, 2)
    for prefix in ("", "a/", "b/"):
        watcher.enter(prefix)
    (tmp_path / "a/file").touch()
    assert watcher.begin_step(str(tmp_path), watch.MIN_FILES, 2) == {"a/file"}
    watcher.enter("c/")
    assert [watcher.begin_step(str(tmp_path), watch.MIN_FILES, 2) for _ in range(2)] == [None, None]
    assert len(os.listdir("/proc/self/fd")) == descriptors


def test_a_filesystem_that_others_can_write_to_unseen_is_not_watched():
    assert not inotify.reports_all_changes("/proc/self")
    assert not inotify.reports_all_changes("/")  # Others are mounted below it.
