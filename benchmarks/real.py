"""The real program on a repository of real size: `python -m benchmarks.real [CHECKOUT]`.

- A run is `llmfun -p '!git status'`, from the process's start to its exit. A first run has an empty data
  folder, and a second one follows it with `--new`. The image exists already.
- Their baseline creates a container, fills its volume by `tar | docker cp`, and starts it. It is taken twice:
  with `.git`, which `git status` needs, and for the files alone. The runs alternate.
- A step is the time between two replies of an instant model, each of which has a tracked file edited. It
  includes HTTP, the history and the checkpoint. The baseline is one `docker exec true`.
- Memory is measured in two more runs, as `runs.py` describes.
"""

import asyncio
import os
import re
import shlex
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.measure import is_quick, median_seconds, medians, report, report_ratio, report_speedup
from benchmarks.repository import describe, project, regular_files
from benchmarks.runs import peak_megabytes, without_data
from benchmarks.steps import canned_call, mini_swe_agent_step, timed_steps
from llmfun.sandbox.docker.engine import Engine
from tests.support.bench import Bench
from tests.support.sandboxes import base_image


def docker(*arguments: str) -> str:
    return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def copy_and_start(root: Path, image: str, *, with_git: bool) -> float:
    subprocess.run("sync", check=True)
    start = time.perf_counter()
    container = docker("create", "--network=none", "--volume=/copy", image, "true")
    try:
        tar = "tar -c ." if with_git else "tar -c --exclude=./.git ."
        subprocess.run(f"{tar} | docker cp -q - {container}:/copy", shell=True, cwd=root, check=True)
        docker("start", "--attach", container)
        return time.perf_counter() - start
    finally:
        docker("rm", "--force", "--volumes", container)


def git_status(bench: Bench, *flags: str) -> float:
    subprocess.run("sync", check=True)
    start = time.perf_counter()
    done = bench.run("-p", "!git status", *flags)
    seconds = time.perf_counter() - start
    assert re.search("On branch|HEAD detached", done.stdout + done.stderr), done
    return seconds


def compare_runs(root: Path, image: str) -> None:
    rounds = []
    for _ in range(1 if is_quick() else 5):
        with without_data(root) as bench:
            first, second = git_status(bench), git_status(bench, "--new")
        baselines = [copy_and_start(root, image, with_git=with_git) for with_git in (True, False)]
        rounds.append((first, second, *baselines))
    first, second, whole, files = medians(rounds)
    for name, seconds, target in (("A first run", first, 1.5), ("A new chat session", second, 0.7)):
        report_ratio(f"{name}, against copying with `.git`", seconds, whole, target)
        report_ratio(f"{name}, against copying the files alone", seconds, files, target)
    peak = peak_megabytes(root)
    report("Peak host memory", f"{peak:.0f} MB", "under 150 MB at 13,000 files", peak < 150)


def docker_exec(image: str) -> float:
    container = docker("run", "--detach", "--network=none", image, "sleep", "600")
    try:
        return median_seconds(lambda: docker("exec", container, "true"), 30)
    finally:
        docker("rm", "--force", container)


def compare_steps(root: Path, image: str) -> None:
    files = regular_files(root)
    edited = files[len(files) // 2]
    commands = [f"echo {number} > {shlex.quote(edited)}" for number in range(20 if is_quick() else 100)]
    with without_data(root) as bench:
        gaps, result = asyncio.run(timed_steps(bench, map(canned_call, commands)))
    assert result.changed_files == (edited,), result
    ours = statistics.median(gaps)
    report_speedup("A step that edits a file, against `docker exec`", ours, docker_exec(image), 5)
    theirs = mini_swe_agent_step([f"echo {number} > step.txt" for number in range(len(commands))], image)
    report_speedup("The same, against mini-swe-agent's step", ours, theirs, 5)


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed llmfun is compiled, as the libraries are.
    with project() as root:
        report("The repository", describe(root))
        with without_data(root) as bench:
            image = str(base_image(Engine(), bench.invocation().config))
            git_status(bench)  # Builds the toolbox if need be, and warms the page cache.
        compare_runs(root, image)
        compare_steps(root, image)


if __name__ == "__main__":
    main()
