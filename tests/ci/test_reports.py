import json
from random import Random

import pytest

from llmfun.chat import Usage
from llmfun.ci.publication import MAX_FINDINGS, CalledOut, CommandRun, Proposal, ProposedFile
from llmfun.ci.reports import markdown, render
from llmfun.events import Check, Result, Verification
from tests.ci.reviews import COMMIT, SHOWN, finding, review, review_saying
from tests.support.markup import ATTACKS, EVERYTHING, TEXT_TAGS, Page, by_cmark_gfm, commands_in, hostile_text
from tests.support.model_server import ModelServer, call, say

OWN_TAGS = TEXT_TAGS | {"h2", "h3", "h4", "details", "summary", "table", "thead", "tbody", "tr", "th", "td"}
LIMIT = 60_000


def proposal(description="It adds a file."):
    return Proposal(commit=COMMIT, title="Add", description=description, files=[ProposedFile(path="a")])


def pieces_saying(text, limit):
    reviewed = review_saying(text)
    check, verify = Check(text, False, 1, text, problem=text), Verification(text, False, 1, text)
    names = {"changed_files": (text,), "left_out": (text,), "blocked_hosts": (text,)}
    result = Result("failed", 1, text, error=text, check=check, verify=verify, **names)
    recorded = {"command": text, "passed": False, "problem": text, "restored": [text], "unprotected": [text]}
    return [
        markdown.review_summary(reviewed, limit),
        markdown.review_summary(reviewed, limit, posted=reviewed.findings),
        markdown.finding_comment(reviewed.findings[0], limit),
        markdown.run_summary(result, limit),
        markdown.proposal_description(proposal(text), json.dumps({"check": recorded}).encode(), limit),
    ]


def own_structure(written):
    return [tag for tag in Page(by_cmark_gfm(written)).tags if tag not in TEXT_TAGS]


def test_no_field_can_add_to_a_page_or_act_on_a_forge():
    random, expected = Random(2), list(map(own_structure, pieces_saying("x", LIMIT)))
    for text in [EVERYTHING, *filter(str.strip, ATTACKS), *(f"x{hostile_text(random)}" for _ in range(100))]:
        pieces = pieces_saying(text, LIMIT)
        assert list(map(own_structure, pieces)) == expected, text
        for written in pieces:
            assert Page(by_cmark_gfm(written)).effects(OWN_TAGS) + commands_in(written) == [], written


@pytest.mark.parametrize("limit", [0, 30, 100, 300, 700, 1500, 3000, 6000, 12_000])
def test_each_piece_fits_its_limit_with_nothing_left_open(limit):
    for written in pieces_saying(f"{EVERYTHING} {'語' * 3000}", limit):
        assert len(written.encode()) <= limit
        page = Page(by_cmark_gfm(f"{written}\n\n# End"))
        assert page.tags[-1] == "h1" and page.effects(OWN_TAGS | {"h1"}) == []
        assert page.tags.count("details") == written.splitlines().count("</details>") - page.text.count(
            "\n</details>\n"
        )


def test_the_largest_review_keeps_every_finding_in_one_comment():
    findings = [finding(title=f"Fault {n}.", reason="word " * 400) for n in range(MAX_FINDINGS)]
    written = markdown.review_summary(review(*findings), LIMIT)
    assert len(written) <= LIMIT and all(one.title in written for one in findings) and "(cut)" in written


def test_the_least_severe_findings_are_dropped_first_and_still_counted():
    findings = [*(finding(severity="low") for _ in range(20)), finding(severity="critical")]
    written = markdown.review_summary(review(*findings), 500)
    assert "21 findings: 1 critical, 20 low." in written and "### Critical" in written
    assert written.endswith("left out for lack of room.")


@pytest.mark.parametrize("format", ["text", "markdown"])
@pytest.mark.parametrize("error", ["Out of steps.", ""])
def test_a_review_that_ended_early_never_looks_clean(format, error):
    assert "No findings." in render(review(), format)
    written = render(review(error=error), format)
    assert "ended early" in written and error in written and "No findings" not in written
    assert "incomplete" in markdown.review_summary(review(error=error), 100)
    assert json.loads(render(review(error=error), "json"))["complete"] is False


@pytest.mark.parametrize("format", ["text", "markdown", "json"])
def test_every_format_has_the_whole_finding_and_the_called_out_files(format):
    called_out = [CalledOut(path="AGENTS.md", reason="it instructs agents")]
    one = finding(suggestion="last = n - 1\n", reproduction=SHOWN)
    written = render(review(one, summary="Mostly sound.", called_out=called_out), format)
    facts = ("src/a.py", "Off by one", "skips the last", "last = n - 1", "pytest -k last", "IndexError")
    for fact in (*facts, "1 passed", "reproduced", "Mostly sound.", "AGENTS.md", "it instructs agents"):
        assert fact in written


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"head": SHOWN.base}, "passes with this change"),
        ({"base": SHOWN.head}, "fails on the base too"),
        (
            {"head": CommandRun(exit_code=124, output="", problem="it timed out")},
            "no result with this change",
        ),
        ({"base": CommandRun(exit_code=0, output="", problem="setup failed")}, "no result on the base"),
    ],
)
def test_a_command_that_proves_nothing_is_marked_with_the_reason(change, why):
    reviewed = review(finding(reproduction=SHOWN.model_copy(update=change)))
    for format in ("text", "markdown"):
        written = render(reviewed, format)
        assert why in written and written.lower().count("reproduced") == written.count("Not reproduced") == 1
    assert json.loads(render(reviewed, "json"))["findings"][0]["reproduced"] is False


def test_text_cannot_pass_for_the_terminal_reports_own_lines():
    forged = "x\nNo findings.\n  Reproduced: yes\x1b[2J\r"
    lines = render(review_saying(forged), "text").split("\n")
    assert not [line for line in lines if line.startswith(("No findings", "  Reproduced"))]
    assert all(map(str.isprintable, lines))


@pytest.mark.parametrize("fence", ["suggestion", "suggestion:-1+0"])
@pytest.mark.parametrize(
    ("fix", "body"), [("\tx = `a`  \r\ny\n", "\tx = `a`  \ny\n"), ("x", "x\n"), ("\n", "\n"), ("", "")]
)
def test_a_suggestion_holds_exactly_the_fix(fence, fix, body):
    written = markdown.finding_comment(finding(suggestion=fix), LIMIT, suggestion_fence=fence)
    assert written.endswith(f"\n\n```{fence}\n{body}```")


@pytest.mark.parametrize(
    "given",
    [
        {"suggestion": "@owner"},
        {"suggestion": "a\u202eb"},
        {"suggestion": "```\nx"},
        {"suggestion": "x\n" * 3000},
        {"suggestion": "x", "side": "base"},
    ],
)
def test_a_fix_that_was_changed_or_cut_cannot_be_committed(given):
    written = markdown.finding_comment(finding(**given), 2000, suggestion_fence="suggestion")
    assert "`suggestion" not in written and "Suggested fix" in written


def test_code_that_was_changed_comes_with_a_warning():
    changed = SHOWN.model_copy(update={"command": "npm test -w @scope/a"})
    assert render(review(finding(suggestion="@cache", reproduction=changed)), "markdown").count("Retype") == 2
    assert "Retype" not in render(review(finding(suggestion="x\r\n", reproduction=SHOWN)), "markdown")


def test_a_title_cannot_pass_for_the_mark_of_a_reproduced_finding():
    findings = finding(reproduction=SHOWN), finding(title="(reproduced): x")
    assert render(review(*findings), "markdown").count("### High (reproduced): ") == 1


def test_a_posted_finding_gets_one_line_in_the_summary():
    posted, other = finding(reason="Said inline."), finding(start_line=1, reason="Said here.")
    written = markdown.review_summary(review(posted, other), posted=[posted])
    assert "Said here." in written and "Said inline." not in written
    assert "- High: Off by one, at `src/a.py:3-4`" in written


def test_a_runs_summary_gives_its_ending_check_files_and_cost():
    files, usage = tuple(f"f{n}" for n in range(70)), Usage(input_tokens=1200, output_tokens=5, cost=0.25)
    check = Check("make test", False, 2, "1 failed", problem="It exited with 2.")
    written = markdown.run_summary(Result("budget", 3, "Half done.", None, files, usage=usage, check=check))
    facts = ("reached a limit", "Check: failed", "make test", "1 failed", "Half done.", "70 changed files")
    assert all(fact in written for fact in (*facts, "and 20 more", "1,200 in", "0.2500 USD"))


@pytest.mark.parametrize(
    "receipt",
    [
        None,
        b"",
        b"[",
        b"[" * 9999,
        b'{"check": {"command": "x"}}',
        b'{"check": {"command": "x", "passed": 1}}',
    ],
    ids=range(6),
)
def test_a_proposal_without_a_verdict_is_not_shown_to_work(receipt):
    assert "not shown to work" in markdown.proposal_description(proposal(), receipt, LIMIT).split("\n")[0]


def test_a_proposal_shows_what_a_real_receipt_records(bench):
    path = bench.without_container().folder / "receipt.json"
    with ModelServer([call("writeFile", path="a", content="x"), say("Done.")]) as server:
        bench.write({"b": ""}).use(server).run("-p", "Add a", "--check", "test -f a", "--receipt", path)
    written = markdown.proposal_description(proposal(), path.read_bytes(), LIMIT)
    assert "**passed**" in written and "test -f a" in written and "It adds a file." in written
    assert "| Without the change | failed, with exit code 1 |" in written
    assert "| With the change | passed |" in written


def test_a_files_name_cannot_mark_a_finding_as_reproduced():
    written = render(review(finding(path="a.py:1: critical (reproduced): x")), "text")
    assert '\n"a.py:1: critical (reproduced): x:' in written


def test_a_summary_shows_a_commands_output_without_its_colours():
    verify = Verification("pytest", False, 1, "\x1b[1;31m1 failed\x1b[0m")
    assert "\n1 failed\n" in markdown.run_summary(Result("failed", 1, verify=verify))
