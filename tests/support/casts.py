import threading
from collections import defaultdict
from contextlib import ExitStack

import pytest

from llmfun.pipeline.run import run_pipeline
from llmfun.subagents.pool import AgentPool
from tests.support.model_server import ModelServer, fail


class Cast:
    """A model with a script for each agent, since agents ask in no fixed order.

    An agent is known by `<name>` in its first message or by its built-in role, and is `main` otherwise.
    A step is a reply, or a function that gives one.
    """

    def __init__(self):
        self.scripts, self.requests = {}, defaultdict(list)
        self.held, self.released = defaultdict(threading.Event), threading.Event()

    def play(self, **scripts):
        self.scripts |= {name.replace("_", " "): list(steps) for name, steps in scripts.items()}

    def hold(self, name):
        """A step that gets no answer while the test lasts, and sets `held[name]`."""
        arrived = self.held[name]
        return lambda: (arrived.set(), self.released.wait(120), fail(400))[-1]

    def told(self, name, index=-1):
        """The last message of one of the agent's requests."""
        return self.requests[name][index]["messages"][-1]["content"]

    def tools(self, name, index=0):
        return {tool["function"]["name"]: tool["function"] for tool in self.requests[name][index]["tools"]}

    def __call__(self, body):
        start = "\n".join(message["content"] for message in body["messages"][:2])
        known = (name for name in self.scripts if f"<{name}>" in start or f"You are the {name}." in start)
        name = next(known, "main")
        self.requests[name].append(body)
        step = (
            self.scripts[name].pop(0) if self.scripts.get(name) else fail(400, {"error": f"{name} is done"})
        )
        return step() if callable(step) else step


def pool_of(runner):
    return runner.agent.tool_context.service(AgentPool)


@pytest.fixture
def docker_bench(bench):
    return bench.write({"a.txt": "one\n"})


@pytest.fixture
def project(docker_bench):
    return docker_bench.without_container()


@pytest.fixture
def cast(bench):
    made = Cast()
    with ExitStack() as stack:
        server = stack.enter_context(ModelServer(made))
        stack.callback(made.released.set)
        bench.use(server)
        yield made
    assert server.rejections == []


@pytest.fixture
def define(home):
    """Writes one of the user's pipelines, or roles."""

    def write(text, name="flow", shelf="pipelines"):
        path = home / "config" / "llmfun" / shelf / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def run(project):
    """Runs a pipeline in the active chat session."""

    async def start(name="flow", task="the task", events=None, **options):
        async with project.runner(events) as runner:
            return await run_pipeline(runner, pool_of(runner), name, task, **options)

    return start
