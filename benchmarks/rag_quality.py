"""Ranking quality, as nDCG@10 with binary gain, against plain FTS5, plain vectors and their rank fusion.

Cranfield: 1,400 abstracts, 225 questions and judgements by Cyril Cleverdon's team at the College of
Aeronautics, Cranfield. Pass the folder with `cran.all.1400`, `cran.qry` and `cranqrel`. Each abstract is one
file, and one row of the baseline. Grades 1 to 4 are relevant.

Code: modules of this Python's standard library with their docstrings blanked. A question is the first
sentence of a function's docstring, and the answer is any chunk with that function's `def` line. The baseline
cuts each file into 25-line windows.

llmfun indexes the files as `rag add` does, with default settings. An answer counts once, at its first hit.
The fusion's constant and its handling of neighbouring chunks were chosen with both collections in view, so
neither is a held-out test.
"""

import ast
import math
import random
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measure import is_quick, report
from benchmarks.rag_parts import LIBRARY, CachedEmbedder, Plain, scratch_knowledge
from llmfun.rag.files import Root
from llmfun.rag.records import Mode, Query
from llmfun.rag.sync import Sync

_MODULES = (
    "shutil tempfile pathlib zipfile ftplib smtplib calendar statistics threading queue textwrap "
    "configparser gzip http/client logging/handlers urllib/parse"
)
_WINDOW_LINES = 25

Span = tuple[str, int, int]  # A file, and a first and last line.


@dataclass
class Collection:
    """An answer is a file and a line in it, or 0 for any line."""

    name: str
    files: dict[str, str] = field(default_factory=dict)
    rows: dict[Span, str] = field(default_factory=dict)
    questions: list[tuple[str, set[tuple[str, int]]]] = field(default_factory=list)


def cranfield(folder: Path) -> Collection:
    def records(name: str) -> list[str]:
        parts = re.split(r"(?m)^\.I .*\n", (folder / name).read_text())[1:]
        return [part.partition(".W\n")[2].strip() for part in parts]

    abstracts = records("cran.all.1400")[: 60 if is_quick() else None]
    files = {f"{number}.txt": text for number, text in enumerate(abstracts, 1) if text}
    questions: list[tuple[str, set[tuple[str, int]]]] = [(text, set()) for text in records("cran.qry")]
    for question, document, grade in map(str.split, (folder / "cranqrel").read_text().strip().splitlines()):
        if 1 <= int(grade) <= 4 and int(document) <= len(abstracts):
            questions[int(question) - 1][1].add((f"{document}.txt", 0))
    rows = {(name, 0, 0): text for name, text in files.items()}
    return Collection("Cranfield", files, rows, [question for question in questions if question[1]])


def code() -> Collection:
    collection = Collection("Code")
    for name in (f"{module}.py" for module in _MODULES.split()[: 1 if is_quick() else None]):
        source = (
            LIBRARY / name if (LIBRARY / name).exists() else LIBRARY / name[:-3] / "_local.py"
        ).read_text()
        lines = source.split("\n")
        for node, docstring in _documented(ast.parse(source)):
            for number in range(node.body[0].lineno - 1, node.body[0].end_lineno or 0):
                lines[number] = ""
            sentence = " ".join(re.split(r"\.\s|\n\n", docstring)[0].split())
            if isinstance(node, ast.FunctionDef) and len(sentence.split()) >= 5:
                collection.questions.append((sentence, {(name, node.lineno)}))
        collection.files[name] = "\n".join(lines)
        for start in range(0, len(lines), _WINDOW_LINES):
            if window := "\n".join(lines[start : start + _WINDOW_LINES]).strip():
                collection.rows[name, start + 1, start + _WINDOW_LINES] = window
    collection.questions = random.Random(0).sample(collection.questions, min(len(collection.questions), 400))
    return collection


def _documented(tree: ast.Module) -> Iterator[tuple[ast.Module | ast.ClassDef | ast.FunctionDef, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and (
            text := ast.get_docstring(node)
        ):
            yield node, text


def ndcg(ranking: Sequence[Span], answers: set[tuple[str, int]]) -> float:
    gain, unseen = 0.0, set(answers)
    for rank, (name, first, last) in enumerate(ranking[:10]):
        if found := {
            (file, line) for file, line in unseen if file == name and (not line or first <= line <= last)
        }:
            gain += 1 / math.log2(rank + 2)
            unseen -= found
    return gain / sum(1 / math.log2(rank + 2) for rank in range(min(len(answers), 10)))


def ours(collection: Collection, embedder: CachedEmbedder) -> dict[Mode, float]:
    with scratch_knowledge(embedder) as knowledge:
        root = knowledge.project.root
        for name, text in collection.files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text)
        if problem := Sync(knowledge).add([Root(root)]).problem:
            sys.exit(problem)

        def ranking(question: str, mode: Mode) -> list[Span]:
            hits = knowledge.search(Query.of(question, mode, 10)).hits
            return [(hit.stored.source.name(root), hit.chunk.start_line, hit.chunk.end_line) for hit in hits]

        return {
            mode: statistics.mean(
                ndcg(ranking(text, mode), answers) for text, answers in collection.questions
            )
            for mode in Mode
        }


def baseline(collection: Collection, embedder: CachedEmbedder) -> dict[Mode, float]:
    spans, texts = list(collection.rows), list(collection.rows.values())
    plain = Plain(texts, embedder.packed(texts))
    scores: dict[Mode, list[float]] = {mode: [] for mode in Mode}
    for text, answers in collection.questions:
        vector = embedder.packed([text])[0]
        rankings = plain.hybrid(text, vector, 10), plain.text(text, 10), plain.vector(vector, 10)
        for mode, ranking in zip((Mode.HYBRID, Mode.TEXT, Mode.VECTOR), rankings, strict=True):
            scores[mode].append(ndcg([spans[number] for number in ranking], answers))
    return {mode: statistics.mean(values) for mode, values in scores.items()}


def compare(collection: Collection) -> None:
    embedder = CachedEmbedder()
    mine, plain = ours(collection, embedder), baseline(collection, embedder)
    name = f"{collection.name} nDCG@10, {len(collection.questions)} questions"
    figures = {mode: f"{mine[mode]:.3f} against {plain[mode]:.3f}" for mode in Mode}
    near = {mode: mine[mode] >= plain[mode] - 0.01 for mode in Mode}
    part = max(mine[Mode.TEXT], mine[Mode.VECTOR])
    report(f"{name}: text", figures[Mode.TEXT], "at most 0.01 below", near[Mode.TEXT])
    report(f"{name}: vector", figures[Mode.VECTOR])
    report(f"{name}: hybrid", figures[Mode.HYBRID], "at most 0.01 below", near[Mode.HYBRID])
    report(
        f"{name}: hybrid against its better part",
        f"{mine[Mode.HYBRID] - part:+.3f}",
        "above 0",
        mine[Mode.HYBRID] > part,
    )


def main() -> None:
    folders = [argument for argument in sys.argv[1:] if not argument.startswith("-")]
    if folders:
        compare(cranfield(Path(folders[0])))
    else:
        report("Cranfield nDCG@10", "not run: pass the collection's folder")
    compare(code())


if __name__ == "__main__":
    main()
