"""Runs `llmfun doctor` in an empty project."""

import json
import os
import subprocess
import sys


def doctor(tmp_path, *flags, **variables):
    (project := tmp_path / "project").mkdir()
    variables = {**os.environ, "LLMFUN_DATA_DIR": str(tmp_path / "data"), **variables}
    command = [sys.executable, "-m", "llmfun", "doctor", "--json", *flags]
    run = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
    return run.returncode, {
        found["subject"]: (found["verdict"], found["detail"]) for found in json.loads(run.stdout)
    }
