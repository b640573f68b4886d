"""Completion, installed and used in real shells, inside a project that would leave a mark if it ran."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tui.terminal import on_terminal

CTRL_U = "\x15"
LINES = {
    "llmfun tool_m": "llmfun tool_metrics",
    "llmfun -w . config tr": "llmfun -w . config trust",
    "llmfun --max-st": "llmfun --max-steps",
    "llmfun -p 'a b' --prompt-file notes": "llmfun -p 'a b' --prompt-file notes.txt",
}


class Shell:
    """Starts a shell where `on_terminal` would start llmfun."""

    def __init__(self, bench, home):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.options = {"cwd": bench.root, "env": {"HOME": str(home), "PATH": path}}

    def start(self, *arguments, env, start_new_session, **options):
        """`setsid` makes the session, since a shell needs its terminal to be the controlling one."""
        variables = self.options["env"] | env
        return subprocess.Popen(["setsid", "-c", *arguments], **self.options | {"env": variables}, **options)


@pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
def test_tab_completes_commands_flags_and_files(bench, tmp_path, name):
    trap = "open('ran', 'w')\n"
    bench.write({"notes.txt": "", "typer.py": trap, "llmfun.py": trap, "shellingham.py": trap})
    shell = Shell(bench, tmp_path)
    subprocess.run([name, "-c", "llmfun --install-completion; true"], **shell.options, check=True)
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True, exist_ok=True)
    with on_terminal(shell, name, "-i", columns=200) as terminal:
        terminal.type("echo $((40+2))\r" if name != "fish" else "math 40+2\r")
        terminal.until(lambda: "42" in terminal.lines)
        for typed, completed in LINES.items():
            terminal.type(f"{CTRL_U}{typed}\t#")
            terminal.sees(f"{completed} #")
        terminal.type(f"{CTRL_U}exit\r")
        terminal.exit_code()
    assert not (bench.root / "ran").exists()


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("llmfun --ver", {"--version", "--verbose", "--verify"}),
        ("llmfun --version --he", {"--help"}),
        ("llmfun -v di", {"diff", "discard"}),
        ("llmfun -w ", set()),
        ("llmfun --setup --chec", {"--check"}),
        ("llmfun help config s", {"show", "set"}),
        ("llmfun config set agent.maxS", {"agent.maxSteps"}),
    ],
)
def test_completion_reads_no_settings_and_no_project(bench, line, offers):
    bench.config_file.write_text("{broken")
    variables = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "PYTHONPROFILEIMPORTTIME": "1"}
    done = bench.run(env={"_LLMFUN_COMPLETE": "complete_bash", **variables})
    assert set(done.stdout.split()) == offers
    assert "llmfun.invocation" not in done.stderr and "llmfun.config.loader" not in done.stderr
