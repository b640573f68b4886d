"""What a start loads. Imports are most of a short command's time, so each library here would be felt."""

import pkgutil
import re
import subprocess
import sys

from llmfun.cli import commands
from llmfun.cli.main import COMMANDS
from tests.support.model_server import ModelServer, say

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


def test_help_imports_no_heavy_library():
    code = (
        "import sys, llmfun.cli.main as m; sys.argv[1:] = ['-h']\ntry: m.main()\n"
        "finally: print(*sys.modules, file=sys.stderr)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stderr.split()
    assert "llmfun.cli.commands.doctor" in loaded
    assert not {"docker", "httpx", "textual", "prompt_toolkit", "llama_cpp", "apsw", "numpy", "mcp"} & set(
        loaded
    )


def test_each_command_has_the_module_of_its_name_and_a_run_imports_no_other():
    assert {module.name for module in pkgutil.iter_modules(commands.__path__)} == set(COMMANDS)
    code = (
        "import sys, llmfun.cli.main as m; sys.argv[1:] = ['diff', '-h']\ntry: m.main()\n"
        "finally: print(*(name for name in sys.modules if '.cli.commands.' in name), file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr == "llmfun.cli.commands.diff\n"


def test_the_knowledge_tools_and_the_rag_command_import_no_heavy_library():
    code = (
        "import sys, llmfun.tools.rag, llmfun.tools.history, llmfun.tools.memory, llmfun.cli.commands.rag;"
        "print({'apsw', 'numpy', 'httpx', 'llama_cpp', 'dulwich'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
