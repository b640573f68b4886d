"""The content store stays within its limits, and gives space back."""

import pytest

from llmfun.errors import ApplyRefused
from tests.support.projects import open_changes, open_workarea, step, write_tree

MB = 1 << 20


async def write_versions(changes, workarea):
    """Writes a version of a sparse 5 MB file in each of ten turns. Returns the store's largest size."""
    sizes = []
    for turn in range(1, 11):
        await workarea.begin_turn(turn)
        await step(workarea, f"echo {turn} > small; echo {turn} > big; truncate -s 5M big")
        await workarea.end_turn(turn)
        sizes.append(changes.blobs.pack_bytes)
    return max(sizes)


async def test_old_versions_have_an_allowance_and_undo_says_what_it_cannot_restore(start):
    changes = start({"small": "0"}, sandbox_config={"disk_limit_mb": 12})
    async with open_workarea(changes) as workarea:
        assert await write_versions(changes, workarea) < 5 * MB + 12 * MB
    changes.undo(10)
    assert changes.read("big").startswith(b"9\n")
    for turn in range(9, 1, -1):
        changes.undo(turn)
    assert changes.read("small") == b"1\n"
    assert len(changes.read("big")) == 5 * MB
    assert {file.path for file in changes.apply()} == {"big", "small"}


async def test_discard_gives_the_space_back_and_spares_other_chat_sessions(start, root, data_dir):
    other = open_changes(write_tree(root, {"small": "0"}), data_dir, "other")
    async with open_workarea(other, name="other") as workarea:
        await step(workarea, "echo theirs > theirs")
    other.close()
    changes = start({})
    async with open_workarea(changes) as workarea:
        assert await write_versions(changes, workarea) > 50 * MB
    changes.discard()
    assert changes.blobs.pack_bytes < MB
    assert changes.read("small") == b"0"
    assert open_changes(root, data_dir, "other").read("theirs") == b"theirs\n"


async def test_a_store_that_another_process_has_open_is_full_until_it_can_shrink(start, root, data_dir):
    changes = start({}, workarea_config={"max_project_mb": 6})
    holder = open_changes(root, data_dir, "other")
    holder.begin_work(1)
    async with open_workarea(changes) as workarea:
        assert await write_versions(changes, workarea) <= 24 * MB
        with pytest.raises(ApplyRefused, match="content store is full"):
            changes.apply(unattended=True)
        holder.close()
        await workarea.checkpoint()
        await workarea.checkpoint()
    assert changes.read("big").startswith(b"10\n")
    assert not changes.diff().left_out
