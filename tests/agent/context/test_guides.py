"""AGENTS.md and CLAUDE.md: which of them the model gets, and when."""

import json
import os

import pytest

from llmfun.app import App
from llmfun.invocation import Invocation
from llmfun.project import secrets
from llmfun.project.guides import Guides
from tests.support.model_server import call, calls, say, system_of
from tests.support.projects import Link, commit, git, write_tree

PROJECT = {
    "AGENTS.md": "TOP-RULE",
    "pay/AGENTS.md": "PAY-RULE",
    "pay/tax/CLAUDE.md": "TAX-RULE",
    "pay/tax/rate.txt": "1\n",
    "ship/AGENTS.md": "SHIP-RULE",
    "ship/CLAUDE.md": "UNREAD-RULE",
    "ship/box.txt": "1\n",
}
READ = call("readFile", path="pay/tax/rate.txt")
LIST = call("executeCommand", command="true")


def sent(server, index=-1):
    return json.dumps(server.requests[index])


def system(server, index=-1):
    return system_of(server.requests[index])


def top(root, **options):
    invocation = Invocation.load(root, **options)
    return [(guide.path, guide.text) for guide in Guides(root, invocation.loaded).top]


def test_guides_come_from_the_git_root_down_and_never_from_above_it(tmp_path):
    (tmp_path / "AGENTS.md").write_text("OUTSIDE")
    root = commit(tmp_path / "checkout", PROJECT)
    assert top(root / "pay/tax") == [
        ("../../AGENTS.md", "TOP-RULE"),
        ("../AGENTS.md", "PAY-RULE"),
        ("CLAUDE.md", "TAX-RULE"),
    ]
    assert top(root / "ship") == [("../AGENTS.md", "TOP-RULE"), ("AGENTS.md", "SHIP-RULE")]
    assert top(root / "ship", no_cwd_config=True) == []


def test_without_a_checkout_only_the_projects_own_guide_counts(tmp_path):
    write_tree(tmp_path, PROJECT)
    assert top(tmp_path / "pay") == [("AGENTS.md", "PAY-RULE")]


def test_a_checkout_of_the_home_folder_gives_no_guide_however_home_is_spelled(tmp_path, monkeypatch):
    home = commit(tmp_path / "real/me", PROJECT)
    (tmp_path / "home").symlink_to("real")
    monkeypatch.setenv("HOME", str(tmp_path / "home/me"))
    assert top(home / "pay") == [("AGENTS.md", "PAY-RULE")]


def test_a_checkout_that_another_user_made_around_the_project_gives_no_guide(tmp_path, monkeypatch):
    root, lstat = commit(tmp_path / "shared", PROJECT), os.lstat

    def as_a_strangers(path, **options):  # Only root could really give the folder away.
        status = lstat(path, **options)
        is_git = str(path) == str(root / ".git")
        return os.stat_result((*status[:4], status.st_uid + 1, *status[5:])) if is_git else status

    monkeypatch.setattr(os, "lstat", as_a_strangers)
    assert top(root / "pay") == [("AGENTS.md", "PAY-RULE")]


def test_linked_guides_cost_one_walk_and_one_copy_of_their_text(tmp_path, monkeypatch):
    walks, walk = [], secrets.list_files
    monkeypatch.setattr(secrets, "list_files", lambda *args: walks.append(args) or walk(*args))
    links = {f"{name}/AGENTS.md": Link("../rules.md") for name in "abc"}
    files = {**links, "rules.md": "SHARED-RULE", "AGENTS.md": Link("CLAUDE.md"), "CLAUDE.md": "TOP-RULE"}
    root = commit(tmp_path / "checkout", files)
    guides = Guides(root, Invocation.load(root).loaded)
    assert [guide.text for guide in guides.top] == ["TOP-RULE"] and not walks
    first, _, last = guides.nested("abc")
    assert first.text == "SHARED-RULE" and last.text is first.text and len(walks) == 1


@pytest.mark.parametrize("target", ["../outside", ".git/config", ".env", "ignored.txt", "pay/private.txt"])
def test_a_guide_above_the_project_is_no_way_to_a_withheld_file(tmp_path, target):
    (tmp_path / "outside").write_text("canary")
    files = {"AGENTS.md": Link(target), ".gitignore": "ignored.txt\n", "pay/private.txt": "canary"}
    root = commit(tmp_path / "checkout", {**files, "pay/a.txt": "", "rules.md": "LINKED-RULE"})
    write_tree(root, {".env": "canary", "ignored.txt": "canary"})
    flags = {"workareaConfig.hide": ["/private.txt"]}
    assert top(root / "pay", flags=flags) == []
    (root / "AGENTS.md").unlink()
    (root / "AGENTS.md").symlink_to("rules.md")
    assert top(root / "pay", flags=flags) == [("../AGENTS.md", "LINKED-RULE")]


async def test_a_long_guide_above_leaves_room_for_the_projects_own(bench, serve):
    commit(bench.root, {**PROJECT, "AGENTS.md": "TOP-RULE " + "filler " * 9000})
    server = serve(lambda _: say("ok"))
    bench.root /= "pay"
    await bench.turn()
    assert "TOP-RULE" in system(server, 0) and "PAY-RULE" in system(server, 0)
    assert len(system(server, 0)) < 25_000


@pytest.mark.parametrize(
    "touch",
    [
        READ,
        call("readFile", path="./pay//tax/rate.txt"),
        call("writeFile", path="pay/tax/new/b.txt", content="x"),
        call("executeCommand", command="sed -n 1p 'pay/tax/rate.txt'|cat"),
    ],
)
async def test_a_folders_guides_arrive_once_with_the_first_touch(bench, serve, touch):
    bench.write(PROJECT)
    server = serve([touch, READ, say("ok")])
    await bench.turn()
    assert "PAY-RULE" not in sent(server, 0)
    assert sent(server, 1).index("PAY-RULE") < sent(server, 1).index("TAX-RULE")
    assert [sent(server).count(f"{name}-RULE") for name in ("TOP", "PAY", "TAX", "SHIP")] == [1, 1, 1, 0]
    assert system(server) == system(server, 0)


async def test_the_model_cannot_finish_before_it_has_the_guide_of_a_folder_that_it_edited(bench, serve):
    bench.write(PROJECT)
    edit = call("executeCommand", command="echo 2 | tee */box.txt")
    server = serve([calls(edit, call("taskDone", answer="Early")), say("Late")])
    assert (await bench.turn()).answer == "Late"
    assert "SHIP-RULE" in sent(server) and "UNREAD-RULE" not in sent(server)


async def test_a_guide_outlasts_a_resume_and_a_compaction(bench, serve):
    bench.write(PROJECT)
    steps = iter([READ, say("ok"), READ, say("word " * 400), say("ok"), READ, say("ok"), say("ok")])
    server = serve(lambda body: next(steps) if body.get("tools") else say("The gist."))
    await bench.turn()
    await bench.turn()
    assert sent(server).count("PAY-RULE") == 1 and "PAY-RULE" not in system(server)
    async with bench.runner() as runner:
        await runner.run_turn("More")
        await runner.compact()
        await runner.run_turn("Go on")
    assert sent(server).count("PAY-RULE") == 1 and "PAY-RULE" in system(server)
    before = system(server)
    await bench.turn()
    assert system(server) == before


async def test_a_guide_comes_again_after_its_turn_is_undone(bench, serve):
    bench.write(PROJECT)
    server = serve([READ, say("ok"), READ, say("ok")])
    async with bench.runner() as runner:
        await runner.run_turn("One")
        await runner.undo()
        await runner.run_turn("Two")
    assert (sent(server, 2).count("PAY-RULE"), sent(server).count("PAY-RULE")) == (0, 1)


async def test_a_subagent_gets_the_guides_of_what_it_touches(bench, serve):
    bench.write(PROJECT)
    server = serve([call("delegate", tasks=["Look"]), READ, say("seen"), say("ok")])
    await bench.turn()
    assert "TOP-RULE" in system(server, 1) and "TAX-RULE" in sent(server, 2)
    assert "TAX-RULE" not in sent(server)


@pytest.mark.parametrize("in_place", [False, True])
async def test_what_the_agent_wrote_is_never_a_guide(bench, serve, in_place):
    bench.write({**PROJECT, "lib/a.txt": ""}).configure(sandboxConfig={"inPlace": in_place})
    write = call("executeCommand", command="echo OWN-$((6*7)) | tee lib/AGENTS.md pay/AGENTS.md > /dev/null")
    server = serve([write, READ, LIST, say("ok"), say("ok")])
    assert "lib/AGENTS.md" in (await bench.turn()).changed_files
    assert "PAY-RULE" in sent(server) and "OWN-42" not in sent(server)


async def test_no_guide_comes_from_an_ignored_hidden_or_linked_place(bench, serve, tmp_path):
    (tmp_path / "secret").write_text("canary")
    files = {"node_modules/x/AGENTS.md": "canary", "hid/AGENTS.md": "canary", "hid/a": "", "out/a": ""}
    bench.write({**PROJECT, **files}).configure(workareaConfig={"hide": ["hid/AGENTS.md"]})
    (bench.root / "out/AGENTS.md").symlink_to(tmp_path / "secret")
    server = serve([call("executeCommand", command="ls node_modules/x hid out pay"), say("ok")])
    await bench.turn()
    assert "PAY-RULE" in sent(server) and "canary" not in sent(server)


async def test_guides_that_do_not_fit_one_step_are_named(bench, serve):
    bench.write({f"{name}/AGENTS.md": f"{name}-RULE " + "filler " * 2000 for name in ("one", "two")})
    server = serve(
        [call("executeCommand", command="ls one two"), call("listDirectory", path="two"), say("ok")]
    )
    await bench.turn()
    told = server.requests[1]["messages"][-1]["content"]
    assert "one-RULE" in told and "two-RULE" not in told and "two/AGENTS.md" in told
    assert "two-RULE" in sent(server)


async def test_with_a_commit_no_guide_comes_from_the_branch(bench, serve):
    git(commit(bench.root, {**PROJECT, "pay/new/a.txt": ""}), "checkout", "-qb", "topic")
    changed = ("AGENTS.md", "pay/AGENTS.md", "pay/tax/AGENTS.md", "pay/new/CLAUDE.md")
    commit(bench.root, dict.fromkeys(changed, "BRANCH"))
    server = serve([call("executeCommand", command="test -d tax -a -d new"), say("ok")])
    flags = {"instructionsFrom": "trunk"}
    invocation = Invocation.load(bench.root / "pay", config_file=bench.config_file, flags=flags)
    async with App(invocation) as app, app.open_session(app.choose_session()) as runner:
        await runner.run_turn("Do it")
    assert [sent(server).count(f"{name}-RULE") for name in ("TOP", "PAY", "TAX")] == [1, 1, 1]
    assert "BRANCH" not in sent(server)
    assert all(name in "".join(invocation.loaded.warnings) for name in changed)


async def system_prompt(bench, server):
    """Runs a turn, and returns its system prompt and not a summary's."""
    await bench.turn()
    return system_of([request for request in server.requests if request.get("tools")][-1])


async def test_agents_md_joins_the_prompt_however_it_was_saved(bench, serve):
    bench.write({"AGENTS.md": "Indent with tabs.\r\n".encode("utf-16")})
    assert "Indent with tabs." in await system_prompt(bench, serve([say("ok")]))


async def test_agents_md_that_links_out_of_the_project_is_not_read(bench, serve, tmp_path):
    (tmp_path / "secret").write_text("canary")
    (bench.root / "AGENTS.md").symlink_to(tmp_path / "secret")
    assert "canary" not in await system_prompt(bench, serve([say("ok")]))


async def test_a_long_agents_md_starts_cut_and_is_summarised_once(bench, serve):
    bench.write({"AGENTS.md": "First rule. " + "filler " * 6000})
    server = serve(lambda body: say("ok" if body.get("tools") else "- the gist"))
    assert "First rule." in await system_prompt(bench, server)
    assert server.requests[0].get("tools")
    assert "- the gist" in await system_prompt(bench, server)
    assert sum(not request.get("tools") for request in server.requests) == 1


async def test_a_long_guide_in_another_script_is_cut_to_the_same_size(bench, serve):
    bench.write({"AGENTS.md": "規則" * 20_000})
    server = serve([say("Read")], window=4096)
    await bench.turn("Do it")
    assert 0 < system_of(server.requests[0]).count("規則") <= 60
