import itertools
import json

from llmfun.chat import dialogue_view, reasoning_view
from llmfun.events import Compacted
from tests.support.model_server import call, calls, fail, overflow, say

WINDOW = 12_000


def worker(steps, *, words=0, output=0, summary=lambda: say("- the story so far")):
    """A model that takes `steps` distinct steps, and serves as the summary model too."""
    numbers = itertools.count(1)

    def reply(body):
        if not body.get("tools"):
            return summary()
        number = next(numbers)
        if number > steps:
            return say("Finished")
        return calls(say("word " * words), call("executeCommand", command=f"echo {number}; seq {output}"))

    return reply


def compactions(events):
    return [event for event in events if isinstance(event, Compacted)]


async def test_old_output_goes_first_and_needs_no_summary(bench, serve):
    server, events = serve(worker(14, output=1000), window=WINDOW), []
    async with bench.runner(events) as runner:
        assert (await runner.run_turn("Count")).status == "finished"
    assert server.overflows == 0
    assert {entry.kind for event in compactions(events) for entry in event.evicted} == {"result"}
    assert all(request.get("tools") for request in server.requests)


async def test_a_summary_replaces_old_steps_but_the_task_and_loaded_skills_stay(bench, serve):
    steps, first = worker(20, words=600), [call("loadSkill", skillName="debugging")]
    server, events = serve(lambda body: first.pop() if first else steps(body), window=WINDOW, strict=True), []
    async with bench.runner(events) as runner:
        assert (await runner.run_turn("The very task")).status == "finished"
        kinds = [entry.kind for entry in runner.history.context]
        assert (kinds[:2], kinds.count("summary")) == (["summary", "task"], 1)
        assert runner.history.context[3].message.tool == "loadSkill"
        evicted = [entry.id for event in compactions(events) for entry in event.evicted if event.summary]
        assert len(evicted) == len(set(evicted))
        assert {entry.id for entry in runner.history.evicted} <= set(evicted)
        context = runner.history.context
    async with bench.runner() as resumed:
        assert resumed.history.context == context
    assert "queryDialogueHistory" in json.dumps(server.requests[-1]["tools"])


async def test_a_failed_summary_on_demand_changes_nothing(bench, serve):
    serve(worker(6, words=200, summary=lambda: fail(400)))
    events = []
    async with bench.runner(events) as runner:
        await runner.run_turn("Talk")
        before = list(runner.history.context)
        await runner.compact()
        assert (runner.history.context, compactions(events)) == (before, [])


async def test_a_summary_model_that_always_fails_wedges_nothing(bench, serve):
    serve(worker(20, words=600, summary=lambda: fail(400)), window=WINDOW)
    async with bench.runner() as runner:
        assert (await runner.run_turn("Talk")).status == "finished"
        assert len(runner.history.entries) == 1 + 20 * 2 + 1


async def test_an_overflow_error_compacts_and_retries_despite_a_failing_listener(bench, serve):
    steps, faults = worker(6, words=300), [overflow()]
    serve(lambda body: faults.pop() if len(body["messages"]) > 10 and faults else steps(body))
    events = []
    async with bench.app(events) as app, app.open_session(app.choose_session()) as runner:
        app.bus.subscribe(lambda event: isinstance(event, Compacted) and 1 / 0)
        assert (await runner.run_turn("Talk")).status == "finished"
    assert [(event.first_turn, event.last_turn) for event in compactions(events)] == [(1, 1)]


async def test_a_task_that_cannot_fit_fails_clearly_and_the_next_one_works(bench, serve):
    serve(worker(0), window=4096)
    async with bench.runner() as runner:
        assert "Shorten the task" in (await runner.run_turn("long " * 10_000)).error
        assert (await runner.run_turn("short")).status == "finished"


async def test_the_model_can_ask_for_a_compaction_with_a_note_to_itself(bench, serve):
    talk = [calls(say(f"{n} " * 300, reasoning=f"thought {n}"), call("listDirectory")) for n in range(2)]
    ask = call("requestCompression", messageToSelf="Next: b.txt")
    script = iter([*talk, call("listToolTags", tag="context"), ask, call("taskDone", answer="Over")])
    server = serve(lambda body: next(script) if body.get("tools") else say("- summary"))
    async with bench.runner() as runner:
        await runner.run_turn("Talk")
        entries = runner.history.entries
    assert (
        "Next: b.txt"
        in [request for request in server.requests if request.get("tools")][-1]["messages"][-1]["content"]
    )
    assert [said.text[:4] for said in dialogue_view(entries)] == ["Talk", "0 0 ", "1 1 ", "Over"]
    assert [said.text for said in reasoning_view(entries)] == ["thought 0", "thought 1"]


async def test_counts_are_corrected_by_what_the_server_reports(bench, serve):
    serve([say("Hi")])
    async with bench.runner() as runner:
        result = await runner.run_turn("Hello " * 500)
        report = await runner.agent.window.report()
    assert abs(report.total - result.usage.total_tokens) < 15
    assert [name for name, tokens in report.sections.items() if not tokens] == ["memory"]


async def test_many_long_results_of_one_reply_all_reach_the_model(bench, serve):
    reads = [call("executeCommand", command=f"echo part{n}; seq 5000") for n in range(6)]
    server = serve([calls(*reads), say("Seen")], window=16_000)
    async with bench.runner() as runner:
        assert (await runner.run_turn("Read")).answer == "Seen"
    assert all(f"part{n}" in each["content"] for n, each in enumerate(server.requests[-1]["messages"][-6:]))


async def test_a_task_that_fills_most_of_the_window_leaves_its_steps_the_rest(bench, serve):
    server = serve(worker(20, words=100), window=WINDOW)
    async with bench.runner() as runner:
        assert (await runner.run_turn("long " * 5000)).status == "finished"
    assert server.overflows == 0
    assert sum(not request.get("tools") for request in server.requests) <= 5


async def test_a_users_command_does_not_take_the_place_of_the_task(bench, serve):
    server = serve(worker(6, words=300))
    async with bench.runner() as runner:
        await runner.run_turn("The very task")
        await runner.run_command("echo $((6 * 7))th; seq 3000")
        await runner.run_command("true")
        await runner.compact()
        assert "The very task" in [entry.message.content for entry in runner.history.context]
    assert "42th" in server.requests[-1]["messages"][-1]["content"]


async def test_no_request_follows_a_compaction_that_spent_the_tokens(bench, serve):
    server = serve(worker(6, words=800))
    async with bench.runner() as runner:
        await runner.run_turn("Talk")
    server = serve(worker(0), window=9000)
    async with bench.configure(agent={"maxTokens": 100}).runner() as runner:
        assert (await runner.run_turn("More")).status == "budget"
    assert not any(request.get("tools") for request in server.requests)
