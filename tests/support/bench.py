"""A project on disk with its own data folder, and the two ways to drive llmfun on it."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.files import write_files
from tests.support.forking import Forked, can_fork
from tests.support.model_server import MODEL
from tests.support.sandboxes import remove_leftovers

# The worker as a subprocess: the same code as in a container, without the half second that one takes.
HOST_ENVIRONMENT = {
    "version": 1,
    "environments": [{"tag": "here", "timeout": 60, "config": {"type": "host"}}],
}


@dataclass
class Bench:
    """`settings` is the user's configuration. Titles are off, so scripts hold only the turn's replies."""

    folder: Path
    settings: dict = field(default_factory=dict)
    forks: bool = True  # Whether `run` uses the fork server. A test of what llmfun imports must not.

    def __post_init__(self):
        self.root, self.data_dir = self.folder / "project", self.folder / "data"
        self.root.mkdir(parents=True, exist_ok=True)
        self.configure(
            dataDir=str(self.data_dir),
            agent={"titles": False},
            memoryAgents=False,
            modelDefaults={"server": {"backoffMs": 0}},
        )

    def write(self, files):
        write_files(self.root, files)
        return self

    def configure(self, **settings):
        for key, value in settings.items():
            self.settings[key] = {**self.settings.get(key, {}), **value} if isinstance(value, dict) else value
        self.config_file.write_text(json.dumps(self.settings))
        return self

    def with_own_setup(self, *commands):
        return self.with_own_environment(setup={"commands": commands}, config={"image": "llmfun/base"})

    def with_own_environment(self, **keys):
        path = self.folder / "environments.yaml"
        own = {"tag": "own", **keys}
        path.write_text(json.dumps({"version": 1, "environments": [own]}))
        chosen = {"userExecutionEnvironmentsFile": str(path), "defaultEnvironment": "own"}
        return self.configure(sandboxConfig=chosen)

    def without_container(self):
        path = self.folder / "environments.yaml"
        path.write_text(json.dumps(HOST_ENVIRONMENT))
        chosen = {"defaultEnvironment": "here", "allowHostEnvironment": True}
        return self.configure(sandboxConfig={"userExecutionEnvironmentsFile": str(path), **chosen})

    def use(self, server):
        return self.configure(baseUrl=server.url, model=MODEL)

    @property
    def config_file(self):
        return self.folder / "config.yaml"

    def start(self, *arguments, env=None, fork=False, **options):
        """Starts the real program, in the project."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        variables = {**os.environ, "LLMFUN_SYSTEM_CONFIG": str(self.config_file), **(env or {})}
        return (Forked if fork and can_fork(variables) else subprocess.Popen)(
            [str(Path(sys.executable).with_name("llmfun")), *map(str, arguments)],
            env=variables,
            **{"cwd": self.root, "text": True, **pipes, **options},
        )

    def run(self, *arguments, expect=0, input=None, **options):
        fork = self.forks and options.keys() <= {"env", "cwd"}
        with self.start(*arguments, stdin=subprocess.PIPE, fork=fork, **options) as process:
            stdout, stderr = process.communicate(input)
        assert process.returncode == expect, f"exit {process.returncode}\n{stdout}\n{stderr}"
        assert "Traceback (most recent call last)" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def refusal(self, *arguments):
        """Returns what is said to a wrong command line. Nothing runs, so it needs no process of its own."""
        from tests.support.in_process import run_here

        done = run_here(arguments, self.root, self.config_file)
        assert done.returncode == 2, done
        return done.stderr

    def events(self, *arguments, **options):
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).stdout.splitlines()]

    def invocation(self):
        from llmfun.invocation import Invocation

        return Invocation.load(self.root, config_file=self.config_file)

    @asynccontextmanager
    async def app(self, events=None):
        from llmfun.app import App

        async with App(self.invocation()) as app:
            if events is not None:
                app.bus.subscribe(events.append)
            yield app

    @asynccontextmanager
    async def runner(self, events=None):
        """The active chat session, opened in this process."""
        async with self.app(events) as app, app.open_session(app.choose_session()) as runner:
            yield runner

    async def turn(self, task="Do it"):
        """Runs one turn of the active chat session in this process, and returns its result."""
        async with self.runner() as runner:
            return await runner.run_turn(task)

    def clean_up(self):
        remove_leftovers(self.data_dir)
