"""The ignore rules give git's answers, within limits of their own."""

import asyncio
import random
import subprocess
import threading

import pytest

from llmfun.aio import in_stoppable_thread
from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.project import ignore
from llmfun.project.excludes import read_ignore_file
from llmfun.project.ignore import IgnoreRules
from llmfun.project.listing import list_files
from llmfun.project.patterns import Patterns
from tests.support.projects import Link, commit, git, open_changes, write_tree

NAMES = [
    "a",
    "B",
    "ab",
    "a.c",
    "A.C",
    "x.tar.gz",
    ".c",
    "b ",
    "é",
    "É",
    "#x",
    "!y",
    "[z]",
    "1",
    "-",
    "]",
    "\\",
]
GLOBS = [
    *NAMES,
    *r"""
    * * ** ** *** ? ?? a* *.c *.C *.gz *.tar.* *a*b [a-b] [!a] [^1] []] [!]] [1-] [b-a] [a/1] [é] [z [
    \[z] \#x \!y \\ \a b\  [[:digit:]] [[:punct:]] [[:alpha:]]* [[:nope:]1] [\]] a\/a
    """.split(),  # noqa: SIM905
    "b\\ ",
    "",
]


def files_of(root):
    return set(list_files(root, Config()).files)


@pytest.mark.parametrize("seed", range(40))
def test_both_the_listing_and_the_rules_for_new_paths_agree_with_git(root, seed):
    pick = random.Random(seed)

    def ignore_file():
        bodies = ("/".join(pick.choices(GLOBS, k=pick.choice([1, 1, 1, 2, 3]))) for _ in range(8))
        lines = (pick.choice(["", "", "!", "/"]) + x + pick.choice(["", "", "/", " "]) for x in bodies)
        return pick.choice(["", "\ufeff"]) + pick.choice(["\n", "\r\n"]).join(lines)

    folders = ["", "a/", "a/a/", "a/B/", "ab/", "ab/1/", "ab/1/a.c/"]
    paths = [f + name for f in folders for name in NAMES if f"{f}{name}/" not in folders]
    git(root, "init", "-q")
    git(root, "config", "core.ignoreCase", str(seed % 2))
    git(root, "config", "core.excludesFile", ".git/my-ignores")
    sources = [".git/my-ignores", ".git/info/exclude", *(f"{f}.gitignore" for f in pick.sample(folders, 3))]
    write_tree(root, dict.fromkeys(paths, "") | {source: ignore_file() for source in sources})
    assert files_of(root) == set(git(root, "ls-files", "-zo", "--exclude-standard").split("\0")[:-1])
    asked = "\0".join(paths).encode()
    told = subprocess.run(
        ["git", "check-ignore", "-z", "--stdin"], cwd=root, input=asked, capture_output=True
    )
    rules = IgnoreRules(root, Config().workarea_config, lambda path: read_ignore_file(root / path))
    assert set(filter(rules.ignores, paths)) == set(told.stdout.decode().split("\0")[:-1])


def test_with_ignore_case_a_tracked_file_is_found_in_another_case(root):
    commit(root, {"Notes.log": ""})
    git(root, "config", "core.ignoreCase", "true")
    write_tree(root, {"Notes.log": None, "notes.log": "", "other.log": "", ".git/info/exclude": "*.LOG"})
    assert files_of(root) == {"notes.log"}


def test_a_nested_checkout_has_its_own_rules(root):
    commit(root, {".gitignore": "*.x\n"})
    commit(root / "inner", {"a": ""})
    write_tree(root / "inner", {"new.x": "", "new.y": "", ".git/info/exclude": "/new.y"})
    assert files_of(root) == {".gitignore", "inner/a", "inner/new.x"}


@pytest.mark.parametrize(("name", "is_read"), [("my.ignore", True), ("token", False), ("link.ignore", False)])
def test_any_excludes_file_keeps_files_out_but_the_agent_can_probe_only_an_ignore_file(
    root, data_dir, tmp_path, name, is_read
):
    write_tree(tmp_path / "host", {"my.ignore": "guess", "token": "guess", "link.ignore": Link("token")})
    commit(root, {"a": ""})
    git(write_tree(root, {"guess": ""}), "config", "core.excludesFile", tmp_path / "host" / name)
    assert files_of(root) == {"a"}
    changes = open_changes(root, data_dir)
    with changes.state() as state:
        assert changes.ignores(state, "guess") == is_read


@pytest.mark.parametrize("unit", ["[", "[[:", "*", "**/", "*a", "\\", "[a", " "])
def test_one_huge_line_spoils_no_other(unit):
    patterns = Patterns.parse(f"*.o\n{unit * 200_000}x\n".encode())
    assert (patterns.verdict("a/b.o"), patterns.verdict("a/b.c")) == (True, None)


def test_too_many_patterns_are_refused(root):
    write_tree(root, {f"{n}/.gitignore": f"{n}\n" * 110_000 for n in (1, 2)} | {"1/a": "", "2/a": ""})
    with pytest.raises(UsageError, match=r"200,000 patterns.* in \d/\.gitignore"):
        files_of(root)


@pytest.fixture
def slow_project(root):
    lines = "".join(f"**/{'*/' * 20}{number}\n" for number in range(15_000))
    return write_tree(root, {".gitignore": lines, **{"d/" * 300 + str(n): "" for n in range(300)}})


def test_patterns_that_take_too_long_are_refused(slow_project, monkeypatch):
    monkeypatch.setattr(ignore, "_SECONDS", 0.1)
    with pytest.raises(UsageError, match=r"take too long.* in \.gitignore"):
        files_of(slow_project)


async def test_a_cancelled_listing_stops(slow_project):
    began, ended = threading.Event(), asyncio.Queue()
    loop = asyncio.get_running_loop()

    def work():
        began.set()
        try:
            files_of(slow_project)
        except BaseException as error:
            loop.call_soon_threadsafe(ended.put_nowait, type(error))

    task = asyncio.create_task(in_stoppable_thread(work))
    await asyncio.to_thread(began.wait)
    task.cancel()
    assert await ended.get() is asyncio.CancelledError


def test_a_pattern_made_to_backtrack_does_not_stall():
    patterns = Patterns(["*a" * 40 + "b", "**/a/" * 40 + "b"])
    assert patterns.verdict("a/" * 200 + "a" * 250) is None
