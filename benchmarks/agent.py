"""The agent as a whole, against an instant scripted model behind a real HTTP server.

- Step: the time between two model replies, when each reply runs `echo N > step.txt` in a container on the
  example project. Ours includes HTTP, the history and a checkpoint that finds the edit. mini-swe-agent
  runs the same commands on its Docker environment, in the same image, with its in-process scripted model.
- Long turn: the median step among the last and the first 100 of 1,000, in a window that holds them all.
  Each step prints 60 numbers and writes them to a file.
- Soak: the median step among the last and the first 300 of 2,000, in an 8k window with injected faults.
"""

import asyncio
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import is_quick, report, report_ratio, report_speedup
from benchmarks.steps import canned_call, mini_swe_agent_step, timed_steps
from llmfun.config.resources import RESOURCES
from llmfun.sandbox.docker.engine import Engine
from tests.support.bench import Bench
from tests.support.sandboxes import base_image
from tests.support.soak import Soak


@contextmanager
def example_project() -> Iterator[Bench]:
    example = next(path for path in sorted((RESOURCES / "examples").iterdir()) if path.is_dir())
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        shutil.copytree(example, bench.root, dirs_exist_ok=True)
        try:
            yield bench
        finally:
            bench.clean_up()


def compare_step(count: int) -> None:
    commands = [f"echo {number} > step.txt" for number in range(count)]
    with example_project() as bench:
        gaps, result = asyncio.run(timed_steps(bench, map(canned_call, commands)))
        image = str(base_image(Engine(), bench.invocation().config))
    assert result.changed_files == ("step.txt",), result
    theirs = mini_swe_agent_step(commands, image)
    report_speedup("A whole step against mini-swe-agent's", statistics.median(gaps), theirs, 8)


def long_turn(count: int) -> None:
    commands = (f"seq {number} {number + 60} | tee step.txt" for number in range(count))
    with example_project() as bench:
        bench.configure(agent={"maxSteps": count + 1}, modelDefaults={"contextSize": 1_000_000})
        gaps, _ = asyncio.run(timed_steps(bench, map(canned_call, commands)))
    first, last = (statistics.median(part) for part in (gaps[: count // 10], gaps[-count // 10 :]))
    report_ratio(f"Last steps of {count:,} against the first, in a large window", last, first, 1.1)


async def soak(steps: int) -> None:
    run, sample = Soak(steps, seed=1), steps * 3 // 20
    with example_project() as bench:
        server, _ = await run.run(bench)
    first, last = (
        statistics.median(part) for part in (run.step_seconds[:sample], run.step_seconds[-sample:])
    )
    report_ratio(f"Last steps of {steps:,} against the first", last, first, 1.5)
    counts = ", ".join(f"{count:,} {name}" for name, count in run.counts.items())
    report(
        "Histories rejected in that run",
        f"{len(server.rejections)}, with {counts}",
        "0",
        not server.rejections,
    )


def main() -> None:
    compare_step(20 if is_quick() else 100)
    long_turn(100 if is_quick() else 1000)
    asyncio.run(soak(100 if is_quick() else 2000))


if __name__ == "__main__":
    main()
