"""An evaluation as one HTML page, with the runs side by side. It has no script, and loads nothing."""

import base64
import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import zip_longest

from llmfun.evals.reports import wording
from llmfun.evals.results import Arm, Grade, Output, Run
from llmfun.evals.summary import Evaluation
from llmfun.skills.activity import CAVEAT
from llmfun.text import counted, cut_middle, revealed

# Escaping keeps text inert. This policy is a second line of defence.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
_IMAGES = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}
_SHOWN_BYTES = 20_000


class _Markup(str):
    """HTML of our own making. `_tag` escapes every other text."""


def _escaped(text: str) -> str:
    return text if isinstance(text, _Markup) else html.escape(revealed(text))


def _tag(name: str, *children: str | Iterable[str], **attributes: str) -> _Markup:
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    inner = "".join(map(_escaped, parts))
    pairs = "".join(
        f' {key.strip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items()
    )
    if name in ("meta", "img"):
        return _Markup(f"<{name}{pairs}>")
    newline = "\n" * (name == "pre")  # A browser drops the first one, which must not be the text's own.
    return _Markup(f"<{name}{pairs}>{newline}{inner}</{name}>")


def to_html(evaluation: Evaluation) -> str:
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        _tag("meta", name_="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"Evaluation of {evaluation.skill}"),
        _tag("style", _Markup(files(__package__).joinpath("page.css").read_text("utf-8"))),
    )
    body = _tag("body", _overview(evaluation), _details(evaluation))
    return f"<!doctype html>\n{_tag('html', head, body, lang='en')}\n"


def _overview(evaluation: Evaluation) -> Iterator[str]:
    yield _tag("h1", f"Evaluation of {evaluation.skill}")
    yield _tag("p", wording.heading(evaluation), class_="dim")
    for text, style in (
        (wording.stop(evaluation), "verdict error"),
        (wording.verdict(evaluation), "verdict"),
    ):
        yield _tag("p", text, class_=style) if text else ""
    for gate in evaluation.gates():
        yield _tag("p", wording.gate(gate), class_="pass" if gate.passed else "fail")
    if evaluation.cases:
        yield _table(wording.totals(evaluation))
        headings, *rows = wording.cases(evaluation)
        yield _table(
            [headings, *([_tag("a", row[0], href=f"#case-{n}"), *row[1:]] for n, row in enumerate(rows, 1))]
        )
    if evaluation.queries:
        yield _table(wording.queries(evaluation))
    yield _tag("ul", (_tag("li", note) for note in wording.notes(evaluation)), class_="dim")
    yield _tag("h2", "What the runs did")
    yield _tag("p", CAVEAT, class_="dim")
    yield _sides(
        _tag(
            "div",
            _tag("h3", wording.column(evaluation, arm)),
            _tag("pre", "\n".join(evaluation.activity(arm).lines())),
        )
        for arm in evaluation.arms
        if evaluation.runs(arm)
    )


def _details(evaluation: Evaluation) -> Iterator[str]:
    for number, case in enumerate(evaluation.cases, 1):
        yield _tag("h2", f"Case {case.name}", id=f"case-{number}")
        yield _tag("pre", case.prompt)
        yield from _runs(evaluation, case.runs, is_query=False)
    if evaluation.queries:
        yield _tag("h2", "Trigger queries")
    for query in evaluation.queries:
        yield _tag("details", _tag("summary", query.query), _runs(evaluation, query.runs, is_query=True))


def _runs(evaluation: Evaluation, runs: Mapping[Arm, Sequence[Run]], *, is_query: bool) -> Iterator[str]:
    yield _sides(_tag("h3", wording.column(evaluation, arm)) for arm in runs)
    for row in zip_longest(*runs.values()):
        yield _sides(_tag("div", _run(run, is_query) if run else "Not run.", class_="run") for run in row)


def _run(run: Run, is_query: bool) -> Iterator[str]:
    facts = [] if run.loaded is None else ["skill loaded" if run.loaded else "skill not loaded"]
    facts += [
        counted(run.steps, "step"),
        counted(run.usage.total_tokens, "token"),
        f"{run.seconds:.1f} s",
    ]
    mark = _tag("b", "Error ", class_="error") if run.error else "" if is_query else _mark(run.passed)
    yield _tag("div", mark, _tag("span", " · ".join(facts), class_="dim"))
    if run.error:
        yield _tag("pre", run.error.message)
    yield _tag("ul", map(_grade, run.grades), class_="grades")
    if run.answer:
        yield _tag("h4", "Answer")
        yield _tag("pre", run.answer, class_="answer")
    if run.outputs:
        yield _tag("h4", "Files")
        yield from map(_output, run.outputs)
    for title, text in (("Transcript", run.transcript), ("What it did", "\n".join(run.activity.lines()))):
        yield _tag("details", _tag("summary", title, class_="dim"), _tag("pre", text))


def _grade(grade: Grade) -> str:
    tag = _tag("span", wording.MODEL_JUDGED if grade.grader == "model" else "command", class_="tag")
    line = (_mark(grade.passed), grade.text, " ", tag)
    return _tag(
        "li", _tag("details", _tag("summary", line), _tag("pre", grade.evidence)) if grade.evidence else line
    )


def _mark(passed: bool) -> str:
    return _tag("b", "Pass " if passed else "Fail ", class_="pass" if passed else "fail")


def _output(file: Output) -> str:
    if file.data is None:
        return _tag("div", f"{file.path} is too large for this page.")
    encoded = base64.b64encode(file.data).decode()
    kind = next((kind for start, kind in _IMAGES.items() if file.data.startswith(start)), None)
    body = _tag("img", src=f"data:{kind};base64,{encoded}", alt=file.path) if kind else ""
    if (text := file.text) is not None:
        body = _tag("pre", cut_middle(text, _SHOWN_BYTES))
    name, href = file.path.rpartition("/")[2], f"data:application/octet-stream;base64,{encoded}"
    link = _tag("a", f"Save ({counted(len(file.data), 'byte')})", download=name, href=href)
    return _tag("details", _tag("summary", file.path), body, link, **({"open": ""} if kind else {}))


def _sides(cells: Iterable[str]) -> str:
    return _tag("div", cells, class_="sides")


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (_tag("tr", (_tag("td" if n else "th", cell) for cell in row)) for n, row in enumerate(rows))
    return _tag("table", lines)
