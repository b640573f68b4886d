import asyncio
import dataclasses
import pickle
import shutil

import pytest
import structlog

import llmfun
from llmfun import LlmfunError
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.pinned import LazyPatch
from tests.support.model_server import ModelServer, call, say
from tests.support.projects import commit_all, git
from tests.support.scripts import edit

TEXT = "".join(f"{number}\n" for number in range(20))


async def turn(bench, *replies, **options):
    with ModelServer([*replies, say("Done")]) as server:
        return await llmfun.run_turn("Go", project=bench.use(server).root, **options)


async def refused(work, words, exit_code=6):
    with pytest.raises(LlmfunError, match=words) as caught:
        await work
    assert caught.value.exit_code == exit_code


@pytest.fixture
def checkout(bench):
    commit_all(bench.without_container().write({"a.txt": TEXT}).root, "Begin")
    git(bench.root, "config", "user.name", "A")
    git(bench.root, "config", "user.email", "a@example.org")
    return bench


async def test_a_result_gives_its_patch_and_is_checked_and_applied(bench):
    bench.write({"a.py": "ONE = 0\n", "test_a.py": "import a\n\n\ndef test_one():\n    assert a.ONE == 1\n"})
    events = []
    result = await turn(bench, edit("a.py", "ONE = 1\n"), observer=events.append)
    assert events[-1] == result and type(events[-1]) is llmfun.Result
    assert result.patch.decode() == bench.run("diff").stdout

    result = pickle.loads(pickle.dumps(result))
    check = await result.run_check(observer=events.append)
    assert (check.passed, check.passed_before, check.tests, events[-1].check) == (True, False, 1, check)
    assert (bench.root / "a.py").read_text() == "ONE = 0\n"

    assert await result.apply() == ("a.py",)
    assert (bench.root / "a.py").read_text() == "ONE = 1\n" and b"+ONE = 1" in result.patch
    await refused(result.apply(), "out of date")


async def test_a_result_is_still_a_plain_value_and_holds_no_key(checkout):
    with ModelServer([say("Done")]) as server:
        model = {"modelName": "m", "server": {"url": server.root, "apiKey": "the-secret-key"}}
        settings = {"code_models": [model]}
        result = await llmfun.run_turn("Go", project=checkout.root, settings=settings)
    plain = llmfun.Result(**vars(result))
    assert (result.answer, plain, {plain}) == ("Done", result, {result})
    assert dataclasses.asdict(result) == dataclasses.asdict(plain)
    assert b"the-secret-key" not in (pickled := pickle.dumps(result))
    assert await pickle.loads(pickled).apply() == ()
    other = dataclasses.replace(result, answer="Other")
    assert other != result
    await refused(other.apply(), "Use the very one that `run_turn` returned", 2)


async def test_a_patch_is_built_only_when_read_and_outlives_the_stored_data(checkout, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(FileDiff, "patch")
        result = await turn(checkout, call("executeCommand", command="mv a.txt b.txt; echo 1 > c"))
    shown = checkout.run("diff").stdout
    shutil.rmtree(checkout.data_dir)
    assert result.patch.decode() == shown and "+++ b/b.txt" in shown


async def test_a_damaged_store_costs_the_patch_but_not_the_result(checkout, monkeypatch):
    def after_damage(changes):
        pack = next(checkout.data_dir.rglob("contents/pack"))
        pack.write_bytes(pack.read_bytes().replace(b"unique words", b"broken words"))
        return LazyPatch(changes)

    monkeypatch.setattr("llmfun.api.turn.LazyPatch", after_damage)
    result = await turn(checkout, edit("b", "unique words\n"))
    assert result.answer == "Done"
    await refused(result.apply(), "has no patch.*damaged", 2)


async def test_of_calls_at_the_same_time_only_one_applies(checkout):
    result = await turn(checkout, edit("b", "1\n"), settings={"agent": {"maxSteps": 9}})
    guarded = result.run_check("test -e b", settings={"agent.protect": ["b"]})
    assert not (await guarded).passed
    checks = await asyncio.gather(*(result.run_check("test -e b") for _ in range(2)))
    assert [check.passed for check in checks] == [True, True]  # The first one's settings did not stay.
    outcomes = await asyncio.gather(*(result.apply() for _ in range(4)), return_exceptions=True)
    assert (outcomes.count(("b",)), str(outcomes).count("out of date")) == (1, 3)


async def test_a_check_protects_the_tests_and_sees_only_the_patch(bench):
    bench.without_container().write({"test_a.sh": "exit 1\n", ".gitignore": "built\n"})
    line = "echo 'exit 0' > test_a.sh; touch built"
    result = await turn(bench, call("executeCommand", command=line))
    check = await result.run_check(["sh", "test_a.sh"], settings={"agent.protect": ["*.sh"]})
    assert (check.passed, check.restored) == (False, ("test_a.sh",))
    free = {"agent.allowTestChanges": True}
    assert (await result.run_check("sh test_a.sh && test ! -e built", settings=free)).passed
    await refused(result.run_check(), "No test command", 2)


@pytest.mark.parametrize("later", ["turn", "commit", "undo", "discard"])
async def test_a_result_is_out_of_date_once_its_session_goes_on(checkout, later):
    result = await turn(checkout, call("executeCommand", command="echo 1 > b; echo 1 > c"))
    patch = result.patch
    if line := {"turn": "echo 2 > b", "commit": "git add b && git commit -m Add"}.get(later):
        await turn(checkout, call("executeCommand", command=line), session=result.session_id)
    else:
        checkout.run(later, *["b"] * (later == "discard"))
    for work in (result.apply(), result.apply(branch="fix"), result.run_check("true")):
        await refused(work, "out of date")
    assert (git(checkout.root, "status", "-s"), git(checkout.root, "branch"), result.patch) == (
        "",
        "* main\n",
        patch,
    )


async def test_a_result_is_applied_from_any_folder(checkout, monkeypatch):
    monkeypatch.chdir(checkout.folder)
    result = await turn(checkout, edit("b", "1\n"), settings={"dataDir": "data"})
    monkeypatch.chdir(checkout.root)
    assert await result.apply() == ("b",)


async def test_the_users_edits_are_merged_and_a_conflict_writes_nothing(checkout):
    edit = "sed -i 's/^0$/agent/' a.txt; touch b"
    result = await turn(checkout, call("executeCommand", command=edit))
    checkout.write({"a.txt": "mine" + TEXT})
    await refused(result.apply(), "conflict")
    await refused(result.run_check("true"), "conflict", 2)
    assert not (checkout.root / "b").exists()

    checkout.write({"a.txt": TEXT + "mine\n"})
    assert (await result.run_check("grep mine a.txt && grep agent a.txt")).passed
    assert await result.apply() == ("a.txt", "b")
    assert (checkout.root / "a.txt").read_text() == f"agent{TEXT[1:]}mine\n"


async def test_work_that_the_patch_left_out_is_not_applied(checkout):
    first = await turn(checkout, edit("a.txt", "agent" + TEXT))
    checkout.write({"a.txt": "mine" + TEXT})
    with ModelServer([say("Done")] * 5) as server:
        result = await llmfun.run_turn("Go", project=checkout.use(server).root, session=first.session_id)
    assert result.exit_code and b"+agent" not in result.patch
    checkout.write({"a.txt": TEXT})
    await refused(result.apply(), "a.txt too, which its patch lacks")
    assert git(checkout.root, "status", "-s") == ""


async def test_a_result_goes_to_a_branch_with_the_agents_commits(checkout):
    line = "touch b; git add b; git commit -qm 'Add b'; touch c"
    result = await turn(checkout, call("executeCommand", command=line))
    assert await result.apply(branch="fix") == await result.apply(branch="one", message="Both") == ("b", "c")
    assert git(checkout.root, "log", "--format=%s", "fix") == "Add c\nAdd b\nBegin\n"
    assert git(checkout.root, "log", "--format=%s", "one") == "Both\nBegin\n"
    assert git(checkout.root, "status", "-s") == ""
    await refused(result.apply(branch="fix"), "Choose another name")
    await refused(result.apply(message="Both"), "Give `branch`", 2)
    checkout.run("sessions", "delete", "--force", result.session_id)
    await refused(result.apply(), "was deleted", 2)


async def test_a_program_neither_needs_nor_disturbs_the_users_last_diff(checkout):
    ours = await turn(checkout, edit(".envrc", "true\n"))
    theirs = await turn(checkout, edit("b", "1\n"))
    checkout.run("diff")
    with structlog.testing.capture_logs() as logs:
        assert await ours.apply() == (".envrc",)
    assert "run outside the sandbox" in logs[-1]["event"] and ".envrc" in logs[-1]["event"]
    await turn(checkout, edit("b", "2\n"), session=theirs.session_id)
    assert "the last diff did not show" in checkout.run("apply", expect=6).stderr
