"""readFile against `docker exec cat`, grepFiles against the host's ripgrep, and recording one call.

Tools go through the dispatcher to a container on a generated tree of 11,000 files and 100 MB. Medians.
"""

import asyncio
import json
import random
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path

from benchmarks import measure
from llmfun.changes.changeset import ChangeSet
from llmfun.chat import SessionId, ToolCall
from llmfun.config.schema import Config
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.catalog import Catalog
from llmfun.events import MAIN_AGENT, EventBus
from llmfun.metrics.monitor import FILE_NAME, Monitor
from llmfun.project.root import Project
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.launcher import Launcher
from llmfun.tools.dispatch import Dispatcher
from llmfun.tools.files import grep_files, read_file, write_file
from llmfun.tools.registry import Tool, ToolContext
from llmfun.workarea.copied import CopiedWorkarea
from tests.support.sandboxes import base_image

Caller = Callable[..., Awaitable[str]]
PATTERN = r"needle_\w+"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "project")
        _generate(root, 500 if measure.is_quick() else 11_000)
        asyncio.run(_measure(root, Config(data_dir=Path(folder, "data"))))


def _generate(root: Path, count: int) -> None:
    chance = random.Random(0)
    for number in range(count):
        path = root / f"package{number // 50}" / f"module{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        needle = f"\nneedle_{number}\n" if number % 250 == 0 else "\n"
        path.write_text(chance.randbytes(4480).hex("\n", 32) + needle)


async def _measure(root: Path, config: Config) -> None:
    emit = EventBus().emit
    launcher = Launcher(config, emit, EgressGateway(config, emit))
    changes = ChangeSet(Project(root, config.data_dir), config.data_dir / "state", config)
    workarea = CopiedWorkarea(changes, launcher, Catalog.load(config, root), MAIN_AGENT, emit, throwaway=True)
    context = ToolContext(config, workarea, emit, SessionId(""), MAIN_AGENT, result_bytes=30_000)
    try:
        with closing(Monitor(config.data_dir / FILE_NAME)) as monitor:
            call = _caller(Dispatcher(monitor, launcher.mask), context)
            await _reading(call, base_image(Engine(), config))
            await _searching(call, root)
            _recording(monitor)
    finally:
        await workarea.close()
        await launcher.close()


def _caller(dispatcher: Dispatcher, context: ToolContext) -> Caller:
    async def call(tool: Tool, **arguments: str) -> str:
        done = await dispatcher.dispatch(
            ToolCall("1", tool.name, json.dumps(arguments)), lambda _: tool, context
        )
        if not done.result.ok:
            raise RuntimeError(done.result.text)
        return done.result.text

    return call


async def _reading(call: Caller, image: str) -> None:
    container = _output("docker", "run", "-d", "--rm", "--network=none", image, "sleep", "600").strip()
    try:
        cat = ("docker", "exec", container, "cat", "/etc/profile")
        await call(write_file, path="profile", content=_output(*cat))
        baseline = measure.median_seconds(lambda: _output(*cat), 5 if measure.is_quick() else 30)
    finally:
        _output("docker", "rm", "-f", container)
    ours = await measure.median_seconds_async(lambda: call(read_file, path="profile"), 500)
    measure.report_speedup("readFile, against `docker exec cat`", ours, baseline, 50)


async def _searching(call: Caller, root: Path) -> None:
    name = "grepFiles, against the host's ripgrep"
    if not shutil.which("rg"):
        measure.report(name, "not measured: install ripgrep")
        return
    ripgrep = ("rg", "--no-config", "-n", PATTERN, str(root))
    if len((await call(grep_files, pattern=PATTERN)).splitlines()) != len(_output(*ripgrep).splitlines()):
        raise RuntimeError("grepFiles and ripgrep found different matches.")
    ours, baseline = [], []
    for _ in range(15):  # In turns, so that a change in the machine's load falls on both.
        baseline.append(measure.median_seconds(lambda: _output(*ripgrep), 1))
        ours.append(await measure.median_seconds_async(lambda: call(grep_files, pattern=PATTERN), 1))
    measure.report_ratio(name, statistics.median(ours), statistics.median(baseline), 1.5)


def _recording(monitor: Monitor) -> None:
    call = MAIN_AGENT, "readFile", '{"path": "a"}', True, "x" * 5000, 0.001
    seconds = measure.median_seconds(lambda: monitor.record_call(*call), 2000)
    measure.report("Recording one tool call", measure.duration(seconds))


def _output(*argv: str) -> str:
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


if __name__ == "__main__":
    main()
