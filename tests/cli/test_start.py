"""What shortens the program's start leaves plugins and the garbage collector working as usual."""

import subprocess
import sys

from tests.support.plugins import install_plugin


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
