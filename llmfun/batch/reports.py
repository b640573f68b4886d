"""A batch's results as a table, as JUnit XML, and as predictions for SWE-bench."""

import json
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from llmfun import logs, markup
from llmfun.batch.results import TaskResult
from llmfun.chat import Usage
from llmfun.events import Check, Verification
from llmfun.project.paths import listed
from llmfun.text import counted, printable, shorten

Rows = Sequence[tuple[str, TaskResult | None]]  # Each task's id and result, or None if it has not run.

_HEADINGS = ("Task", "Status", "Check", "Verify", "Files", "Steps", "Tokens", "Seconds")
_CHECK_COLUMN = _HEADINGS.index("Check")
_NOT_RUN = "not run"
_REASON_WIDTH = 80
_JUNIT_TAGS = {"failed": "failure", "budget": "failure", "error": "error", "interrupted": "skipped"}


def summary(rows: Rows) -> str:
    """Renders an aligned Markdown table, then the reasons why tasks did not finish, then the totals."""
    table = [_HEADINGS, *(_cells(markup.inline(name), result) for name, result in rows)]
    if not any(result and result.check for _, result in rows):
        table = [(*cells[:_CHECK_COLUMN], *cells[_CHECK_COLUMN + 1 :]) for cells in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, tuple("-" * width for width in widths))
    lines = [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in table]
    # The name and the reason are one text, since together they could spell what neither does.
    whys = (f"{name}: {why}" for name, result in rows if result and (why := reason(result)))
    reasons = [f"- {markup.inline(why)}" for why in whys]
    lacking = ((name, listed(result.left_out, 4)) for name, result in rows if result and result.left_out)
    reasons += [
        f"- {markup.inline(name)}: left out of the patch: {markup.code(text)}" for name, text in lacking
    ]
    stale = (name for name, result in rows if result and result.stale)
    reasons += [f"- {markup.inline(name)}: stale, as its project has changed since it ran." for name in stale]
    return "\n\n".join(filter(None, ("\n".join(lines), "\n".join(reasons), _totals(rows)))) + "\n"


def reason(result: TaskResult) -> str:
    """Returns why the task did not finish, on one short line, or "" if it did."""
    text = "" if result.status == "finished" else result.error or result.answer
    if result.check and result.check.problem and result.check.problem in text:
        text = f"The check is red. {result.check.problem}"  # A long command would crowd out the cause.
    return shorten(printable(" ".join(text.split())), _REASON_WIDTH)


def junit(rows: Rows) -> bytes:
    cases = [_case(name, result) for name, result in rows]
    tags = Counter(child.tag for case in cases for child in case)
    seconds = sum(result.seconds for _, result in rows if result)
    totals = {"tests": len(cases), "failures": tags["failure"], "errors": tags["error"]}
    attributes = {"name": "llmfun", **{key: str(n) for key, n in totals.items()}, "time": f"{seconds:.3f}"}
    root = Element("testsuites", attributes)
    SubElement(root, "testsuite", attributes, skipped=str(tags["skipped"])).extend(cases)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def prediction(result: TaskResult, patch: bytes, usual_model: str) -> str:
    """Renders a task's line for SWE-bench. `usual_model` is the fallback if the result names no model."""
    text = patch.decode(errors="replace")
    if text.encode() != patch:
        logs.warning(
            f"The patch of {result.id} is not UTF-8, so its prediction is inexact. Use its changes.patch."
        )
    line = {"instance_id": result.id, "model_name_or_path": result.model or usual_model, "model_patch": text}
    return json.dumps(line) + "\n"


def _cells(name: str, result: TaskResult | None) -> tuple[str, ...]:
    if result is None:
        return (name, _NOT_RUN, *[""] * (len(_HEADINGS) - 2))
    counts = (f"{count:,}" for count in (len(result.changed_files), result.steps, result.usage.total_tokens))
    outcomes = map(_outcome, (result.check, result.verify))
    return (name, result.status, *outcomes, *counts, f"{result.seconds:.1f}")


def _outcome(judged: Check | Verification | None) -> str:
    return "" if judged is None else "passed" if judged.passed else "failed"


def _totals(rows: Rows) -> str:
    counts = Counter(result.status if result else _NOT_RUN for _, result in rows)
    usage = sum((result.usage for _, result in rows if result), Usage())
    statuses = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
    return f"{counted(len(rows), 'task')}: {statuses}. {usage.total_tokens:,} tokens{cost}."


def _case(name: str, result: TaskResult | None) -> Element:
    case = Element("testcase", classname="llmfun", name=name, time=f"{result.seconds if result else 0:.3f}")
    if result is None:
        SubElement(case, "skipped", message=_NOT_RUN)
        return case
    if facts := _properties(result):
        properties = SubElement(case, "properties")
        for key, value in facts.items():
            SubElement(properties, "property", name=key, value=markup.junit_text(value))
    if tag := _JUNIT_TAGS.get(result.status):
        problem = SubElement(case, tag, type=result.status, message=markup.junit_text(reason(result)))
        details = (result.error, *(judged.output for judged in (result.verify, result.check) if judged))
        problem.text = markup.junit_text("\n\n".join(filter(None, details)))
    if result.answer:
        SubElement(case, "system-out").text = markup.junit_text(result.answer)
    return case


def _properties(result: TaskResult) -> dict[str, str]:
    found: dict[str, str] = {"stale": result.stale} if result.stale else {}
    if check := result.check:
        facts = {"passed": check.passed, "passedBefore": check.passed_before, "tests": check.tests}
        found["check.command"] = check.command
        found |= {f"check.{key}": json.dumps(value) for key, value in facts.items() if value is not None}
    return found
