"""A repository's files are read within limits, whatever they hold."""

import asyncio
import random
import struct
import threading
import tracemalloc
import zlib

import pytest

from llmfun.aio import in_stoppable_thread
from llmfun.project.git.checkout import checkout_at
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.store import COMMIT, ObjectReader
from llmfun.workarea.git.history import HistoryWalk
from tests.support.projects import commit, write_tree

NAME = bytes(range(20))


def peak_megabytes_of_refusal(work, reason):
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableGit, match=reason):
            work()
        return tracemalloc.get_traced_memory()[1] >> 20
    finally:
        tracemalloc.stop()


def write_pack(root, entry):
    """Stores one entry as the object `NAME`."""
    index = b"\xfftOc" + struct.pack(">257I", 2, *[1] * 256) + NAME + struct.pack(">II", 0, 12)
    pack = struct.pack(">4sII", b"PACK", 2, 1) + entry + bytes(20)
    write_tree(root, {".git/objects/pack/p.idx": index, ".git/objects/pack/p.pack": pack})


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_small_commit_that_inflates_hugely_is_refused_in_little_memory(root, is_packed):
    stream = zlib.compressobj(1)
    start = stream.compress(b"commit 9\0") + stream.flush(zlib.Z_FULL_FLUSH)
    bomb = start + (stream.compress(bytes(1 << 20)) + stream.flush(zlib.Z_FULL_FLUSH)) * 700
    if is_packed:
        write_pack(root, bytes([COMMIT << 4 | 9]) + bomb)
    else:
        write_tree(root, {f".git/objects/00/{NAME[1:].hex()}": bomb})
    with ObjectReader(root / ".git") as reader:
        assert peak_megabytes_of_refusal(lambda: reader.read(NAME), "over the limit") < 50


@pytest.mark.parametrize("start", [b"\0", b"\0\7"], ids=["even", "bunched"])
def test_every_object_of_a_large_pack_is_found_and_no_other(root, start):
    pick = random.Random(0)
    names = sorted(start + pick.randbytes(20 - len(start)) for _ in range(4000))
    held, offsets = names[::2], range(12, 2012)
    rest = b"".join(held) + bytes(8000) + struct.pack(">2000I", *offsets)
    index = b"\xfftOc" + struct.pack(">257I", 2, *[2000] * 256) + rest
    write_tree(root, {".git/objects/pack/p.idx": index, ".git/objects/pack/p.pack": b""})
    with ObjectReader(root / ".git") as reader:
        assert [*map(reader.packs[0].find, held)] == [*offsets]
        assert not any(map(reader.locate, names[1::2]))


def test_a_delta_that_is_its_own_base_is_refused(root):
    write_pack(root, b"\x70" + NAME + zlib.compress(b""))
    with ObjectReader(root / ".git") as reader, pytest.raises(UnreadableGit, match="damaged"):
        reader.read(NAME)


@pytest.mark.parametrize("first", [b"a" * 4000, b"a/" * 2000], ids=["long", "deep"])
def test_a_version_4_index_that_names_gigabytes_of_paths_is_refused_in_little_memory(root, first):
    count = 500_000
    entries = bytes(62) + b"\0" + first + b"\0" + (bytes(62) + b"\1b\0") * (count - 1)
    write_tree(commit(root, {"a": ""}), {".git/index": struct.pack(">4sII", b"DIRC", 4, count) + entries})
    assert peak_megabytes_of_refusal(checkout_at(root).index, "64 MB in all") < 150


async def test_a_walk_of_the_history_stops_when_its_task_is_cancelled(root):
    checkout = checkout_at(commit(root, {"a": ""}))
    began, ended = threading.Event(), threading.Event()

    def walk_for_ever():
        with ObjectReader(checkout.common_dir) as reader:
            try:
                while HistoryWalk(reader, (), None).commits([bytes.fromhex(checkout.head())]):
                    began.set()
            except asyncio.CancelledError:
                ended.set()

    task = asyncio.create_task(in_stoppable_thread(walk_for_ever))
    await asyncio.to_thread(began.wait, 30)
    task.cancel()
    assert await asyncio.to_thread(ended.wait, 30)
