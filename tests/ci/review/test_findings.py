"""How findings are checked against the diff, and how their commands are run."""

from tests.support.model_server import call, calls
from tests.support.reviewing import BASE, BROKEN, DONE, SHOWS_IT, branch, finding, review

LINES = "".join(f"line {n}\n" for n in range(1, 101))


def test_a_finding_that_is_not_in_the_diff_is_sent_back_with_the_reason(bench):
    changed = LINES.replace("line 10\n", "ten\n").replace("line 50\n", "")
    branch(bench.without_container().root, {**BASE, "src/long": LINES}, {"src/long": changed})
    wrong = [
        ({"path": "README"}, "does not change README"),
        ({"path": "long"}, "such as src/long"),
        ({"path": "../src/long"}, "does not change"),
        ({"startLine": 30}, "lines 7-13, 47-52 of head"),
        ({"endLine": 50}, "not within one hunk"),
        ({"endLine": 9}, "Swap them"),
        ({"startLine": 0}, "startLine"),
        ({"side": "base", "startLine": 8}, "removes none"),
        ({"side": "base", "suggestion": "x"}, "only lines of head"),
        ({"severity": "dire"}, "severity"),
        ({"title": " "}, "blank"),
        ({"reason": "x" * 9000}, "8000"),
        ({"command": "a\0b"}, "NUL"),
    ]
    right = [
        {"path": "./src/long", "suggestion": "line 10", "severity": "HIGH"},
        {"side": "base", "startLine": 50},
    ]
    reports = [
        finding(**{"path": "src/long", "startLine": 10, **each}) for each in [*(w for w, _ in wrong), *right]
    ]
    done = review(bench, [calls(*reports), DONE])
    for (_, expected), result in zip(wrong, done.results, strict=False):
        assert expected in result
    assert [(each["path"], each["side"], each["suggestion"]) for each in done.json["findings"]] == [
        ("src/long", "head", "line 10"),
        ("src/long", "base", None),
    ]


def test_a_hundred_findings_arrive_whole_and_one_more_is_refused(bench):
    branch(bench.without_container().root, BASE, {"long": LINES})
    reasons = {n: f"{n} {'because ' * 200}end" for n in range(1, 101)}
    reports = [finding(path="long", startLine=n, reason=reason) for n, reason in reasons.items()]
    done = review(bench, [calls(*reports, finding(path="long", title="More")), DONE], window=400_000)
    assert {each["startLine"]: each["reason"] for each in done.json["findings"]} == reasons
    assert "at most 100 findings" in done.results[-1]


def test_a_finding_can_be_replaced_and_withdrawn(bench):
    branch(bench.without_container().root)
    steps = finding(), finding(title="Wrong"), finding(severity="low"), call("withdrawFinding", number=2)
    done = review(bench, [calls(*steps), DONE])
    assert [(each["title"], each["severity"]) for each in done.json["findings"]] == [("It triples", "low")]


def test_without_docker_a_review_is_not_complete(bench):
    branch(bench.root)
    missing = {"DOCKER_HOST": f"unix://{bench.folder}/none.sock"}
    done = review(bench, [finding(command=SHOWS_IT), DONE], env=missing, expect=4)
    assert "none.sock" in done.json["error"]


def test_a_setup_that_fails_on_head_reproduces_nothing(bench):
    branch(bench.root)
    done = review(bench.with_own_setup(SHOWS_IT), [finding(command="true"), DONE])
    (found,) = done.json["findings"]
    assert "Setup failed" in found["reproduction"]["head"]["problem"]
    assert not found["reproduced"]


def test_only_a_command_that_fails_on_head_and_passes_on_base_is_reproduced(bench):
    branch(bench.root, BASE, {**BROKEN, "README": None})
    bench.configure(review={"commandTimeout": 3, "maxCommands": 4})
    commands = {
        "true fault": f"{SHOWS_IT} && test -e README",
        "old fault": r"printf '\033[1;31malways\033[0m'; false",
        "planted": "! test -e planted && ! test -e ~/planted",
        "hang": "test -e README || sleep 60",
        "over the limit": SHOWS_IT,
    }
    tamper = call("executeCommand", command="touch planted ~/planted; git checkout -q -- .")
    reports = [finding(title=title, command=line) for title, line in commands.items()]
    done = review(bench, [calls(tamper, *reports), DONE])
    found = {each["title"]: each for each in done.json["findings"]}
    runs = {title: each["reproduction"] for title, each in found.items()}
    assert [title for title, each in found.items() if each["reproduced"]] == ["true fault"]
    assert (runs["true fault"]["head"]["output"], runs["true fault"]["base"]["output"]) == ("got 6", "got 4")
    assert (runs["old fault"]["head"]["exitCode"], runs["old fault"]["base"]["exitCode"]) == (1, 1)
    assert runs["old fault"]["head"]["output"] == "always"
    assert runs["planted"]["head"]["exitCode"] == 0
    assert "review.commandTimeout" in runs["hang"]["head"]["problem"]
    assert "review.maxCommands" in runs["over the limit"]["head"]["problem"]
    assert all(text in done.results[1] for text in ("Reproduced", "got 6", "got 4"))
