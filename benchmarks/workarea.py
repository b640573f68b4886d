"""Copying a project in, checkpoints and grep, each beside the plain tool for the job.

The project is generated from a seed: distinct text files of skewed sizes, about 9 KB on average, in nested
folders.

- Copy-in runs from an empty data folder to the end of a first command, so it includes storing base and
  starting the container. The baseline is `tar | docker cp` into a new volume of an existing container.
- A checkpoint follows a one-file edit. The baseline is `git status` after the same edit, with a fresh index.
- Git history is what one commit adds to copying in. Past `maxHistoryMb` it becomes a baseline commit.
- Memory is that of the real program on that checkout, as `runs.py` describes.
"""

import asyncio
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.measure import (
    duration,
    is_quick,
    median_seconds,
    median_seconds_async,
    medians,
    report,
    report_ratio,
)
from benchmarks.repository import generate
from benchmarks.runs import peak_megabytes
from llmfun.changes.changeset import ChangeSet
from llmfun.chat import SessionId
from llmfun.config.schema import Config
from llmfun.egress.gateway import EgressGateway
from llmfun.environments.catalog import Catalog
from llmfun.errors import UsageError
from llmfun.project.listing import list_files
from llmfun.project.root import Project
from llmfun.sandbox.base import Command
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.launcher import Launcher
from llmfun.tools.files import grep_files
from llmfun.tools.registry import ToolContext
from llmfun.workarea.base import Workarea
from llmfun.workarea.copied import CopiedWorkarea
from llmfun_worker.protocol import Occasion
from tests.support.sandboxes import base_image

_NEEDLE = r"needle_\d+_here"
_EDITED = "part0/group0/file0.txt"
_GIT = "git -c user.name=Bench -c user.email=bench@example.org -c gc.auto=0"


def shell(line: str, folder: Path) -> str:
    return subprocess.run(line, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout


@asynccontextmanager
async def agent_on(root: Path) -> AsyncIterator[Workarea]:
    with tempfile.TemporaryDirectory() as folder:
        config = Config.model_validate(
            {"data_dir": folder, "sandbox_config": {"default_environment": "base"}}
        )
        project = Project(root, config.data_dir)
        launcher = Launcher(config, lambda event: None, EgressGateway(config, lambda event: None))
        changes = ChangeSet(project, project.store_dir / "scratch" / "bench", config)
        workarea = CopiedWorkarea(
            changes, launcher, Catalog.load(config, root), "bench", lambda event: None, True
        )
        try:
            yield workarea
        finally:
            await workarea.close()
            await launcher.close()


async def first_command(workarea: Workarea) -> float:
    subprocess.run("sync", check=True)
    start = time.perf_counter()
    await (await workarea.sandbox()).run(Command("true"))
    return time.perf_counter() - start


async def copy_in(root: Path) -> float:
    async with agent_on(root) as workarea:
        return await first_command(workarea)


@contextmanager
def empty_container(image: str, root: Path) -> Iterator[str]:
    container = shell(f"docker create --volume /copy {image} true", root).strip()
    try:
        yield container
    finally:
        shell(f"docker rm --volumes {container}", root)


def tar_into_docker(root: Path, image: str) -> float:
    with empty_container(image, root) as container:
        subprocess.run("sync", check=True)
        return median_seconds(lambda: shell(f"tar -c . | docker cp - {container}:/copy", root), 1)


async def checkpoint_after_edit(workarea: Workarea, occasion: Occasion) -> float:
    await (await workarea.sandbox()).run(Command(f"echo edit >> {_EDITED}"))
    return await median_seconds_async(lambda: workarea.checkpoint(occasion), 1)


def status_after_edit(root: Path) -> float:
    shell(f"echo edit >> {_EDITED}", root)
    return median_seconds(
        lambda: subprocess.run(["git", "status"], cwd=root, check=True, capture_output=True), 1
    )


async def compare_grep(workarea: Workarea, root: Path, size: str) -> None:
    context = ToolContext(
        workarea.changes.config, workarea, lambda event: None, SessionId(""), "main", 30_000
    )
    search = partial(grep_files.function, grep_files.parameters.model_validate({"pattern": _NEEDLE}), context)
    line = f"exec rg -n {shlex.quote(_NEEDLE)} ."
    on_host = partial(shell, line, root)
    in_workarea = partial((await workarea.sandbox()).run, Command(line))
    assert str(await search()).count("needle_") == on_host().count("needle_") == 10
    assert (await in_workarea()).stdout.count("needle_") == 10
    rounds = [
        (
            await median_seconds_async(search, 1),
            median_seconds(on_host, 1),
            await median_seconds_async(in_workarea, 1),
        )
        for _ in range(9)
    ]
    ours, host, inside = medians(rounds)
    report_ratio(f"grepFiles, against the host's ripgrep: {size}", ours, host, 1.5)
    report(f"Ripgrep alone, in the workarea: {size}", duration(inside))


def refusal(root: Path) -> float:
    start = time.perf_counter()
    try:
        list_files(root, Config.model_validate({"workarea_config": {"max_project_mb": 1}}))
    except UsageError:
        return time.perf_counter() - start
    raise AssertionError("The project was not refused.")


async def warm_up(empty: Path) -> str:
    """Builds the image and the toolbox if need be, and times a small project. Returns the image."""
    generate(empty, 20)
    async with agent_on(empty) as workarea:
        await workarea.sandbox()
        idle = await median_seconds_async(workarea.checkpoint, 300)
        report("Checkpoint with no change: 20 files", duration(idle))
        return str(base_image(Engine(), workarea.changes.config))


async def measure(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        image, root = await warm_up(Path(folder, "small")), Path(folder, "project")
        size = f"{count:,} files, {generate(root, count) / 1e6:,.0f} MB"
        pairs = [(await copy_in(root), tar_into_docker(root, image)) for _ in range(3)]
        ours, baseline = medians(pairs)
        report_ratio(f"First command, against `tar \\| docker cp`: {size}", ours, baseline, 1.5)
        report(f"Refusing a project past the limit: {size}", duration(refusal(root)))
        shell(f"git init -q && git add -A && {_GIT} commit -qm First && git repack -adq --window=0", root)
        async with agent_on(root) as workarea:
            report(f"Git history adds: {size}", duration(max(0, await first_command(workarea) - ours)))
            await compare_steps(workarea, root, size)
            await compare_grep(workarea, root, size)
        peak = peak_megabytes(root)
    report(f"Peak host memory: {size}", f"{peak:.0f} MB", "under 300 MB", peak < 300)


async def compare_steps(workarea: Workarea, root: Path, size: str) -> None:
    occasions: dict[str, Occasion] = {"A step's checkpoint": "quick", "A full scan": "step"}
    for name, occasion in occasions.items():
        pairs = [
            (await checkpoint_after_edit(workarea, occasion), status_after_edit(root)) for _ in range(11)
        ]
        assert workarea.changes.changed_paths() == (_EDITED,)
        ours, baseline = medians(pairs)
        report_ratio(f"{name}, against `git status`: {size}", ours, baseline, 3)


def main() -> None:
    """With a number for an argument, it measures a project of that many files."""
    counts = [int(word) for word in sys.argv[1:] if word.isdigit()]
    for count in counts or ([1000] if is_quick() else [11_000, 110_000]):
        asyncio.run(measure(count))


if __name__ == "__main__":
    main()
