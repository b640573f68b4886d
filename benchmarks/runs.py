"""Runs the real program on a project, from an empty data folder, and measures its memory.

Memory is the largest sum over llmfun and its child processes, in a first run of `llmfun -p '!git status'` and
in a second with `--new`. It is their proportional set size, sampled every 10 ms.
"""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.bench import Bench


@contextmanager
def without_data(root: Path) -> Iterator[Bench]:
    bench = Bench(root.parent).configure(sandboxConfig={"defaultEnvironment": "base"})
    try:
        yield bench
    finally:
        bench.clean_up()
        shutil.rmtree(bench.data_dir, ignore_errors=True)


def peak_megabytes(root: Path) -> float:
    with without_data(root) as bench:
        return max(_peak_of_run(bench), _peak_of_run(bench, "--new"))


def _peak_of_run(bench: Bench, *flags: str) -> float:
    peak = 0
    with bench.start("-p", "!git status", *flags, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
                sizes = (each.memory_full_info() for each in family)
                peak = max(peak, sum(getattr(size, "pss", size.rss) for size in sizes))
            time.sleep(0.01)
    assert process.returncode == 0
    return peak / 1e6
