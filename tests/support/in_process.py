"""Runs the command line in the test's own process, which spares the start of another."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout

import pytest
import structlog

from llmfun import logs
from llmfun.cli import main as program


def run_here(arguments, folder, config_file):
    """Leaves this process's signals, garbage collector and logging as they were. It gives no input."""
    output, errors = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(errors):
        patch.chdir(folder)
        patch.setenv("LLMFUN_SYSTEM_CONFIG", str(config_file))
        patch.setattr(sys, "argv", ["llmfun", *map(str, arguments)])
        patch.setattr(program, "tune_process", lambda: None)
        patch.setattr(program, "raise_on_signal", lambda: None)
        patch.setattr(logs, "_waiting", None)
        try:
            with pytest.raises(SystemExit) as ending:
                program.main()
        finally:
            structlog.reset_defaults()
    printed = (stream.buffer.getvalue().decode() for stream in (output, errors))
    return subprocess.CompletedProcess(arguments, ending.value.code, *printed)
