"""Sends indexing SIGKILL in the middle of seeded writes to the database's files, and checks what is left.

A program of its own, since it forks and replaces SQLite's file layer.
"""

import os
import random
import shutil
import signal
import sys
from contextlib import closing
from pathlib import Path

import apsw

from llmfun.rag import indexer, vectors
from llmfun.rag.embeddings import Embeddings
from llmfun.rag.files import Root
from llmfun.rag.records import Mode
from llmfun.rag.sync import Sync
from tests.support.files import write_files
from tests.support.knowledge import Words, found_in, open_knowledge


class Fuse(apsw.VFS):
    """Counts writes, and dies halfway through the one numbered `fatal`."""

    def __init__(self):
        super().__init__("fuse", "", makedefault=True)
        self.writes, self.fatal = 0, None

    def xOpen(self, name, flags):
        return FusedFile(self, name, flags)


class FusedFile(apsw.VFSFile):
    def __init__(self, fuse, name, flags):
        super().__init__("unix", name, flags)
        self._fuse = fuse

    def xWrite(self, data, offset):
        self._fuse.writes += 1
        if self._fuse.writes == self._fuse.fatal:
            super().xWrite(bytes(data)[: len(data) // 2], offset)
            os.kill(os.getpid(), signal.SIGKILL)
        super().xWrite(data, offset)


def opened(folder):
    knowledge = open_knowledge(folder)
    knowledge.embeddings = Embeddings(knowledge.config.embed_config, print, Words())
    return closing(knowledge)


def edition(word, numbers):
    return {f"{number}.md": f"# One\n{word}\n# Two\n{word} number{number}\n" for number in numbers}


EDITIONS = [edition("first", range(12)), edition("second", range(4, 16))]


def index_both_editions(folder):
    """Makes the database, then updates, adds and removes files. Each finished edition is acknowledged."""
    for number, files in enumerate(EDITIONS):
        shutil.rmtree(folder / "project", ignore_errors=True)
        write_files(folder / "project", files)
        with opened(folder) as knowledge:
            Sync(knowledge).sync([Root(knowledge.project.root)])
        (folder / f"acknowledged{number}").touch()


def check(folder):
    with opened(folder) as knowledge:
        index = knowledge.primary
        held = {stored.source.title: index.text(stored.source) for stored in index.sources()}
        assert all(text in [files.get(name) for files in EDITIONS] for name, text in held.items())
        assert (
            not (folder / "acknowledged0").exists() or EDITIONS[0].keys() & EDITIONS[1].keys() <= held.keys()
        )
        assert len(found_in(knowledge, "one two", limit=99)) == index.chunk_count("words") == 2 * len(held)
        Sync(knowledge).sync([Root(knowledge.project.root)])
        on_disk = {path.name: path.read_text() for path in knowledge.project.root.iterdir()}
        assert {stored.source.title: index.text(stored.source) for stored in index.sources()} == on_disk
        assert len(found_in(knowledge, "one", Mode.VECTOR, 99)) == 2 * len(on_disk)
        with index.database.reading() as connection:
            assert connection.pragma("integrity_check") == "ok"
    assert not list(folder.rglob("*.corrupt"))


def main(scratch):
    indexer._BATCH_CHUNKS, vectors.EXACT_LIMIT = 8, 10  # So that a small tree takes every path of the code.
    fuse = Fuse()
    index_both_editions(scratch / "whole")
    points = random.Random(0).sample(range(1, fuse.writes + 1), 100)
    for point in points:
        if not (child := os.fork()):
            fuse.writes, fuse.fatal = 0, point
            index_both_editions(scratch / str(point))
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        check(scratch / str(point))
        shutil.rmtree(scratch / str(point))
    print(f"{len(points)} kills survived")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
