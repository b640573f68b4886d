"""The two GitHub Actions, apart from any recipe."""

import json
import signal
import threading
from pathlib import Path

import pytest

from tests.recipes.github_runner import OURS
from tests.recipes.project import AWKWARD, DONE, FIX, KEY, add_strangers_commit, review_script, told
from tests.support.model_server import call, fail, say, slow
from tests.support.sandboxes import owned_by

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("action")]

CHECKOUT = {"uses": "actions/checkout"}
MODEL = {
    "LLMFUN_MODEL": "${{ vars.LLMFUN_MODEL }}",
    "LLMFUN_BASE_URL": "${{ vars.LLMFUN_BASE_URL }}",
    "LLMFUN_API_KEY": "${{ secrets.LLMFUN_API_KEY }}",
    "LLMFUN_MODEL_DEFAULTS__PRICE": "${{ vars.LLMFUN_PRICE }}",
}


def run(github, *, before=(CHECKOUT,), action=OURS, **inputs):
    job = github.job({"steps": [*before, {"uses": action, "id": "it", "env": MODEL, "with": inputs}]})
    return job, job.steps["it"]["outputs"]


def test_it_installs_llmfun_from_its_own_folder(installed):
    (origin,) = installed.glob("lib/*/site-packages/llmfun-*.dist-info/direct_url.json")
    assert json.loads(origin.read_text())["url"] == Path(__file__).parents[2].as_uri()


def test_neither_the_prompt_nor_the_models_words_reach_a_shell_an_output_or_the_runner(github, model):
    server = model(github, [FIX, call("taskDone", answer=f"{AWKWARD}\n\n<img src=x>")])
    job, outputs = run(github, prompt=f"!{AWKWARD}", args="--check 'make test' \\\n  --max-cost 1\n")
    assert not job.failed, job.log
    assert f"!{AWKWARD}" in told(server) and not list(github.folder.rglob("ran"))
    assert "Obeyed" in job.log and job.obeyed == []
    assert (outputs["status"], outputs["findings"]) == ("finished", "") and 0 < float(outputs["cost"]) < 1
    assert "add is wrong" in job.summary and "<img" not in job.summary.replace("\\<", "").replace("`<", "")
    assert "$1 + $2" in Path(outputs["out"], "changes.patch").read_text()
    assert KEY in server.visits[-1].headers["authorization"] and KEY not in job.log + job.summary
    assert owned_by(github.temp / "llmfun" / "data") == ([], [])


def test_a_failed_run_fails_the_step_and_still_has_outputs_and_a_summary(github, model):
    model(github, [fail(401)])
    job, outputs = run(github, prompt="Fix add")
    assert job.failed and outputs["status"] == "error" and "401" in job.summary


def test_fail_on_fails_the_step_and_leaves_a_whole_review_to_publish(github, model, origin, tmp_path):
    head = add_strangers_commit(origin, "refs/pull/1/head", tmp_path / "outside")
    server = model(github, review_script()[1:])
    checkout = CHECKOUT | {"with": {"ref": head, "fetch-depth": "0"}}
    inputs = {
        "command": "review",
        "prompt": "Mind the arithmetic.",
        "args": "--base origin/main --fail-on high",
    }
    job, outputs = run(github, before=[checkout], **inputs)
    assert job.failed and (outputs["status"], outputs["findings"]) == ("failed", "1"), job.log
    assert inputs["prompt"] in told(server) and "double triples" in job.summary


def test_a_cancelled_job_keeps_the_work_so_far(github, model):
    def script(request):
        if len(request["messages"]) <= 2:
            return FIX
        threading.Thread(target=github.process.send_signal, args=[signal.SIGINT]).start()
        return slow(600, say("Too late"))

    model(github, script)
    job, outputs = run(github, prompt="Fix add")
    assert job.failed and outputs["status"] == "interrupted", job.log
    assert "$1 + $2" in Path(outputs["out"], "changes.patch").read_text()
    assert owned_by(github.temp / "llmfun" / "data") == ([], [])


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"command": "apply\n::warning::x"}, "Use one of agent, review, setup"),
        ({"args": "--check 'make"}, "Quote it as in a shell"),
        ({"args": "--out=here"}, "Take '--out=here' out of `args`"),
        ({"args": "-wsub"}, "Take '-wsub' out of `args`"),
        ({"before": ()}, "Add actions/checkout"),
        ({"action": f"{OURS}/actions/publish", "path": " "}, "The input `path` is empty"),
    ],
)
def test_bad_inputs_get_one_error_and_cost_nothing(github, model, inputs, said):
    server = model(github, [DONE])
    job, outputs = run(github, **inputs)
    (error,) = job.obeyed
    assert job.failed and error.startswith("::error::") and said in error
    assert not any(outputs.values()) and not server.requests
