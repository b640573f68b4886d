"""Task lists, and a model that takes its script from each task's prompt, so that tasks may interleave."""

import asyncio
import json
import os
import threading
from dataclasses import dataclass, field

from llmfun.batch.local import LocalExecutor
from llmfun.batch.output import Output
from llmfun.batch.plan import Plan
from llmfun.batch.run import Batch
from llmfun.batch.task_list import TaskList
from tests.support.model_server import call, fail, say
from tests.support.projects import commit_all, git
from tests.support.waiting import wait_until


@dataclass
class Obedient:
    """Each line of a prompt is one reply: `!HTTP status`, `!hold` until released, or a shell command."""

    release: threading.Event = field(default_factory=threading.Event)
    begun: list = field(default_factory=list)
    held: list = field(default_factory=list)

    def __call__(self, body):
        prompt = next(message["content"] for message in body["messages"] if message["role"] == "user")
        step = sum(message["role"] == "assistant" for message in body["messages"])
        if step == 0:
            self.begun.append(prompt)
        line = (prompt.splitlines()[step:] or [""])[0]
        if line.startswith("!HTTP"):
            return fail(int(line.split()[1]))
        if line == "!hold":
            self.held.append(prompt)
            self.release.wait(240)
        return say("Done.") if line in ("", "!hold") else call("executeCommand", command=line)


def write_tasks(bench, prompts, **more):
    """`prompts` is by id, and so is `more`, which holds further keys of a line."""
    lines = [
        {"id": name, "project": "project", "prompt": prompt, **more.get(name, {})}
        for name, prompt in prompts.items()
    ]
    path = bench.folder / "tasks.jsonl"
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return ("batch", path, "--out", bench.folder / "out")


def commit(bench, files, tag):
    """Commits the project with these files written, and returns the commit's id."""
    made = commit_all(bench.write(files).root, tag)
    git(bench.root, "tag", tag)
    return made


def at_a_dollar_a_reply(bench):
    """Input is free, and the scripted server counts about ten tokens for a reply, which may have twenty."""
    return bench.configure(modelDefaults={"price": {"input": 0, "output": 100_000}, "maxTokens": 20})


def cost_of(bench, names):
    paths = (bench.folder / "out" / name / "result.json" for name in names)
    return sum(json.loads(path.read_text())["usage"]["cost"] or 0 for path in paths if path.exists())


def text_of(bench, name):
    return (bench.folder / "out" / name).read_text()


def result_of(bench, name):
    return json.loads(text_of(bench, f"{name}/result.json"))


def predictions(bench):
    return [json.loads(line) for line in text_of(bench, "predictions.jsonl").splitlines()]


def run_here(bench, prompts, jobs):
    """Runs a batch in this process, where what it leaves open can be counted. Returns the results."""
    _, path, _, out = write_tasks(bench, prompts)
    plan = Plan(TaskList(path), out, bench.config_file)
    output = Output(out, plan.listed.tasks)

    async def run():
        await batch.run(executor, asyncio.get_running_loop().create_future())

    with output.held():
        batch, executor = Batch(plan, output, lambda _: None), LocalExecutor(plan, lambda _: None, jobs)
        executor.open()
        asyncio.run(run())
    return list(batch.results.values())


def open_files():
    """Those of this process, once the model server in it has seen its clients hang up."""
    wait_until(
        lambda: not any(thread.name.endswith("(process_request_thread)") for thread in threading.enumerate())
    )
    return len(os.listdir("/dev/fd"))
