"""Batches in real containers, on the example project, against a scripted model behind a real HTTP server.

- Speed-up: the whole `llmfun batch` process, on 16 tasks of ten replies that take a second each. Nine of
  the replies run a command that edits a file. `-j 16` against `-j 1`.
- Leftovers: 200 tasks of one command at `-j 16`, in this process. Containers and volumes are counted by
  the batch's label, and open files before and after, with the garbage collector off.
- Memory: with every task held after its first command, the process's resident size at 16 tasks less that
  at one, over 15; and the median use of the containers, as the engine reports it.
"""

import gc
import re
import statistics
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.agent import example_project
from benchmarks.measure import is_quick, report, report_speedup
from llmfun.sandbox.docker.engine import Engine
from tests.batch.support import Obedient, open_files, run_here, write_tasks
from tests.support.model_server import ModelServer, slow
from tests.support.sandboxes import owned_by
from tests.support.waiting import wait_until

JOBS = 16
MEGABYTE = 1 << 20


def tasks(count: int, prompt: str) -> dict[str, str]:
    return {f"task-{number}": prompt for number in range(count)}


def batch_seconds(count: int, steps: int, jobs: int) -> float:
    model = Obedient()
    prompt = "\n".join(f"echo {step} > step.txt" for step in range(steps - 1))
    with example_project() as bench, ModelServer(lambda body: slow(1, model(body))) as server:
        command = write_tasks(bench.use(server), tasks(count, prompt))
        start = time.perf_counter()
        bench.run(*command, "-j", jobs)
        seconds = time.perf_counter() - start
        assert len(server.requests) == count * steps
    return seconds


def leftovers(count: int) -> None:
    with example_project() as bench, ModelServer(Obedient()) as server:
        gc.collect()
        gc.disable()
        before, start = open_files(), time.perf_counter()
        results = run_here(bench.use(server), tasks(count, "touch made.txt"), JOBS)
        seconds, files = time.perf_counter() - start, open_files() - before
        gc.enable()
        containers, volumes = map(len, owned_by(bench.data_dir))
    assert [result.changed_files for result in results] == [("made.txt",)] * count, results
    figures = f"{containers} containers, {volumes} volumes, {files} open files; {seconds:.0f} s in all"
    report(f"Left behind by {count} batch tasks", figures, "none", max(containers, volumes, files) <= 0)


def memory_while_held(count: int) -> tuple[float, float]:
    """The bytes of the process, and of the median container."""
    model = Obedient()
    with example_project() as bench, ModelServer(model) as server, closing(Engine()) as engine:
        command = write_tasks(bench.use(server), tasks(count, "touch made.txt\n!hold"))
        with bench.start(*command, "-j", count) as process:
            try:
                wait_until(lambda: len(model.held) == count, process)
                containers = owned_by(bench.data_dir, engine)[0]
                sizes = [container_bytes(engine, container["Id"]) for container in containers]
                return resident_bytes(process.pid), statistics.median(sizes)
            finally:
                model.release.set()
                process.communicate()


def resident_bytes(process_id: int) -> int:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())[0]) << 10


def container_bytes(engine: Engine, container_id: str) -> int:
    stats: Any = engine.client.api.stats(container_id, stream=False, one_shot=True)
    return int(stats["memory_stats"]["usage"])


def main() -> None:
    count, steps, many = (4, 2, 8) if is_quick() else (JOBS, 10, 200)
    alone, _ = memory_while_held(1)  # First, as it also builds the image if need be.
    together, container = memory_while_held(count)
    each = (together - alone) / (count - 1)
    report(
        "Memory for each concurrent batch task",
        f"{each / MEGABYTE:.1f} MB in llmfun (which takes {alone / MEGABYTE:.0f} MB for one task), "
        f"and {container / MEGABYTE:.0f} MB in its container",
    )
    ours, baseline = batch_seconds(count, steps, count), batch_seconds(count, steps, 1)
    report_speedup(f"{count} tasks of {steps} steps, `-j {count}` against `-j 1`", ours, baseline, 6)
    leftovers(many)


if __name__ == "__main__":
    main()
