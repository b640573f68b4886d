"""A model's text stays text in each report, and a real browser agrees."""

import base64
import json
import re
import subprocess
from html import unescape
from xml.etree import ElementTree

import pytest

from llmfun.config.resources import RESOURCES
from llmfun.evals.reports.data import to_json
from llmfun.evals.reports.junit import to_junit
from llmfun.evals.reports.page import to_html
from llmfun.evals.reports.terminal import to_text
from llmfun.evals.results import Grade, Output, Run, RunError
from llmfun.evals.summary import CaseRuns, Evaluation, Gates, QueryRuns
from llmfun.skills.activity import Activity
from tests.support.model_server import ModelServer

PIXEL = base64.b64decode("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=")
# Runs in a copy of the page that has no content policy, so that escaping alone is put to the test.
PROBE = """<script>const all = selector => [...document.querySelectorAll(selector)];
onload = () => document.body.textContent = JSON.stringify({
  tags: [...new Set(all("*").map(each => each.localName))].sort(),
  attributes: [...new Set(all("*").flatMap(each => each.getAttributeNames()))].sort(),
  answers: all(".answer").map(each => [each.textContent, each.offsetTop, each.offsetLeft]),
  images: [...document.images].map(each => each.naturalWidth),
  ran: window.ran || false})</script>"""


def evaluation_with(text):
    """Has the text in every place that a model, a skill or a case fills."""
    outputs = (Output(text, text.encode(errors="replace")), Output(text + ".gif", PIXEL), Output(text, None))
    run = Run(
        (Grade(text, False, "model", text), Grade(text, True, "command")),
        loaded=True,
        answer=text,
        transcript=text,
        outputs=outputs,
        activity=Activity({text: "added"}, (text,), (text,), (text,)),
    )
    broken = Run(error=RunError(text, 3))
    cases = [
        CaseRuns(text, text, {"skill": [run], "baseline": [run]}),
        CaseRuns("b", "", {"skill": [broken], "baseline": []}),
    ]
    queries = [QueryRuns(text, False, {"skill": [Run(loaded=True, transcript=text)]})]
    return Evaluation("doors", text, text, text, 1, False, Gates(0.5), cases, queries, [text])


def test_a_run_cannot_have_a_file_attached_to_the_junit_report():
    report = to_junit(evaluation_with("[[ATTACHMENT|/etc/hostname]]"))
    assert "ATTACHMENT|/etc/hostname" in report and "[[ATTACHMENT" not in report


def test_control_codes_are_spelled_out_for_a_terminal_and_for_xml():
    evaluation = evaluation_with(text := "\x1b[2J\x00\ud800\uffff\u202e]]></failure><b>&")
    assert not re.search("[\x1b\x00\ud800\u202e]", to_text(evaluation) + to_html(evaluation))
    suite = ElementTree.fromstring(to_junit(evaluation).encode())[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["5", "4", "1"]
    assert suite.find("*/error").text == r"\x1b[2J\x00\ud800\uffff\u202e]]></failure><b>&"
    assert (
        json.loads(json.dumps(to_json(evaluation)))["cases"][0]["sides"]["skill"]["runs"][0]["answer"] == text
    )


def test_the_json_keeps_every_key_of_its_version():
    def keys(value, path=()):
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        )
        return {path}.union(*(keys(item, (*path, key)) for key, item in items))

    sample = json.loads((RESOURCES / "tests/promises/samples/0.3/evaluation.json").read_text())
    now = to_json(evaluation_with("text"))
    assert now["version"] == sample["version"] and keys(sample) <= keys(now)


def test_the_reports_mark_what_a_model_judged():
    evaluation = evaluation_with("x")
    assert all("model-judged" in render(evaluation) for render in (to_text, to_junit, to_html))


@pytest.mark.slow
def test_a_models_text_stays_text_in_chromium(tmp_path):
    def browse(page):
        (tmp_path / "page.html").write_text(page)
        # The proxy keeps the browser's own requests on this machine.
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            f"--proxy-server={proxy.root}",
        ]
        command = [
            "chromium",
            *flags,
            f"--user-data-dir={tmp_path / 'profile'}",
            "--dump-dom",
            (tmp_path / "page.html").as_uri(),
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def probe(page):
        dom = browse(
            re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', lambda _: PROBE, page, count=1)
        )
        return json.loads(unescape(re.search(r"(?s)<body>(.*)</body>", dom)[1]))

    with ModelServer([]) as server, ModelServer([]) as proxy:
        text = (
            f"\n\"'></pre></title></style></a><script>ran = true</script>"
            f"<img src={server.url}/a onerror='ran = true'>"
            f'" onfocus="ran = true" autofocus <iframe src="{server.url}/b"></iframe> &lt;b&gt; <!-- \n  é'
        )
        page = to_html(evaluation_with(text))
        seen, plain = probe(page), probe(to_html(evaluation_with("plain")))
        assert (seen["tags"], seen["attributes"], seen["ran"]) == (plain["tags"], plain["attributes"], False)
        (first, top, left), (second, other_top, other_left) = seen["answers"]
        assert first == second == text and top == other_top and left < other_left
        assert seen["images"] == [1, 1]

        planted = page.replace(
            "<body>", f"<body><script>document.title = 'ran'; ran = true</script><img src={server.url}/c>"
        )
        assert "<title>Evaluation of doors</title>" in browse(planted) and server.visits == []
        assert probe(planted)["ran"] and server.visits  # The control: without the policy, both get through.
