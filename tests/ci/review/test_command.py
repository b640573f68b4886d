"""`llmfun review` as a user meets it: its flags, formats and exit codes, and the shapes that a branch has."""

import json
import re
import shlex
import signal
import threading

import pytest

from tests.support.model_server import ModelServer, call, calls, fail, say
from tests.support.projects import Link, commit, git, write_tree
from tests.support.reviewing import BASE, BROKEN, DONE, branch, finding, review


@pytest.fixture
def bench(bench):
    return bench.without_container()


def test_the_model_gets_the_diff_against_the_merge_base_and_both_trees(bench):
    branch(bench.root)
    merge_base = git(bench.root, "rev-parse", "main").strip()
    git(bench.root, "checkout", "-q", "main")
    commit(bench.root, {"README": "Later work on main.\n"})
    git(bench.root, "checkout", "-q", "topic")
    write_tree(bench.root, {"double.sh": "uncommitted edit\n", "staged": "uncommitted file\n"})
    git(bench.root, "add", "staged")
    (log := bench.folder / "build.log").write_text("the log of the build")
    reads = calls(
        call("readFile", path="double.sh"),
        call("readBase", path="double.sh"),
        call("executeCommand", command="git grep --cached . ; git status --short; cat *"),
    )
    done = review(bench, [reads, DONE], "-p", "Mind the sums.", "--input", log)
    task = json.dumps(done.requests[0]["messages"][1:], ensure_ascii=False)
    for text in (
        "-2→echo $(($1 * 2))",
        "+2→echo $(($1 * 3))",
        "Speed it up",
        "Mind the sums.",
        "of the build",
    ):
        assert text in task
    assert "* 3" in done.results[0]
    assert "* 2" in done.results[1]
    assert " M double.sh" in done.results[2]
    assert not re.search("uncommitted (edit|file)|Later work", done.sent)
    assert (done.json["base"], done.json["commit"]) == (merge_base, git(bench.root, "rev-parse", "@").strip())
    assert done.json["complete"]
    assert done.json["summary"] == "I read it all."


def test_one_format_is_printed_and_the_folder_gets_them_all(bench):
    branch(bench.root)
    out = bench.folder / "out"
    assert review(bench, [finding(), DONE], "--out", out, format="sarif").json["version"] == "2.1.0"
    (published,) = json.loads((out / "publication.json").read_text())["review"]["findings"]
    assert published["title"] == "It triples"
    assert len(json.loads((out / "review.sarif").read_text())["runs"][0]["results"]) == 1
    assert "It triples" in (out / "summary.md").read_text()
    assert json.loads((out / "result.json").read_text())["changedFiles"] == []
    assert not (out / "changes.patch").exists()


@pytest.mark.parametrize(("level", "code"), [("medium", 1), ("critical", 0)])
def test_fail_on_sets_the_exit_code_and_the_review_is_complete_either_way(bench, level, code):
    branch(bench.root)
    assert review(bench, [finding(), DONE], "--fail-on", level, expect=code).json["complete"]


@pytest.mark.parametrize(
    ("ending", "flags", "code"),
    [
        (call("readFile", path="README"), ["--max-steps", "2"], 5),
        (fail(401), [], 3),
        (call("taskDone", answer="I cannot.", success=False), [], 1),
    ],
)
def test_a_review_that_ends_early_fails_and_keeps_its_findings(bench, ending, flags, code):
    branch(bench.root)
    done = review(bench, [finding(), ending], *flags, expect=code)
    assert not done.json["complete"]
    assert done.json["error"]
    assert "work is kept" not in done.json["error"] + done.stderr
    assert len(done.json["findings"]) == 1


def test_the_bases_nearest_version_tag_is_in_the_workarea(bench):
    git(commit(bench.root, {"a": "1"}), "tag", "v1.0")
    git(commit(bench.root, {"a": "2"}), "tag", "-am", "Two", "v2.0")
    git(commit(bench.root, {"a": "3"}), "tag", "nightly")
    git(bench.root, "checkout", "-qb", "topic")
    git(commit(bench.root, {"a": "4"}), "tag", "v3.0")
    done = review(bench, [call("executeCommand", command="git describe --tags --dirty"), DONE], base="trunk")
    assert "v2.0-dirty" in done.results[0]


def test_max_cost_needs_a_price_and_then_ends_the_review(bench):
    branch(bench.root)
    assert not review(bench, [], "--max-cost", "1", expect=2).requests
    bench.configure(modelDefaults={"price": {"input": 1000, "output": 1000}})
    done = review(bench, lambda _: finding(), "--max-cost", "0.5", expect=5)
    assert done.json["error"].endswith("Only the findings are kept. For a whole review, raise --max-cost.")


def test_a_signal_gives_the_findings_so_far(bench):
    branch(bench.root)
    asked = threading.Event()

    def script(body):
        if body["messages"][-1]["role"] != "tool":
            return finding()
        asked.set()
        server.closing.wait(120)
        return DONE

    with ModelServer(script) as server:
        process = bench.use(server).start("review", "--base", "main", "--format", "json")
        assert asked.wait(120)
        process.send_signal(signal.SIGTERM)
        found = json.loads(process.communicate()[0])
    assert (process.returncode, found["complete"], len(found["findings"])) == (143, False, 1)


@pytest.mark.parametrize(
    "flags",
    [
        "--check true",
        "--verify true",
        "--in-place",
        "--expose 8000",
        "--output-schema s.json",
    ],
)
def test_a_flag_that_a_review_would_ignore_is_refused(bench, flags):
    assert flags.split()[0] in bench.refusal("review", "--base", "main", *flags.split())


def test_settings_for_runs_that_make_changes_play_no_part(bench):
    branch(bench.root)
    settings = {"check": "false", "verify": "false", "attempts": 3, "outputSchema": "missing.json"}
    bench.configure(agent=settings, sandboxConfig={"inPlace": True, "expose": ["8000"]})
    assert "8000" not in review(bench, [call("writeFile", path="new", content="x"), DONE]).system
    assert not git(bench.root, "status", "--porcelain")


def test_a_tool_filter_cannot_make_a_review_find_nothing(bench):
    branch(bench.root)
    bench.configure(toolFilter={"include": ["^read"]})
    assert "needs reportFinding" in review(bench, [DONE], expect=2).stderr


def test_an_empty_diff_asks_no_model_and_a_review_that_cannot_begin_replaces_it_in_the_folder(bench):
    branch(bench.root)
    out = bench.folder / "out"
    empty = review(bench, [], "--out", out, "--fail-on", "low", base="HEAD")
    assert "nothing to review" in empty.json["summary"]
    assert not empty.requests
    assert "has no nowhere" in review(bench, [], "--out", out, base="nowhere", expect=2).stderr
    publication = json.loads((out / "publication.json").read_text())
    assert publication["review"] is None
    assert "has no nowhere" in publication["reason"]


def test_a_folder_that_is_no_checkout_is_refused(bench):
    assert "needs a git checkout" in review(bench, [], expect=2).stderr


def test_a_shallow_clone_gets_a_fetch_command_that_is_enough(bench):
    branch(origin := write_tree(bench.folder / "origin", {}))
    git(bench.folder, "clone", "-q", "--depth=1", f"file://{origin}", bench.root)
    refusal = review(bench, [], base="origin/main", expect=2).stderr
    git(bench.root, *shlex.split(re.search("`git (fetch .*?)`", refusal)[1]))
    assert len(review(bench, [finding(), DONE], base="origin/main").json["findings"]) == 1


def test_renamed_deleted_and_binary_files_can_have_findings(bench):
    text = "".join(f"line {n}\n" for n in range(1, 31))
    base = {"old name": text, "gone": "one\ntwo\n", "logo.png": b"\x89PNG\0a"}
    head = {"old name": None, "neü": text.replace("line 20", "changed"), "gone": None}
    branch(bench.root, base, head | {"logo.png": b"\x89PNG\0b", "link": Link("/etc/passwd")})
    reports = calls(
        call("readBase", path="neü", startLine=20, count=1),
        finding(path="old name", startLine=20),
        finding(path="gone", startLine=1, endLine=2),
        finding(path="logo.png", startLine=1),
    )
    done = review(bench, [reports, DONE])
    assert done.results[0] == "20→line 20"
    assert "renamed from old name" in done.sent
    assert "line 5" not in done.sent
    assert "root:" not in done.sent
    places = {(each["path"], each["side"], each["startLine"]) for each in done.json["findings"]}
    assert places == {("neü", "head", 20), ("gone", "base", 1), ("logo.png", "head", 1)}
    assert "not reviewed" in done.called_out["logo.png"]


def test_a_branch_cannot_hide_a_change_by_a_name_or_by_gits_settings(bench):
    names = ["new\nline", "latin-\udce9", "back\\slash", "swap/inner", "node_modules/x.js", ".env", "ignored"]
    head = {"swap": None, ".gitignore": "*\n", ".gitattributes": "* -diff\n"}
    branch(bench.root, {**BASE, "swap": "a file\n"}, {**BROKEN, "swap": None})
    write_tree(bench.root, head | {name: f"mark-{n}\r\n" for n, name in enumerate(names)})
    git(bench.root, "add", "-Af")
    git(bench.root, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    git(bench.root, "commit", "-qm", "Odd")

    def script(body):
        if body["messages"][-1]["role"] == "tool":
            return DONE
        headed = re.findall(r"=== (.*) \(added.*\n@.*\n\+1→mark", body["messages"][1]["content"])
        look = call("executeCommand", command="grep -rh --exclude-dir=.git ^mark- .")
        return calls(look, *(finding(path=name, startLine=1) for name in headed))

    done = review(bench, script, "--out", bench.folder / "out")
    assert len(done.results[0].split("mark-")) - 1 == len(names)
    assert {each["path"] for each in done.json["findings"]} == {
        name.replace("\udce9", "\\udce9") for name in names
    }
    assert "submodule" in done.called_out["module"]


def test_a_subfolder_is_reviewed_alone_and_its_paths_start_at_the_repository(bench):
    def inside(tree):
        return {f"pkg/{path}": text for path, text in tree.items()}

    branch(bench.root, inside(BASE), inside(BROKEN) | {"other/file": "next door"})
    done = review(bench, [finding(), DONE], "-w", "pkg")
    assert done.json["findings"][0]["path"] == "pkg/double.sh"
    assert "outside the project" in done.called_out["other/file"]
    assert "next door" not in done.sent
    assert "other/file" not in done.sent


def _huge(bench):
    rows = "".join(f"value_{n} = {n}\n" for n in range(3000))
    branch(bench.root, BASE, {"big.py": rows, "yarn.lock": rows, "data.txt": "x\n" * 600_000})


def test_a_huge_diff_is_read_in_parts_that_fit_the_window(bench):
    _huge(bench)

    def script(body):
        if not body.get("tools"):
            return say("Part of the diff was read.")
        return DONE if "=== yarn.lock" in body["messages"][-1]["content"] else call("readDiff")

    done = review(bench, script, window=32_000)
    assert all(f"→value_{n} = {n}" in done.sent for n in range(0, 3000, 7))
    assert "big.py" not in done.called_out
    assert "too large" in done.called_out["data.txt"]
    assert "did not read all" in done.called_out["yarn.lock"]


def test_a_model_that_skips_part_of_the_diff_is_reminded_and_then_fails(bench):
    _huge(bench)
    done = review(bench, [DONE, call("readDiff"), DONE, DONE], window=32_000, expect=1)
    assert "You have not read all of the diff of big.py" in done.requests[1]["messages"][-1]["content"]
    assert "did not read all of the diff of big.py" in done.json["error"]
    assert len(done.requests) == 4
