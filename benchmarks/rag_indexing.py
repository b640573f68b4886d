"""Indexing speed against a bare embedding loop, its memory, and the cost of syncing an unchanged tree.

Speed: `rag add` of standard library modules with the real model, against a loop that only embeds the same
chunks. They take turns, module by module, with the model loaded, on one thread. Memory: the peak of
Python's heap while indexing a few copies of those modules, and many, with cached embeddings.
"""

import shutil
import time
import tracemalloc
from collections.abc import Sequence

from benchmarks.measure import duration, is_quick, median_seconds, report
from benchmarks.rag_parts import LIBRARY, CachedEmbedder, ignore, scratch_knowledge
from llmfun.models.embedded.embedder import LlamaEmbedder
from llmfun.rag.files import Root
from llmfun.rag.sync import Sync

_MODULES = ("queue.py", "shlex.py", "textwrap.py", "sched.py", "cmd.py", "gzip.py", "heapq.py", "csv.py")


class Counting(CachedEmbedder):
    """Counts the calls that would load a model."""

    uses = 0

    @property
    def max_tokens(self) -> int:
        self.uses += 1
        return super().max_tokens

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        self.uses += 1
        return super().embed(texts)


def speed(modules: Sequence[str]) -> None:
    embedder = LlamaEmbedder(None, ignore, threads=1)
    embedder.embed(["warm"])
    ours = bare = chunks = 0.0
    with scratch_knowledge(embedder) as knowledge:
        for name in modules:
            path = knowledge.project.root / name
            shutil.copy(LIBRARY / name, path)
            start = time.perf_counter()
            chunks += Sync(knowledge).add([Root(path)]).embedded_chunks
            ours += time.perf_counter() - start
            source = next(each.source for each in knowledge.primary.sources() if each.source.title == name)
            passages = [chunk.passage for chunk in knowledge.primary.chunks(source)]
            start = time.perf_counter()
            embedder.embed(passages)
            bare += time.perf_counter() - start
    figures = f"{chunks / ours:.1f} against {chunks / bare:.1f} chunks a second: {bare / ours:.2f} times"
    report("Indexing, against a bare embedding loop", figures, "at least 0.9", bare / ours >= 0.9)


def peak_bytes(modules: Sequence[str], copies: int, *, then_sync: bool = False) -> int:
    embedder = Counting()
    with scratch_knowledge(embedder) as knowledge:
        # Outside the project only the end of a path is embedded, so the copies share cached embeddings.
        tree = knowledge.project.root.with_name("tree")
        for copy in range(copies):
            (tree / str(copy) / "lib").mkdir(parents=True)
            for name in modules:
                shutil.copy(LIBRARY / name, tree / str(copy) / "lib")
        tracemalloc.start()
        Sync(knowledge).add([Root(tree)])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if then_sync:
            embedder.uses = 0
            seconds = median_seconds(lambda: Sync(knowledge).sync([]), 3)
            figures = f"{duration(seconds)}, with {embedder.uses} calls to the model"
            report(f"Syncing {copies * len(modules)} unchanged files", figures, "no calls", not embedder.uses)
    return peak


def main() -> None:
    modules, few, many = (_MODULES[:1], 8, 24) if is_quick() else (_MODULES, 2, 20)
    speed(modules)
    peak_bytes(modules, 1)  # Fills the caches.
    small, large = peak_bytes(modules, few), peak_bytes(modules, many, then_sync=True)
    figures = f"{large / 1e6:.1f} MB against {small / 1e6:.1f} MB"
    report(
        f"Peak heap, indexing {many // few} times the files",
        figures,
        "at most 1.5 times",
        large <= 1.5 * small,
    )


if __name__ == "__main__":
    main()
