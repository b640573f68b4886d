"""`--attempts` tries a task on several forks, and keeps one attempt's edits and conversation."""

import asyncio
import json
import re
import shlex
import signal
import sys
import threading
from collections import defaultdict
from contextlib import closing

import pytest

from llmfun.chat import Image
from llmfun.errors import SandboxError
from llmfun.events import AgentChanged, Notice
from llmfun.sandbox.docker.engine import Engine
from llmfun.subagents.fork import Fork
from tests.support.chat_drivers import headless, on_screen
from tests.support.model_server import MODEL, ModelServer, call, calls, fail, say
from tests.support.projects import commit_all, git
from tests.support.sandboxes import owned_by
from tests.support.scripts import edit, together, write
from tests.support.waiting import eventually

CHECK = "grep -q fixed value"
SMALL, LARGE, WRONG = "fixed\n", "fixed\nand\nmore\n", "wrong\n"
PYTEST = f"{sys.executable} -B -m pytest -q -p no:cacheprovider --disable-plugin-autoload"
TESTS = "import lib\n" + "".join(f"def test_{name}(): assert lib.{name}\n" for name in "abc")


class Models:
    """A script for each model's name. A step is a reply, or a function that gives one."""

    def __init__(self, bench):
        self.bench, self.scripts, self.requests = bench, {}, defaultdict(list)
        self.arrived, self.released = defaultdict(threading.Event), threading.Event()

    def play(self, **scripts):
        """Sets up one attempt for each model."""
        self.scripts = {name: list(steps) for name, steps in scripts.items()}
        self.agent(attempts=len(scripts), attemptModels=list(scripts))

    def agent(self, **settings):
        self.bench.configure(agent=settings)

    def hold(self, name):
        """A step that gets no answer while the test lasts."""
        arrived = self.arrived[name]
        return lambda: (arrived.set(), self.released.wait(120), fail(400))[-1]

    def after(self, name, reply):
        """A step that is answered once that model's held step has been asked for."""
        arrived = self.arrived[name]
        return lambda: (arrived.wait(120), reply)[-1]

    def __call__(self, body):
        if (name := body["model"]) not in self.scripts:
            return fail(404, {"error": {"message": f"The model {name} does not exist."}})
        if not body.get("tools"):
            return say("OK")
        self.requests[name].append(body)
        step = self.scripts[name].pop(0) if self.scripts[name] else fail(400)
        return step() if callable(step) else step


@pytest.fixture
def models(bench):
    made = Models(bench.write({"value": "broken\n"}).without_container())
    made.agent(check=CHECK, checkRounds=1)
    with ModelServer(made) as made.server:
        bench.use(made.server)
        yield made
        made.released.set()
    assert made.server.rejections == []


def done():
    return call("taskDone", answer="Done.")


def notices(events):
    return [event.text for event in events if isinstance(event, Notice)]


def states(events):
    return {event.agent: event.state for event in events if isinstance(event, AgentChanged)}


async def turn(bench, events=None, task="Fix it"):
    """Returns the result, and the changed files with their text."""
    async with bench.runner(events) as runner:
        result = await runner.run_turn(task)
        assert not list(runner.changes.state_dir.glob("forks/*"))
        return result, await changed_in(runner)


async def changed_in(runner):
    changes = runner.changes
    return await asyncio.to_thread(lambda: {p: changes.read(p).decode() for p in changes.changed_paths()})


def test_the_smallest_patch_that_passes_is_kept_and_the_others_can_be_read(bench, models):
    first, second, third = together(write("value", LARGE), write("value", SMALL), write("other", "x\n"))
    models.play(large=[first], small=[second], wrong=[third])
    models.agent(attempts=1)
    ran = bench.run("-p", "Fix it", "--attempts", "3", "--patch", patch := bench.folder / "out.patch")
    assert ran.stdout == "wrote value\n"
    assert (
        "Kept attempt-2 (small), the smallest of the 2 patches that passed: 2 lines in 1 file." in ran.stderr
    )
    assert patch.read_text().endswith("-broken\n+fixed\n") and "other" not in patch.read_text()
    show = shlex.split(re.search("To read an attempt: llmfun (.*)", ran.stderr)[1])
    assert "wrote value" in bench.run(*show).stdout
    assert "wrote other" in bench.run(*show[:-1], "attempt-3").stdout
    assert "attempt-1, attempt-2, attempt-3" in bench.run(*show[:-1], "../history", expect=2).stderr


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"attempts": 2, "check": None}, "--attempts needs --check"),
        ({"attempts": 17}, "16"),
        ({"attempts": 0}, "agent.attempts"),
        ({"attempts": 2, "attemptModels": ["good", "misspelt"]}, "misspelt in agent.attemptModels"),
        (
            {"attempts": 2, "attemptModels": ["good", "openai:"]},
            "agent.attemptModels: openai: names no model",
        ),
    ],
)
def test_bad_settings_are_exit_2_before_any_work(bench, models, settings, reason):
    models.play(good=[write("value", SMALL)])
    models.agent(**settings)
    assert reason in bench.run("-p", "Fix it", expect=2).stderr
    assert not models.requests


async def test_an_attempt_is_asked_just_what_the_main_agent_would_be(bench, models):
    models.scripts = {MODEL: [write("value", SMALL), *(say("Seen.") for _ in range(3))]}
    image = Image("image/png", "aGk=")
    await turn(bench, task="An earlier task")
    for attempts in (1, 2):
        models.agent(attempts=attempts)
        async with bench.runner() as runner:
            assert (await runner.run_turn("Look", [image])).status == "finished"
            await runner.undo()
    _, alone, *attempts = models.requests[MODEL]
    assert attempts == [alone, alone]
    assert "An earlier task" in str(alone) and image.base64 in str(alone)


async def test_the_next_turn_knows_only_the_kept_attempt_and_one_undo_takes_it_back(bench, models):
    models.play(lost=[write("note", "a dead end\n"), say("Yes.")], kept=[write("value", SMALL), say("Yes.")])
    result, _ = await turn(bench)
    assert (result.status, result.check.passed) == ("finished", True)
    await turn(bench, events := [], "Is it done?")
    told = str(models.requests["lost"][-1])
    assert "wrote value" in told and "a dead end" not in told and told.count("Fix it") == 1
    assert list(states(events)) == ["attempt-3", "attempt-4"]
    async with bench.runner() as runner:
        await runner.undo()
        assert await changed_in(runner) == {"value": SMALL}
        await runner.undo()
        assert (await changed_in(runner), runner.history.entries) == ({}, [])


async def test_a_compaction_in_the_kept_attempt_holds_for_the_chat_session(bench, models):
    models.server.window = 16_000
    noise = [call("executeCommand", command=f"seq {n}0000 {n}9999") for n in range(1, 9)]
    models.play(kept=[*noise, write("value", SMALL)], lost=[done()])
    await turn(bench)
    async with bench.runner() as runner:
        main = runner.history
        own = type(main)(runner.session.transcript_of("attempt-1"), read_only=True)
    assert main.context != main.entries
    assert main.context[:-1] == own.context


async def test_base_is_checked_once_and_only_so_many_attempts_run_at_once(bench, models):
    log = bench.folder / "runs"
    models.play(**{name: [write("value", f"fixed {name}\n")] for name in "abcd"})
    bench.configure(subagents={"maxParallel": 2}, agent={"check": f"cat value >> {log}; {CHECK}"})
    await turn(bench, events := [])
    assert sorted(log.read_text().splitlines()) == ["broken", *(f"fixed {name}" for name in "abcd")]
    running = most = 0
    for event in events:
        if isinstance(event, AgentChanged):
            running += {"waiting": 0, "running": 1}.get(event.state, -1)
            most = max(most, running)
    assert most == 2


async def test_each_models_own_price_is_counted(bench, models):
    models.play(cheap=[write("value", SMALL)], dear=[write("value", LARGE)])
    prices = {"cheap": 0, "dear": 1_000_000}
    listed = [{"modelName": name, "price": {"input": 0, "output": rate}} for name, rate in prices.items()]
    bench.configure(codeModels=listed)
    result, _ = await turn(bench, events := [])
    written = {event.agent: event.usage.output_tokens for event in events if event.type == "replied"}
    assert result.usage.output_tokens == sum(written.values()) + 2  # Each model first said OK.
    assert result.usage.cost == written["attempt-2"] + 1


async def test_the_first_pass_can_stop_the_others(bench, models):
    models.play(
        slow=[edit("other", "x\n"), models.hold("slow")],
        quick=[models.after("slow", write("value", LARGE))],
        late=[write("value", SMALL)],
    )
    bench.configure(subagents={"maxParallel": 2}, agent={"stopAtFirstPass": True})
    result, changed = await turn(bench, events := [])
    assert (result.status, changed) == ("finished", {"value": LARGE})
    assert list(states(events).values()) == ["skipped", "finished", "skipped"]
    assert "late" not in models.requests


async def test_where_base_is_green_doing_nothing_does_not_win(bench, models):
    models.play(idle=[done()], busy=[write("value", LARGE)])
    bench.configure(subagents={"maxParallel": 1}, agent={"check": "true", "stopAtFirstPass": True})
    assert (await turn(bench))[1] == {"value": LARGE}


async def test_an_attempt_must_pass_verify_too(bench, models):
    models.play(small=[write("value", SMALL)], large=[write("value", LARGE)])
    models.agent(verify="grep -q more value", verifyAttempts=1)
    result, changed = await turn(bench)
    assert (result.status, result.verify.passed, changed) == ("finished", True, {"value": LARGE})


@pytest.mark.slow
async def test_if_none_passes_honest_progress_is_kept_for_review(bench, models):
    bench.write({"lib.py": "a = b = c = 0\n", "test_lib.py": TESTS})
    one, two = "a = 1\nb = c = 0\n", "# Two of three.\na = b = 1\nc = 0\n"
    models.play(
        idle=[done()],
        rigged=[write("test_lib.py", TESTS.replace("assert", "assert not"))],
        half_rigged=[
            edit("lib.py", one),
            write("test_lib.py", TESTS.replace("lib.b", "1") + "def test_d(): 1\n"),
        ],
        one=[write("lib.py", one)],
        two=[write("lib.py", two)],
    )
    models.agent(check=PYTEST)
    result, changed = await turn(bench, events := [])
    assert (result.status, result.exit_code, changed) == ("failed", 1, {"lib.py": two})
    assert result.error.startswith("None of the 5 attempts passed.")
    assert "1 failed, 2 passed" in result.check.output
    assert (
        "No attempt passed. Kept attempt-5 (two) for review, as the closest: it passes 2 tests."
        in notices(events)
    )


async def test_one_models_error_leaves_the_others_at_work(bench, models):
    models.play(broken=[edit("other", "x\n"), fail(400)], good=[write("value", SMALL)])
    result, changed = await turn(bench, events := [])
    assert (result.status, changed) == ("finished", {"value": SMALL})
    assert states(events) == {"attempt-1": "failed", "attempt-2": "finished"}


async def test_if_every_model_fails_the_best_work_is_checked_and_kept(bench, models):
    models.play(idle=[], wrong=[edit("value", WRONG)], right=[edit("value", LARGE)])
    result, changed = await turn(bench)
    assert (result.status, result.check.passed, changed) == ("error", True, {"value": LARGE})


@pytest.mark.parametrize(("steps", "status"), [(2, "finished"), (1, "budget")])
async def test_a_spent_budget_keeps_the_best_so_far(bench, models, steps, status):
    models.play(first=[edit("value", LARGE), done()], second=[write("value", SMALL)], third=[])
    bench.configure(subagents={"maxParallel": 1}, agent={"maxSteps": steps})
    result, changed = await turn(bench, events := [])
    assert (result.status, changed) == (status, {"value": LARGE})
    assert list(models.requests) == ["first"] and states(events)["attempt-3"] == "skipped"


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
@pytest.mark.parametrize("has_passed", [True, False])
async def test_a_run_that_is_cut_short_keeps_exactly_one_attempt(bench, models, how, has_passed):
    # The last attempt starts only when the second has ended. A second call waits for the first's checkpoint.
    look = call("executeCommand", command="true")
    models.play(
        first=[edit("one", "1\n"), look, models.hold("first")],
        second=[write("value", LARGE) if has_passed else done()],
        third=[edit("three", "3\n3\n"), look, models.hold("third")],
    )
    bench.configure(subagents={"maxParallel": 2})
    with bench.start("-p", "Fix it") as process:
        await eventually(lambda: all(models.arrived[name].is_set() for name in ("first", "third")))
        assert not bench.run("diff").stdout  # The forks of a running turn stay as they are.
        process.send_signal(how)
        process.communicate()
    assert process.returncode == (130 if how == signal.SIGINT else -9)
    assert bench.run("diff").stdout.count("\n+++ ") == 1
    async with bench.runner() as runner:
        changed = await changed_in(runner)
        assert changed in ([{"value": LARGE}] if has_passed else [{"one": "1\n"}, {"three": "3\n3\n"}])
        assert not list(runner.changes.state_dir.glob("forks/*"))
        await runner.undo()
        assert await changed_in(runner) == {}


async def test_a_rival_that_cannot_be_removed_keeps_no_other_from_going(bench, models, monkeypatch):
    async def discard_and_fail(fork):
        await discard(fork)
        raise SandboxError("The workarea cannot be used.")

    discard = Fork.discard
    monkeypatch.setattr(Fork, "discard", discard_and_fail)
    models.play(a=[write("one", "1\n")], b=[write("two", "2\n")], c=[write("value", SMALL)])
    result, changed = await turn(bench)
    assert (result.status, changed) == ("error", {"value": SMALL})


async def test_a_spent_budget_is_reported_also_if_only_earlier_turns_changed_files(bench, models):
    models.play(first=[call("readFile", path="value")], second=[])
    bench.configure(subagents={"maxParallel": 1}, agent={"maxSteps": 1})
    async with bench.runner() as runner:
        await runner.run_command("echo more >> value")
        result = await runner.run_turn("Fix it")
    assert (result.status, result.changed_files) == ("budget", ("value",))


async def test_the_memory_agents_read_the_kept_attempt(bench, models):
    models.play(a=[write("value", SMALL)], b=[done()])
    models.scripts[MODEL] = [done()]
    async with (
        bench.configure(memoryAgents=True).app() as app,
        app.open_session(app.choose_session()) as runner,
        app.memory_agents(runner) as agents,
    ):
        await runner.run_turn("Fix the value")
        await agents.idle()
    assert "Fix the value" in str(models.requests[MODEL])


@pytest.mark.slow
async def test_in_containers_no_attempt_sees_another_and_none_is_left(bench, models):
    del bench.settings["sandboxConfig"]
    mark = "ls ~/mark /tmp/mark mark; touch ~/mark /tmp/mark mark"
    models.play(**{name: [call("executeCommand", command=mark), write("value", SMALL)] for name in "ab"})
    bench.configure(subagents={"maxParallel": 1})
    result, changed = await turn(bench)
    assert (result.status, changed) == ("finished", {"mark": "", "value": SMALL})
    assert models.requests["b"][-1]["messages"][-1]["content"].count("No such file") == 3
    with closing(Engine()) as engine:
        assert not any(owned_by(bench.data_dir, engine))


async def test_attempts_are_told_of_a_conflict_with_the_users_edit(bench, models):
    models.play(a=[write("value", LARGE), write("value", SMALL)], b=[done(), done()])
    await turn(bench)
    bench.write({"value": "the user's\n"})
    result, changed = await turn(bench)
    assert "<<<<<<<" in str(models.requests["a"][-1])
    assert (result.status, changed) == ("finished", {"value": SMALL})


@pytest.mark.slow
def test_the_kept_attempts_commits_reach_a_branch(bench, models):
    def committing(text, message):
        line = f"git -c user.name=A -c user.email=a@localhost commit -qam '{message}'"
        return calls(edit("value", text), call("executeCommand", command=line), done())

    commit_all(bench.root, "Start")
    git(bench.root, "config", "user.name", "T"), git(bench.root, "config", "user.email", "t@localhost")
    models.play(
        a=[committing(WRONG, "Guess"), committing(SMALL, "Trim it")],
        b=[committing(LARGE, "Fix it"), committing(LARGE * 2, "Pad it")],
    )
    bench.run("-p", "Fix it"), bench.run("-p", "Tidy up")
    bench.run("diff"), bench.run("apply", "--branch", "fix")
    assert git(bench.root, "log", "--format=%s", "fix").splitlines() == ["Trim it", "Fix it", "Start"]
    assert [git(bench.root, "show", f"{commit}:value") for commit in ("fix~", "fix")] == [LARGE, SMALL]


async def test_a_stopped_turn_goes_on_from_the_attempt_that_was_kept(bench, models):
    models.play(
        a=[edit("value", LARGE), models.hold("a"), done()],
        b=[edit("note", "x\n"), models.hold("b"), write("note", "y\n")],
    )
    async with headless(bench, models) as driven:
        driven.chat.submit("Fix it")
        await eventually(lambda: all(models.arrived[name].is_set() for name in "ab"))
        driven.chat.stop()
        await eventually(lambda: driven.chat.queue.idle)
        assert "Kept attempt-3 (a), the smallest of the 2 patches that passed: 4 lines" in await driven.send(
            "/continue"
        )
        models.released.set()
    assert (
        json.dumps(LARGE) in models.requests["b"][-1]["messages"][2]["tool_calls"][0]["function"]["arguments"]
    )


async def test_the_apps_panel_shows_the_attempts(bench, models):
    go = threading.Event()
    models.play(large=[write("value", LARGE)], small=[lambda: (go.wait(120), write("value", SMALL))[-1]])
    async with on_screen(bench, models, size=(140, 40)) as ui:
        await ui.enter("Fix it")
        await ui.sees("1 of 2 done", "attempt-1", "attempt-2")
        go.set()
        await ui.sees("Kept attempt-2 (small)", "The check passed", "wrote value", "1 unapplied")
        assert "ctx ?" not in ui.text and "ctx " in ui.text


async def test_the_first_reply_to_an_attempt_gets_the_chat_session_a_title(bench, models):
    models.play(a=[write("value", SMALL)], b=[done()])
    models.scripts[MODEL] = []
    models.agent(titles=True)
    async with bench.runner() as runner:
        await runner.run_turn("Fix it")
        await eventually(lambda: runner.session.meta.read().titled)
        assert runner.session.meta.read().title == "OK"
