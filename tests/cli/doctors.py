"""Runs `llmfun doctor` in an empty project, and scripts the model that it tries."""

import json
import os
import re
import subprocess
import sys

from tests.support.model_server import call, say

NUMBERS = ", ".join(map(str, range(1, 151)))


def doctor(tmp_path, *flags, **variables):
    (project := tmp_path / "project").mkdir()
    variables = {**os.environ, "LLMFUN_DATA_DIR": str(tmp_path / "data"), **variables}
    command = [sys.executable, "-m", "llmfun", "doctor", "--json", *flags]
    run = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
    return run.returncode, {
        found["subject"]: (found["verdict"], found["detail"]) for found in json.loads(run.stdout)
    }


def trial_model(**faults):
    """Returns a script that passes the trial of `--try-model`, but for the steps named in `faults`."""

    def answer(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return faults.get("result") or say(f"It holds {last['content']}")
        if path := re.search(r"\w+\.txt", last["content"]):
            return faults.get("call" if path[0] == "notes.txt" else "turn") or call("readFile", path=path[0])
        return faults.get("length") or say(NUMBERS)

    return answer
