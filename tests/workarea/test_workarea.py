import asyncio
import os
import random
import shutil
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from llmfun.changes.reviewing.render import note_lines
from llmfun.environments.environment import ContainerOptions, Setup
from llmfun.errors import ApplyRefused, ToolError, UsageError, WorkerLost
from llmfun.events import FilesChanged, Notice
from llmfun.sandbox.base import Command
from llmfun.workarea.export import copy_out
from tests.support.projects import (
    Link,
    Script,
    agent_edits,
    commit,
    git,
    open_changes,
    open_workarea,
    read_tree,
    step,
    write_tree,
)
from tests.support.sandboxes import BASE, HOST, output_of, remove_leftovers
from tests.workarea.edits import become, random_tree


async def folder_of(workarea):
    return Path((await output_of(await workarea.sandbox(), "pwd")).strip())


@pytest.mark.parametrize("seed", range(3))
async def test_apply_and_git_apply_both_reproduce_the_workarea(start, root, tmp_path, seed):
    pick = random.Random(seed)
    tree = random_tree(pick, {})
    changes = start(tree)
    async with open_workarea(changes) as workarea:
        for round_number in range(12):
            folder = await folder_of(workarea)
            assert read_tree(folder) == tree
            copy = write_tree(tmp_path / f"copy{round_number}", tree)
            for _ in range(pick.randint(1, 3)):
                become(folder, tree := random_tree(pick, tree))
                await workarea.checkpoint()
            git(copy, "apply", "--allow-empty", stdin=changes.diff().patch())
            changes.apply()
            assert read_tree(root) == read_tree(copy) == tree
            become(root, tree := random_tree(pick, tree))
            changes.flow_in()
            assert changes.changed_paths() == ()


async def test_ignoring_follows_base_so_the_agent_cannot_hide_an_edit(start):
    changes = start({".gitignore": "*.log\nout/\n"})
    async with open_workarea(changes) as workarea:
        await step(
            workarea, "echo '*' > .gitignore; mkdir out .venv sub; touch a.py a.log out/x .venv/x sub/.git"
        )
        assert changes.changed_paths() == (".gitignore", "a.py")
        assert [await workarea.is_ignored(p) for p in ("./a.py", "/workarea/out/y", "/tmp/x")] == [
            False,
            True,
            True,
        ]
        await step(workarea, ": > .gitignore")
        changes.apply()
        await workarea.checkpoint()
        assert changes.changed_paths() == ("a.log", "out/x")


async def test_a_tracked_file_is_never_ignored_even_after_it_was_removed(start, root, data_dir):
    commit(root, {".gitignore": "out/\n", "out/kept": "1"})
    changes = start({})
    async with open_workarea(changes) as workarea:
        await step(workarea, "rm -r out")
    async with open_workarea(open_changes(root, data_dir)) as workarea:
        await step(workarea, "mkdir out; printf 2 > out/kept; touch out/junk")
    assert (changes.changed_paths(), changes.read("out/kept")) == (("out/kept",), b"2")


async def test_special_files_outside_links_and_huge_files_are_left_out_and_listed(start):
    changes, events = start({"mine": Link("/etc/hostname")}, workarea_config={"max_file_mb": 1}), []
    async with open_workarea(changes, events=events) as workarea:
        await step(
            workarea,
            "mkfifo pipe; ln -s ../x up; ln -s mine2 in; head -c 2000000 /dev/zero > big; mkdir .GIT",
        )
        await step(workarea, "true")
        assert set(changes.diff().left_out) == {"pipe", "up", "big", ".GIT/"}
        assert [event.paths for event in events if isinstance(event, FilesChanged)] == [("in",)]
        assert len([event for event in events if isinstance(event, Notice) and "Left out" in event.text]) == 1
        await step(workarea, "rm pipe up; echo small > big; rmdir .GIT")
        assert (changes.changed_paths(), changes.diff().left_out) == (("big", "in"), {})


async def test_files_past_the_limit_are_left_out_instead_of_filling_the_store(start):
    changes = start({}, workarea_config={"max_files": 5})
    async with open_workarea(changes) as workarea:
        await step(workarea, "touch 1 2 3 4 5 6 7 8")
    assert (len(changes.changed_paths()), len(changes.diff().left_out)) == (5, 3)


async def test_rewrites_within_one_clock_tick_are_all_seen(start):
    changes = start({"a": "00"})
    async with open_workarea(changes) as workarea:
        file = await folder_of(workarea) / "a"
        for number in range(10, 60):
            file.write_text(str(number))
            await workarea.checkpoint()
            assert changes.read("a") == b"%d" % number


async def test_a_discard_by_another_process_reaches_the_workarea_and_merges_with_unsaved_edits(
    start, root, data_dir
):
    changes = start({"a": "old"})
    async with open_workarea(changes) as workarea:
        await step(workarea, "printf new > a; mkdir -p d/e; touch d/e/f; chmod 555 d/e")
        await output_of(await workarea.sandbox(), "touch unsaved")
        open_changes(root, data_dir).discard()
        assert await step(workarea, "cat a; ls") == "olda\nunsaved\n"
        assert changes.changed_paths() == ("unsaved",)


async def test_edits_follow_the_agent_between_images_and_ignored_and_placed_files_stay_out(start):
    # Another user means another workarea, as another image does, and needs no second image.
    other = replace(BASE, tag="other", options=ContainerOptions(user="1234:1234"))
    # This one only spells out the default user, so it shares the first one's workarea.
    twin = replace(BASE, tag="twin", options=ContainerOptions(user="1000:1000"))
    changes = start({"a": "1"})
    async with open_workarea(changes, BASE, other, twin, throwaway=True) as workarea:
        await workarea.place_folder({"run": (b"echo ran", True)}, ".skill")
        await output_of(await workarea.sandbox(), "printf 2 > a; mkdir node_modules")
        assert await step(workarea, ".skill/run; cat a; ls; printf 3 > a", "other") == "ran\n2a\n"
        assert await step(workarea, "cat a; ls; printf 4 > a", "twin") == "3a\nnode_modules\n"
        assert (changes.changed_paths(), changes.read("a")) == (("a",), b"4")
        for number, tag in enumerate(["base", "twin", "twin", "base"], 5):
            await step(workarea, f"printf {number} > a", tag)
            assert changes.read("a") == b"%d" % number
        changes.undo(1)
        assert await step(workarea, "cat a", "twin") == "1"
    assert changes.changed_paths() == ()


async def test_only_the_agents_own_edits_count_as_edits_of_a_turn(start, root):
    changes = start({"a": "1"})
    async with open_workarea(changes) as workarea:
        await step(workarea, "printf 2 > a")
        write_tree(root, {"user": ""})
        await workarea.begin_turn(2)
        await step(workarea, "mkdir .venv; touch .venv/ignored")
    assert (changes.edited_since(1), changes.edited_since(2)) == (True, False)


async def test_setup_runs_on_a_filled_workarea_and_only_its_unignored_output_is_a_change(start):
    changes = start({"requirements.txt": "x"})
    setup = Setup(("mkdir .venv; cp requirements.txt .venv; touch made.lock",))
    async with open_workarea(changes, replace(HOST, setup=setup)) as workarea:
        assert await output_of(await workarea.sandbox(), "cat .venv/*") == "x"
        assert changes.changed_paths() == ("made.lock",)


async def test_edits_of_a_killed_run_are_found_by_the_next_and_belong_to_the_earlier_turn(
    start, root, data_dir
):
    async with open_workarea(start({"a": "1"})) as workarea:
        await output_of(await workarea.sandbox(), "printf 2 > a")
    changes = open_changes(write_tree(root, {"user": ""}), data_dir)
    async with open_workarea(changes) as workarea:
        await workarea.begin_turn(2)
        assert await step(workarea, "cat a; ls") == "2a\nuser\n"
    with pytest.raises(ApplyRefused, match="earlier runs"):
        changes.apply(unattended=True)
    changes.undo(2)
    assert changes.changed_paths() == ("a",)
    changes.undo(1)
    assert changes.changed_paths() == ()


@pytest.mark.parametrize("loss", ['rm -r "$PWD"/*', 'rm -r "$HOME/.llmfun"; rm a; touch stray'])
async def test_a_workarea_that_cannot_prove_itself_is_rebuilt_and_never_read_as_deletions(
    start, root, data_dir, loss
):
    async with open_workarea(start({"a": "1", "b": "1"})) as workarea:
        await step(workarea, "printf 2 > a")
        await output_of(await workarea.sandbox(), loss)
    async with open_workarea(open_changes(root, data_dir)) as workarea:
        assert await step(workarea, "cat a b; ls") == "21a\nb\n"
        assert workarea.changes.changed_paths() == ("a",)


async def test_a_checkpoint_survives_a_lost_worker_and_cancellation(start):
    changes = start({})
    async with open_workarea(changes) as workarea:
        with pytest.raises(WorkerLost):
            await (await workarea.sandbox()).run(Command("touch 0; kill -9 $PPID; sleep 5"))
        await workarea.checkpoint()
        assert changes.changed_paths() == ("0",)
        folder = await folder_of(workarea)
        for number in range(1, 10):
            (folder / str(number)).touch()
            task = asyncio.create_task(workarea.checkpoint())
            await asyncio.sleep(number / 3000)
            task.cancel()
            await asyncio.wait([task])
        await workarea.checkpoint()
        assert changes.changed_paths() == tuple("0123456789")


async def test_a_placed_folder_cannot_cover_project_files_or_leave_the_workarea(start):
    async with open_workarea(start({"src/a": ""})) as workarea:
        for dest in ("src", "../x", "."):
            with pytest.raises(ToolError, match="new folder"):
                await workarea.place_folder({"a": (b"", False)}, dest)


async def test_cp_takes_ignored_output_under_the_checks_of_apply(start, root, tmp_path):
    changes = start({".gitignore": "dist/\n"})
    async with open_workarea(changes) as workarea:
        await step(
            workarea,
            "mkdir -p dist/.git; cd dist; printf 1 > app; chmod +x app; touch .git/x; ln -s /etc/passwd out",
        )
        assert set((await copy_out(workarea, "dist", root)).left_out) == {"out"}
        assert os.listdir(root / "dist") == ["app"]
        await copy_out(workarea, "dist/app", tmp_path / "new/name")
        assert read_tree(tmp_path / "new") == {"name": Script(b"1")}
        await step(workarea, "printf 2 > dist/app")
        with pytest.raises(ApplyRefused, match="overwrite dist/app"):
            await copy_out(workarea, "dist", root)
        await copy_out(workarea, "dist", root, overwrite=True)
        assert (root / "dist/app").read_text() == "2"
        shutil.rmtree(root / "dist")
        write_tree(root, {"dist": Link(str(tmp_path / "new"))})
        for dest, reason in ((root, "is a link"), (root / ".git/hooks/x", "in .git")):
            with pytest.raises(ApplyRefused, match=reason):
                await copy_out(workarea, "dist", dest)
        for path, advice in (("missing", "environment host.* --env"), ("../x", "in the workarea")):
            with pytest.raises(UsageError, match=advice):
                await copy_out(workarea, path, root)


async def test_in_place_reports_its_changes_and_says_why_it_cannot_undo(start, root, data_dir):
    changes = open_changes(write_tree(root, {"a": "1\n"}), data_dir, sandbox_config={"in_place": True})
    async with open_workarea(changes) as workarea:
        await workarea.begin_turn(1)
        await step(workarea, "echo 2 > a")
        await workarea.end_turn(1)
    later = open_changes(root, data_dir)
    assert later.diff().in_place and b"-1\n+2\n" in later.patch()
    assert later.apply() == ()
    for refused in (later.discard, lambda: later.undo(1)):
        with pytest.raises(UsageError, match="--in-place"):
            refused()
    write_tree(root, {"a": "1\n"})
    async with open_workarea(later) as workarea:
        await workarea.begin_turn(2)
        assert await step(workarea, "cat a; touch b") == "1\n"
    with pytest.raises(UsageError, match="unapplied changes"):
        async with open_workarea(changes) as workarea:
            await workarea.begin_turn(3)


async def test_after_a_turn_in_place_secrets_are_not_called_withheld_and_cp_keeps_the_diff(
    start, root, data_dir, tmp_path
):
    async with open_workarea(start({".env": "canary"}, sandbox_config={"in_place": True})) as workarea:
        await step(workarea, "cp .env copy")
    later = open_changes(root, data_dir)
    async with open_workarea(later) as workarea:
        with pytest.raises(UsageError, match="--in-place"):
            await copy_out(workarea, "copy", tmp_path / "out")
    assert later.changed_paths() == ("copy",)
    assert [line.text for line in note_lines(later.diff())][:2] == [
        "Not compared, though commands could read and change them:",
        "  .env: it looks like a secret",
    ]


async def test_what_setup_made_with_a_passed_variable_never_seeds_a_run_without_it(
    root, data_dir, monkeypatch
):
    monkeypatch.setenv("REGISTRY_KEY", "canary")
    environment = replace(BASE, setup=Setup(('printf "[$REGISTRY_KEY]" > ~/settings',)))
    found = []
    for session, passed in (("with", ["REGISTRY_KEY"]), ("without", [])):
        changes = open_changes(root, data_dir, session, sandbox_config={"pass_env": passed})
        async with open_workarea(changes, environment, name=session, throwaway=True) as workarea:
            found.append(await step(workarea, "cat ~/settings"))
    assert found == ["[[masked:REGISTRY_KEY]]", "[]"]


@pytest.mark.usefixtures("no_leftovers")
async def test_in_docker_a_chat_session_resumes_after_its_volumes_are_deleted(start, root, data_dir):
    commit(root, {"a": "1", "run": Script(b"echo ran")}, "First")
    changes = start({".env": "canary"})
    async with open_workarea(changes, BASE) as workarea:
        await step(workarea, "printf 2 > a; git commit -qam Second; mkdir d; touch d/new; chmod 0 d")
        assert (changes.changed_paths(), set(changes.diff().left_out)) == (("a",), {"d"})
        await step(workarea, "chmod 755 d")
        assert not changes.diff().left_out
    remove_leftovers(data_dir)
    async with open_workarea(open_changes(root, data_dir), BASE) as workarea:
        seen = await step(workarea, "./run; git log --format=%s; git status --short; ls -A")
    assert seen.split("\n") == ["ran", "First", " M a", "?? d/", ".git", "a", "d", "run", ""]
    changes.apply()
    assert read_tree(root) == {"a": b"2", "run": Script(b"echo ran"), "d/new": b"", ".env": b"canary"}


@pytest.mark.parametrize("take_back", [lambda changes: changes.undo(1), lambda changes: changes.discard()])
async def test_edits_of_a_killed_run_do_not_return_once_it_was_taken_back(start, root, data_dir, take_back):
    async with open_workarea(start({"a": "1"})) as workarea:
        await output_of(await workarea.sandbox(), "printf 2 > a; touch b")
    take_back(changes := open_changes(root, data_dir))
    async with open_workarea(changes) as workarea:
        await workarea.begin_turn(2)
        assert await step(workarea, "cat a; ls") == "1a\n"
    assert changes.changed_paths() == ()


async def test_a_turn_in_place_begins_under_one_hold_of_the_projects_lock(start, monkeypatch):
    """A stopped turn's checkpoint, or the next turn, may be waiting for that lock."""

    @contextmanager
    def watched_lock():
        with project_lock():
            yield
            with changes.state() as state:
                at_release.append((state.in_place, state.last_turn))

    changes, at_release = start({"a": "1\n"}, sandbox_config={"in_place": True}), []
    project_lock = changes.journal.project_lock
    monkeypatch.setattr(changes.journal, "project_lock", watched_lock)
    async with open_workarea(changes) as workarea:
        await workarea.begin_turn(2)
    assert at_release == [(True, 2)]


async def test_a_first_turn_tells_of_conflicts_then_withheld_files_then_changes(start, root):
    changes, events = start({"a": "1\n", ".env": "canary"}), []
    agent_edits(changes, {"a": "agent\n"})
    write_tree(root, {"a": "user\n"})
    async with open_workarea(changes, events=events) as workarea:
        await workarea.begin_turn(2)
    conflict, withheld, changed = events
    assert conflict.text.startswith("Edits to a conflict") and withheld.text.startswith("Not copied")
    assert changed == FilesChanged(("a",))
