"""An evaluation as text for a terminal or a CI job's log."""

from collections.abc import Iterator
from itertools import islice

from rich.cells import cell_len

from llmfun.evals.reports import wording
from llmfun.evals.summary import Evaluation
from llmfun.skills.activity import CAVEAT
from llmfun.text import printable, shorten

_CELL_WIDTH = 60
_LINE_WIDTH = 150
_MOST_LINES = 20


def to_text(evaluation: Evaluation) -> str:
    blocks = [[f"{evaluation.skill}: {wording.heading(evaluation)}", wording.stop(evaluation)]]
    if evaluation.cases:
        blocks += [_table(wording.cases(evaluation)), _table(wording.totals(evaluation))]
    if evaluation.queries:
        blocks.append(_table(wording.queries(evaluation)))
    if failed := _some(_failed_checks(evaluation)):
        blocks.append(["Checks that failed with the skill:", *failed])
    did = _some(f"  {line}" for line in evaluation.activity("skill").lines())
    blocks += [["What the runs with the skill did:", *did, f"  {CAVEAT}"], list(wording.notes(evaluation))]
    blocks.append([wording.verdict(evaluation), *map(wording.gate, evaluation.gates())])
    return printable("\n\n".join("\n".join(filter(None, block)) for block in blocks if any(block)))


def _table(rows: wording.Table) -> list[str]:
    cells = [[shorten(printable(cell), _CELL_WIDTH) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return ["   ".join(row).rstrip() for row in padded]


def _failed_checks(evaluation: Evaluation) -> Iterator[str]:
    for case in evaluation.cases:
        for text, grader in case.checks():
            if failures := case.failures("skill", text):
                mark = f", {wording.MODEL_JUDGED}" if grader == "model" else ""
                times = f"{len(failures)} of {case.tally('skill')[1]}{mark}"
                evidence = f"\n      {shorten(failures[0], _LINE_WIDTH)}".rstrip()
                yield f"  {shorten(f'{case.name} ({times}): {text}', _LINE_WIDTH)}{evidence}"


def _some(lines: Iterator[str]) -> list[str]:
    shown, more = list(islice(lines, _MOST_LINES)), sum(1 for _ in lines)
    return shown + [f"  And {more:,} more, which --out and --json give."] * bool(more)
