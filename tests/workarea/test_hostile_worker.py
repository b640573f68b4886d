"""A real worker fills the workarea. Then its scans are replaced by what a subverted one might send."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from llmfun.errors import ApplyRefused, SandboxError
from llmfun.workarea.export import copy_out
from tests.support.projects import open_changes, open_workarea, read_tree, write_tree
from tests.workarea.edits import sent


class ScriptedChannel:
    def __init__(self, data):
        self._data = data

    async def __aiter__(self):
        yield self._data

    async def send(self, data):
        raise AssertionError("These scans ask nothing.")

    async def reply(self):
        return SimpleNamespace(adopted=True, is_folder=True, git_stamp="")


@asynccontextmanager
async def subverted(changes):
    """Yields the workareas, and a function that sets what the worker sends."""
    async with open_workarea(changes) as workarea:
        sandbox = await workarea.sandbox()
        honest = sandbox.open

        def script(data):
            @asynccontextmanager
            async def scripted():
                yield ScriptedChannel(data)

            sandbox.open = lambda request: (
                scripted() if request.operation in ("tree_scan", "tree_export") else honest(request)
            )

        yield workarea, script


VIOLATIONS = [
    *(
        sent(path)
        for path in (
            "../up",
            "/abs",
            "a/../../up",
            "a//b",
            "",
            ".",
            "a/",
            "nul\0",
            "n" * 256,
            "d/" * 600 + "x",
        )
    ),
    *(sent(path) for path in (".git/hooks/pre-commit", "sub/.GIT/config", ".g\u200dit/x", "git~1/x", ".git")),
    sent("../a", kind="-"),
    sent("a", kind="z"),
    sent("a", b"\x1b[2J", kind="!"),
    sent("a")[:-1],
    sent("a", b"x", b"y")[: len(sent("a"))],
    sent("a", b"x", b"y")[: len(sent("a"))] + sent("b"),
    sent("a", bytes((1 << 20) + 1)),
    sent("a", bytes(1 << 20), b"x"),
    sent("a", b"x" * 5000, kind="l"),
    b"".join(sent(f"{number}", bytes(1 << 20)) for number in range(3)),
    b"".join(sent(f"{number}", kind="-") for number in range(30)),
]


async def test_a_scan_with_one_bad_record_is_dropped_whole(start, root):
    changes = start({"a": "old"}, workarea_config={"max_file_mb": 1, "max_project_mb": 2, "max_files": 10})
    async with subverted(changes) as (workarea, script):
        for data in VIOLATIONS:
            script(sent("innocent") + data)
            with pytest.raises(SandboxError, match="nothing that it sent was kept") as error:
                await workarea.checkpoint()
            assert str(error.value).isprintable()
            assert changes.changed_paths() == ()


async def test_what_the_host_never_asked_for_is_judged_all_the_same(root, tmp_path):
    outside = write_tree(tmp_path / "outside", {})
    changes = open_changes(write_tree(root, {"a": "old"}), root / "data", workarea_config={"hide": "private"})
    async with subverted(changes) as (workarea, script):
        links = [("out", bytes(outside)), ("up", b"in/.."), ("git", b".git/hooks"), ("in", b".")]
        files = ("data/projects/x", "private/x", "node_modules/x", "out/planted", "in/through")
        script(b"".join(sent(path, target, kind="l") for path, target in links) + b"".join(map(sent, files)))
        await workarea.checkpoint()
    assert changes.changed_paths() == ("in.conflict", "in/through", "out/planted")
    changes.apply(markers=True)
    assert read_tree(outside) == {} and not (root / "through").exists()


async def test_cp_refuses_hostile_names(start, tmp_path):
    async with subverted(start({})) as (workarea, script):
        for data in (sent("../up"), sent(".git/config"), sent("a", b".", kind="l") + sent("a/b")):
            script(data)
            with pytest.raises(ApplyRefused):
                await copy_out(workarea, "dist", tmp_path / "copy")
    assert not (tmp_path / "copy").exists() and not (tmp_path / "up").exists()
