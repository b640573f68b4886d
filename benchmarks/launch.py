"""How soon llmfun starts, on a project of one file: `python -m benchmarks.launch [SOURCE_TREE]`.

It times `diff`, a `!command` in a new chat session, and a task until an instant model's server sees the first
request. With the path of another source tree, each is compared with that tree's, and the runs alternate.
"""

import compileall
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import duration, is_quick, medians, report, report_ratio
from tests.support.bench import Bench
from tests.support.model_server import ModelServer, Scripted, say

OURS = Path(__file__).parents[1]
IMPORTS = "import asyncio, typer, docker, httpx, yaml, structlog; from pydantic import BaseModel"


class Cost(NamedTuple):
    wall: float
    cpu: float  # The whole process's, which a busy machine changes less.


class Program:
    """The llmfun of one source tree, with a project and a data folder of its own."""

    def __init__(self, tree: Path, bench: Bench) -> None:
        self._bench, self._pid = bench, 0
        self._arrivals: list[Cost] = []
        self._variables = {"PYTHONPATH": os.pathsep.join(map(str, (tree, tree / "sandbox")))}

    def run(self, *arguments: str) -> Cost:
        return cost_of(lambda: self._bench.run(*arguments, env=self._variables))

    def until_request(self) -> Cost:
        start = time.perf_counter()
        with self._bench.start("-p", "Go", "--new", env=self._variables) as process:
            self._pid = process.pid
            _, errors = process.communicate()
        assert not process.returncode, errors
        arrival = self._arrivals.pop()
        return arrival._replace(wall=arrival.wall - start)

    def reply(self, _request: object) -> Scripted:
        self._arrivals.append(Cost(time.perf_counter(), _cpu_so_far(self._pid)))
        return say("Hi")


def _cpu_so_far(pid: int) -> float:
    """Returns a running process's CPU time. Only Linux tells it so, and elsewhere it is NaN."""
    if sys.platform != "linux":
        return math.nan
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def cost_of(run_process: Callable[[], object]) -> Cost:
    start, cpu = time.perf_counter(), _cpu_of_children()
    run_process()
    return Cost(time.perf_counter() - start, _cpu_of_children() - cpu)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def program_of(tree: Path) -> Iterator[Program]:
    """Yields a program that is compiled, as an installed one is, and whose chat session holds one edit."""
    for package in ("llmfun", "sandbox"):
        compileall.compile_dir(tree / package, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder)).write({"main.py": "one = 1\n"})
        program = Program(tree, bench)
        with ModelServer(program.reply) as server, ExitStack() as stack:
            stack.callback(bench.use(server).clean_up)
            program.until_request()
            program.run("-p", "!echo 'two = 2' >> main.py")
            yield program


def import_libraries() -> Cost:
    return cost_of(lambda: subprocess.run([sys.executable, "-c", IMPORTS], check=True))


def median_costs(works: Iterable[Callable[[], Cost]]) -> list[Cost]:
    """Runs the works in turn, again and again. Returns the median cost of each."""
    works = list(works)
    rounds = [[work() for work in works] for _ in range(3 if is_quick() else 11)]
    return [Cost(*medians(costs)) for costs in zip(*rounds, strict=True)]


def compare(name: str, costs: list[Cost], at_most: float) -> None:
    ours, *others = costs
    if not others:
        report(name, f"{duration(ours.wall)}, and {duration(ours.cpu)} of CPU time")
    for other in others:
        report_ratio(f"{name}, against the other tree's", ours.wall, other.wall, at_most)
        report_ratio("The same in CPU time", ours.cpu, other.cpu, at_most)


def main() -> None:
    trees = [OURS, *(Path(word).resolve() for word in sys.argv[1:] if not word.startswith("-"))]
    if len(trees) > 2 or not (trees[-1] / "llmfun").is_dir():
        sys.exit("Give at most one path: that of a checkout of llmfun.")
    with ExitStack() as stack:
        programs = [stack.enter_context(program_of(tree)) for tree in trees]
        compare("`diff`", median_costs(partial(each.run, "diff") for each in programs), 0.5)
        *launches, imports = median_costs([*(each.until_request for each in programs), import_libraries])
        compare("Launch to first request", launches, 0.67)
        report_ratio("Launch to first request against the imports", launches[0].wall, imports.wall, 2)
        commands = median_costs(partial(each.run, "-p", "!true", "--new") for each in programs)
        compare("A `!command` in a new chat session", commands, 1)


if __name__ == "__main__":
    main()
