"""What a start loads. Imports are most of a short command's time, so each library here would be felt."""

import re
import subprocess
import sys

from tests.support.model_server import ModelServer, say
from tests.support.plugins import install_plugin

NEVER_AT_START = {
    *("structlog", "rich", "click", "pygments", "textual", "prompt_toolkit", "markdown_it"),
    *("dulwich", "pygit2", "apsw", "numpy", "jsonschema", "mcp", "llama_cpp"),
}


def imported_by(bench, *arguments):
    """Returns the run's standard output, and the modules that it imported."""
    done = bench.run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    return done.stdout, set(re.findall(r"^import time:.*\| +(\S+)$", done.stderr, re.MULTILINE))


def packages_of(modules):
    return {name.split(".")[1] for name in modules if name.startswith("llmfun.")}


def test_diff_loads_only_the_settings_and_the_changes(bench):
    bench.without_container().write({"a.py": "one = 1\n"}).run("-p", "!echo 'two = 2' >> a.py")
    patch, modules = imported_by(bench, "diff")
    assert "+two = 2" in patch
    assert not modules & {*NEVER_AT_START, "asyncio", "docker", "httpx", "ssl"}
    assert packages_of(modules) == {
        *("cli", "invocation", "sessions", "changes", "project", "config"),
        *("safefs", "text", "logs", "errors", "cancellation"),
    }


def test_a_task_loads_no_library_or_part_that_it_does_not_use(bench):
    with ModelServer([say("Hi"), say("Again")]) as server:
        bench.without_container().use(server).write({"a.py": "one = 1\n"}).run("-p", "Fill the caches")
        answer, modules = imported_by(bench, "-p", "Go", "--new")
    assert answer == "Again\n"
    assert "httpx" in modules
    assert not modules & {*NEVER_AT_START, "docker"}
    assert not packages_of(modules) & {"check", "ci", "pipeline", "interactive", "tui", "batch", "evals"}


def run_with_plugin(bench, site, source):
    install_plugin(site, "llmfun.tools", {"own": source})
    return bench.without_container().run("-p", "!true", env={"PYTHONPATH": str(site)})


def test_a_plugins_open_file_is_flushed_at_exit_and_its_environment_is_the_users(bench, tmp_path):
    source = f"""
import os
file = open({str(tmp_path / "notes")!r}, "w")
def note(): file.write(str(os.getenv("PYDANTIC_DISABLE_PLUGINS")))
note()
"""
    run_with_plugin(bench, tmp_path / "site", source)
    assert (tmp_path / "notes").read_text() == "None"


def test_a_plugin_that_uses_structlog_itself_logs_as_we_do(bench, tmp_path):
    source = "import structlog\nlog = structlog.get_logger()\nlog.debug('Hidden')\nlog.warning('Loaded')\n"
    done = run_with_plugin(bench, tmp_path / "site", source)
    assert "warning: Loaded\n" in done.stderr
    assert "Loaded" not in done.stdout
    assert "Hidden" not in done.stdout + done.stderr


def test_garbage_is_collected_as_usual_once_the_start_is_over():
    program = """
import gc
from llmfun.cli.tuning import tune_process

def collections():
    return sum(each["collections"] for each in gc.get_stats())

usual, _, before = gc.get_threshold(), tune_process(), collections()
kept = [[] for _ in range(50_000)]
print(collections() - before)
kept += [[] for _ in range(500_000)]
print(gc.get_threshold() == usual, gc.callbacks)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout == "0\nTrue []\n"
