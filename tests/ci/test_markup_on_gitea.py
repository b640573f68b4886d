"""Gitea's own renderer, which also looks for mentions, references, emoji and mathematics."""

from random import Random

import pytest

from llmfun import markup
from llmfun.ci.reports import markdown
from tests.ci.reviews import review_saying
from tests.support.gitea import BOT, OWNER, STRANGER
from tests.support.markup import ATTACKS, EVERYTHING, TEXT_TAGS, Page, hostile_text
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
TAGS = TEXT_TAGS | {"div", "span"}  # Gitea wraps and colours code with these.


@pytest.fixture
def repo(gitea):
    name = gitea.create_repo()
    gitea.api("POST", f"/repos/{name}/issues", {"title": "The first"})
    return name


def test_nothing_but_text_is_rendered(gitea, repo):
    for text in ("@owner", "#1", ":gitea:", "[[x.png]]"):
        assert {"a", "img"} & set(Page(gitea.render(text, repo)).tags), text
    random = Random(3)
    for text in [EVERYTHING, *ATTACKS, *(hostile_text(random, 30) for _ in range(200))]:
        blocks = (write(text) for write in (markup.paragraphs, markup.inline, markup.code, markup.code_block))
        written = "\n\nz\n\n".join(blocks)
        page = Page(gitea.render(f"{written}\n\n<kbd>End</kbd>", repo))
        assert page.effects(TAGS) == ["kbd"], (text, written)


def test_a_posted_review_notifies_nobody_and_refers_to_nothing(gitea, repo):
    def post(body):
        return gitea.api("POST", f"/repos/{repo}/issues", {"title": "x", "body": body}, user=BOT)["number"]

    def notified():
        notes = gitea.api("GET", f"/repos/{repo}/notifications", user=STRANGER)
        return [int(note["subject"]["url"].rpartition("/")[2]) for note in notes]

    text = (
        f"@{STRANGER} fixes #1 {repo}#1 {gitea.url}/{repo}/issues/1\n\n{EVERYTHING.replace(OWNER, STRANGER)}"
    )
    post(markdown.review_summary(review_saying(text)))
    unescaped = post(f"@{STRANGER} #1")
    wait_until(lambda: unescaped in notified())
    assert notified() == [unescaped]
    timeline = gitea.api("GET", f"/repos/{repo}/issues/1/timeline")
    assert [event["ref_issue"]["number"] for event in timeline] == [unescaped]
