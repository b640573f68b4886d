"""Follows a guide as its reader does: saves each file, runs each command, and compares the output."""

import os
import re
import subprocess
import sys
from pathlib import Path

from llmfun.config.resources import RESOURCES

DOCS = RESOURCES / "docs"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
_BLOCK = re.compile(r"(?:[Ww]rite\s`([^`]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.M | re.S)
_SHOW_STATUS = "echo $?"


def shows(shown, printed):
    """Says whether `shown` is all of `printed`. `...` is any text in a line, or any lines if it is alone."""
    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown
    )
    return re.fullmatch(pattern, printed) is not None


def follow(page, bench, **variables):
    """Starts in the bench's project. A command may fail only if the page goes on to show its exit code.

    An `sh` block holds the reader's own model or forge, so the bench and `variables` stand in for it.
    """
    environment = os.environ | variables
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment["LLMFUN_SYSTEM_CONFIG"] = str(bench.config_file)
    folder, status, note = bench.root, 0, bench.folder / "working-folder"
    for path, language, text in _BLOCK.findall((DOCS / page).read_text()):
        if path:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        elif language != "sh":
            assert language == "console" and text.startswith("$ "), f"Neither a file nor commands:\n{text}"
            steps = [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.M)[1:]]
            for (line, *shown), (following, *_) in zip(steps, [*steps[1:], [""]], strict=True):
                script = f"exec 2>&1; trap 'pwd > \"$0\"' EXIT; (exit {status}); {line}"
                options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL}
                done = subprocess.run(["sh", "-c", script, note], capture_output=True, text=True, **options)
                folder, status = Path(note.read_text().removesuffix("\n")), done.returncode
                report = f"$ {line}\n{done.stdout}(exit {status})"
                print(report)
                assert status == 0 or following == _SHOW_STATUS, report
                assert shows(shown, done.stdout), "\n".join([report, "The page shows:", *shown])


def examples(page, *languages):
    return [code for language, code in FENCE.findall(page.read_text()) if language in languages]
