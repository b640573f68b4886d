"""A fork is finished, and then merged or discarded, as separate steps."""

import pytest

from llmfun.subagents.fork import Fork, ForkResult, recover_forks
from tests.support.projects import open_changes, open_workarea, read_tree, write_tree
from tests.support.sandboxes import output_of


@pytest.fixture
def root(tmp_path):
    return write_tree(tmp_path / "project", {"a": "1\n"})


@pytest.fixture
async def parent(request, root, tmp_path):
    settings = {"in_place": getattr(request, "param", False)}
    async with open_workarea(open_changes(root, tmp_path / "data", sandbox_config=settings)) as workarea:
        await workarea.begin_turn(1)
        yield workarea


async def finished(parent, line, writes=(".",)):
    fork = await Fork.create(parent, writes, lambda event: None)
    await output_of(await fork.workarea.sandbox(), line)
    await fork.finish()
    return fork


async def test_finished_forks_can_be_compared_before_one_is_kept(parent):
    first, second = [await finished(parent, f"echo {word} > a") for word in ("first", "second")]
    assert [fork.workarea.changes.read("a") for fork in (first, second)] == [b"first\n", b"second\n"]
    assert parent.changes.changed_paths() == ()
    assert await first.discard() == ForkResult(dropped=("a",))
    assert await second.merge() == ForkResult(changed=("a",))
    assert await output_of(await parent.sandbox(), "cat a") == "second\n"
    assert list((parent.changes.state_dir / "forks").iterdir()) == []


async def test_a_merge_keeps_only_what_the_fork_may_write_and_belongs_to_the_turn(parent):
    fork = await finished(parent, "mkdir docs; echo new > docs/b; echo 2 > a", writes=("docs",))
    assert await fork.merge() == ForkResult(changed=("docs/b",), dropped=("a",))
    assert parent.changes.changed_paths() == ("docs/b",)
    parent.changes.undo(1)
    assert parent.changes.changed_paths() == ()


async def test_a_discard_that_is_cut_short_is_not_recovered_as_a_merge(parent, monkeypatch):
    def full_stop(path):
        raise OSError("the process was killed")

    discarded, _left = await finished(parent, "echo 2 > a"), await finished(parent, "echo new > b")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="killed"):
        patch.setattr("shutil.rmtree", full_stop)
        await discarded.discard()
    recover_forks(parent.changes, lambda event: None)
    assert parent.changes.changed_paths() == ("b",)


@pytest.mark.parametrize("parent", [True], indirect=True)
async def test_in_place_a_discard_says_that_the_edits_stay(parent, root):
    assert await (await finished(parent, "echo 2 > a")).discard() == ForkResult(changed=("a",))
    assert (read_tree(root), parent.changes.changed_paths()) == ({"a": b"2\n"}, ("a",))
