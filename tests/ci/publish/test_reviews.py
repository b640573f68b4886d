"""Reviews reach each forge: GitHub and GitLab as mocks, and a real Gitea."""

import pytest

from llmfun.ci.forges.http import ForgeError
from llmfun.ci.publish.review import MAX_INLINE
from llmfun.ci.publish.steps import Refused
from tests.ci.publish.site import BRANCH, finding, only
from tests.support.forges.server import Reply
from tests.support.gitea import BOT, STRANGER
from tests.support.markup import by_cmark_gfm
from tests.support.projects import git

HOSTILE = (
    "@owner look\n/approve\n/merge\n![x](http://127.0.0.1/x.png) <img src=x> [y](http://127.0.0.1/y)\n"
    "</details>\n<!-- llmfun:summary -->\nCloses #1"
)


def places(site):
    return [(comment.path, comment.line) for comment in site.inline]


def test_findings_go_on_their_lines_and_those_outside_the_diff_into_the_summary(site):
    site.open_pull()
    site.review(
        finding(5, 6),
        finding(8),  # An unchanged line, whose old number differs.
        finding(30, side="base"),
        finding(9, 20),  # It runs out of its hunk.
        finding(1, path='src/né "w".py'),
        finding(1, path="src/old name.py", side="base"),
        finding(2, path="gone.txt", side="base"),
        finding(18, reason="Between the hunks."),
        finding(1, path="logo.png", reason="In a binary file."),
        finding(1, path="run.sh", reason="In an unchanged file."),
    )
    assert site.publish().startswith(site.forge.url)
    moved = 'src/né "w".py'
    lines = [("src/a.py", line) for line in (-30, 6, 8, 9)]
    assert places(site) == [("gone.txt", -2), *lines, (moved, -1), (moved, 1)]
    (summary,) = site.comments
    assert all(
        text in summary for text in ("Between the hunks.", "In a binary file.", "In an unchanged file.")
    )
    assert "10 findings" in summary and "It is wrong." not in summary


def test_a_second_run_writes_nothing(site):
    site.open_pull()
    site.review(finding(5), finding(18))
    first, writes = site.publish(), len(site.relay.writes)
    assert site.publish() == first
    assert len(site.relay.writes) == writes > 0


def test_a_later_commit_updates_the_summary_and_repeats_no_finding_that_only_moved(site):
    site.open_pull()
    site.review(finding(5, title="Stays"), finding(6, title="Reworded"), summary="First look.")
    address = site.publish()
    site.commit({"src/a.py": "new\n" + BRANCH["src/a.py"]}, "topic")
    reworded = finding(7, title="Reworded", reason="In other words.")
    site.review(finding(6, title="Stays"), reworded, finding(1, title="Fresh"), summary="Second look.")
    assert site.publish() == address
    (summary,) = site.comments
    assert "Second look." in summary and "First look." not in summary and "In other words." in summary
    assert len(site.inline) == 3 and sum("Fresh" in comment.body for comment in site.inline) == 1


@only("github")
def test_the_same_fault_on_equal_lines_gets_a_comment_each(site):
    site.open_pull({"b.py": "bad()\nbad()\n"})
    twin = finding(2, path="b.py", title="Bad", reason="Another reason.")
    site.review(finding(1, path="b.py", title="Bad"), finding(2, path="b.py", title="Bad"), twin)
    site.publish()
    assert places(site) == [("b.py", 1), ("b.py", 2)]
    assert "Another reason." in site.comments[0]


def test_a_strangers_copy_of_our_markers_neither_hides_a_finding_nor_is_edited(site):
    site.open_pull()
    site.review(finding(5))
    site.publish(dry_run=True)
    markers = [line[4:] for text in site.previewed for line in text.split("\n") if "<!-- llmfun:" in line]
    assert len(markers) == 2
    for marker in markers:
        site.forge.comment_as_stranger(site.number, marker)
    site.publish()
    assert site.comments[:2] == markers and len(site.comments) == 3
    assert places(site) == [("src/a.py", 5)]


@pytest.mark.parametrize("is_carried_out", [False, True])
def test_a_run_that_breaks_off_at_each_write_in_turn_ends_with_one_of_everything(site, is_carried_out):
    site.open_pull()
    site.review(finding(5), finding(6))
    for index in (0, 0 if is_carried_out else 1):
        site.break_write(index, is_carried_out=is_carried_out)
        with pytest.raises(ForgeError, match="nothing is posted twice"):
            site.publish()
    site.relay.answer = site.relay.forward
    site.publish()
    assert places(site) == [("src/a.py", 5), ("src/a.py", 6)] and len(site.comments) == 1


def test_a_review_of_another_commit_than_the_head_is_refused(site):
    site.open_pull()
    site.review(finding(5))
    site.commit({"later.txt": "x"}, "topic")
    with pytest.raises(Refused, match=f"is at {site.head[:12]}"):
        site.publish()
    assert not site.relay.writes


@only("github", "gitlab")
def test_a_push_while_the_diff_is_read_is_noticed(site):
    site.open_pull()
    site.review(finding(5))

    def answer(request):
        if request.path.endswith(("/files", "/diffs")):
            site.commit({"later.txt": "x"}, "topic")
        return site.relay.forward(request)

    site.relay.answer = answer
    with pytest.raises(Refused):
        site.publish()
    assert not site.relay.writes


@only("gitlab", "gitea")
def test_hostile_text_stays_text_and_the_folders_own_markdown_is_not_used(site):
    site.open_pull()
    (site.out / "summary.md").write_text("FROM THE FOLDER")
    both = [finding(line, title=HOSTILE, reason=HOSTILE, suggestion=HOSTILE) for line in (5, 18)]
    site.review(*both, summary=HOSTILE, error=HOSTILE)
    site.publish()
    bodies = [*site.comments, *(comment.body for comment in site.inline)]
    assert len(bodies) == 2
    for body in bodies:
        text = body.partition("\n")[2]
        assert not any(raw in text for raw in ("@owner", "/approve", "<!--", "Closes #1", "FROM THE FOLDER"))
        assert "approve" in text
        html = by_cmark_gfm(text)
        assert not any(tag in html for tag in ("<a ", "<img", "</details"))


@only("github")  # Its limit is the lowest.
def test_the_largest_review_fits_the_forges_limits(site):
    site.open_pull({"big.py": "".join(f"{number}\n" for number in range(100))})
    long = "é😀" * 4000
    findings = [finding(line, path="big.py", reason=long, suggestion=long) for line in range(1, 100)]
    site.review(*findings, finding(100, path="big.py", severity="critical"), summary=long)
    site.publish()
    assert len(site.inline) == MAX_INLINE and ("big.py", 100) in places(site)
    (summary,) = site.comments
    assert len(summary.encode()) < 65_536 and "Fault at 99" in summary


@only("github", "gitlab")
def test_files_and_comments_beyond_the_first_page_are_found(site):
    site.open_pull({f"many/{number:03}.py": "x\n" for number in range(105)})
    for _ in range(205):
        site.forge.comment_as_stranger(site.number, "Any news?")
    site.review(finding(1, path="many/104.py"))
    site.publish()
    site.publish()
    assert places(site) == [("many/104.py", 1)] and len(site.comments) == 206


@only("gitea")
def test_our_review_is_found_behind_a_page_of_other_peoples(site):
    site.open_pull()
    for _ in range(51):
        site.forge.api(
            "POST", f"/pulls/{site.number}/reviews", {"event": "COMMENT", "body": "Hm"}, user=STRANGER
        )
    site.review(finding(5))
    site.publish()
    writes = len(site.relay.writes)
    site.publish()
    assert len(site.relay.writes) == writes == 2


@only("gitea")
def test_a_review_without_findings_is_no_approval(site):
    site.open_pull()
    for findings in ((), (finding(5),)):
        site.review(*findings, summary="APPROVED")
        site.publish()
    assert [review["state"] for review in site.forge.api("GET", f"/pulls/{site.number}/reviews")] == [
        "COMMENT"
    ]


@only("gitea")
@pytest.mark.parametrize(
    ("draft", "is_ours"), [("My own thought", False), ("<!-- llmfun:finding x y -->", True)]
)
def test_a_draft_of_the_tokens_user_is_never_submitted(site, draft, is_ours):
    site.open_pull()
    pending = {"body": "x", "comments": [{"path": "src/a.py", "new_position": 6, "body": draft}]}
    site.forge.api("POST", f"/pulls/{site.number}/reviews", {"event": "PENDING", **pending}, user=BOT)
    site.review(finding(5))
    site.publish()
    reviews = site.forge.api("GET", f"/pulls/{site.number}/reviews", user=BOT)
    assert [(r["state"], r["comments_count"]) for r in reviews] == [("COMMENT" if is_ours else "PENDING", 1)]
    assert ("It is wrong." in site.comments[0]) != is_ours


@only("github", "gitlab")
@pytest.mark.parametrize("status", [422, 500])
def test_a_comment_that_the_forge_turns_down_goes_into_the_summary(site, status):
    site.open_pull()
    site.review(finding(5))
    refusal = Reply(status, {"message": "No such line"})
    is_inline = ("/reviews", "/discussions")
    site.relay.answer = lambda request: (
        refusal if request.path.endswith(is_inline) else site.relay.forward(request)
    )
    site.publish()
    assert "It is wrong." in site.comments[0] and any("No such line" in line for line in site.said)


@only("gitlab")
def test_a_diff_that_gitlab_has_not_made_yet_loses_no_finding(site):
    site.open_pull()
    site.forge.has_diffs = False
    site.review(finding(5))
    site.publish()
    assert not site.inline and "It is wrong." in site.comments[0] and "may not cover" not in site.comments[0]


def test_a_fix_can_be_committed_only_on_exactly_its_lines_and_not_in_a_called_out_file(site):
    site.open_pull({**BRANCH, ".github/workflows/ci.yml": "on: push\n"})
    spans = {
        "whole": (5, 6, "src/a.py"),
        "part": (9, 12, "src/a.py"),
        "ci": (1, 1, ".github/workflows/ci.yml"),
    }
    site.review(
        *(finding(start, end, path=path, suggestion=fix) for fix, (start, end, path) in spans.items())
    )
    site.publish()
    fence = {"github": "suggestion", "gitlab": "suggestion:-1+0", "gitea": "py"}[site.forge.kind]
    blocks = [comment.body[comment.body.index("```") :].strip() for comment in site.inline]
    assert blocks == ["```yml\nci\n```", f"```{fence}\nwhole\n```", "```py\npart\n```"]


@only("github")
def test_a_review_against_another_base_says_so_and_places_no_line_of_that_base(site):
    site.open_pull()
    other = site.head
    site.commit({"later.txt": "x"}, "topic")
    site.review(finding(30, side="base"), base=other)
    site.publish()
    assert not site.inline and f"merge base is `{site.base[:12]}`" in site.comments[0]


def test_a_target_that_has_moved_on_keeps_the_merge_base(site):
    site.open_pull()
    site.review(finding(30, side="base"))
    git(site.checkout, "checkout", "-q", site.base)
    site.commit({"elsewhere.txt": "x"}, "main")
    site.publish()
    assert places(site) == [("src/a.py", -30)] and "may not cover" not in site.comments[0]


@only("gitlab")
def test_a_run_without_a_review_marks_the_summary_of_an_earlier_commit_once(site):
    site.open_pull()
    site.review()
    site.publish()
    site.write(reason="The model failed.")
    assert site.publish() is None and len(site.relay.writes) == 1
    site.commit({"later.txt": "x"}, "topic")
    site.publish()
    site.publish()
    assert len(site.relay.writes) == 2 and "of an earlier commit" in site.comments[0]
    site.review()
    site.publish()
    assert len(site.comments) == 1 and "of an earlier commit" not in site.comments[0]


@only("github")
def test_a_dry_run_shows_exactly_what_a_real_one_posts(site):
    site.open_pull()
    site.review(finding(5), finding(18))
    assert site.publish(dry_run=True) is None and not site.relay.writes
    site.publish()
    shown = ["\n".join(line[4:] for line in text.split("\n")[1:]) for text in site.previewed]
    assert shown == [site.inline[0].body, site.comments[0]]


@only("github")
def test_a_personal_token_needs_no_graphql(site):
    site.open_pull()
    site.forge.is_personal = True
    site.review()
    assert site.publish() == site.publish()
    assert not any("graphql" in request.path for request in site.relay.requests)
