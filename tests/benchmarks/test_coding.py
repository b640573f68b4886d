import json
import subprocess
import sys

import pytest

from benchmarks.coding import TASKS, Task, attempt
from llmfun.config.yamlfile import read_yaml
from tests.support.model_server import ModelServer, call, raw_call

FILES = sorted(TASKS.glob("*.yaml"))


def passes(task, files, folder):
    for name, text in files.items():
        (folder / name).write_text(text)
    checked = subprocess.run([sys.executable, "-SBc", task.check], cwd=folder, capture_output=True)
    return checked.returncode == 0


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_check_fails_on_the_project_and_passes_on_the_solution(file, tmp_path):
    task = read_yaml(file).validate(Task)
    assert not passes(task, task.files, tmp_path)
    assert passes(task, task.solution, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("solves", [True, False])
async def test_the_score_comes_from_the_workarea_and_the_check_stays_hidden(solves, tmp_path):
    task = read_yaml(FILES[0]).validate(Task)
    ((path, content),) = (task.solution if solves else task.files).items()
    script = [
        raw_call("readFile", "{"),
        call("writeFile", path=path, content=content),
        call("taskDone", answer="Ok"),
    ]
    with ModelServer(script) as server:
        score = await attempt(
            task, tmp_path, {"baseUrl": server.url, "model": "m", "agent.smallModel": "off"}
        )
    assert (score.solved, score.valid_calls, score.calls) == (solves, 2, 3)
    assert task.check.splitlines()[-1] not in json.dumps(server.requests)
