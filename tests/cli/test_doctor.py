"""`llmfun doctor` tries a real sandbox, and exits as the run that it stands for would."""

import pytest

from llmfun.models.embedded import extra
from llmfun.sandbox.docker.engine import Engine
from tests.cli.doctors import doctor
from tests.support.sandboxes import base_image, owned_by


def test_a_healthy_machine_passes_and_is_left_as_it_was(tmp_path):
    base_image(Engine())
    code, findings = doctor(tmp_path, "--model", "name", "--base-url", "http://127.0.0.1:9/v1")
    assert code == 0
    assert [findings[subject][0] for subject in ("engine", "image", "sandbox", "model")] == ["ok"] * 4
    assert findings["packages"][0] == "warning" and "add: --allow-net packages" in findings["packages"][1]
    assert owned_by(tmp_path / "data") == ([], [])


def test_no_docker_is_exit_4_after_the_other_checks(tmp_path):
    code, findings = doctor(tmp_path, DOCKER_HOST=f"unix://{tmp_path}/missing.sock")
    assert (code, findings["settings"][0], findings["sandbox"][0]) == (4, "ok", "failed")
    assert "missing.sock" in findings["sandbox"][1]


def test_bad_settings_are_exit_2(tmp_path):
    (tmp_path / "bad.yaml").write_text("sandboxConfig: {processLimit: many}")
    code, findings = doctor(tmp_path, "--config", tmp_path / "bad.yaml")
    assert code == 2 and "processLimit" in findings["settings"][1]


def test_a_missing_image_is_reported_and_not_pulled(tmp_path):
    code, findings = doctor(tmp_path, "--image", "127.0.0.1:9/missing:1")
    assert (code, findings["image"][0]) == (0, "warning") and "sandbox" not in findings


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("openai:gpt-5", "OPENAI_API_KEY is not set"),
        ("absent.gguf", "absent.gguf does not exist"),
        ("no-server", "name a server with --base-url"),
    ],
)
def test_it_says_plainly_when_no_model_is_usable(bench, model, cause):
    done = bench.without_container().run("doctor", "--model", model, env={"OPENAI_API_KEY": ""})
    assert "warning model     No model is usable" in done.stdout and cause in done.stdout
    assert done.stdout.splitlines()[-1].startswith("No model is usable")


def test_a_model_that_is_yet_to_be_downloaded_is_a_warning(tmp_path):
    offline = {"DOCKER_HOST": f"unix://{tmp_path}/missing.sock", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    verdict, detail = doctor(tmp_path, **offline)[1]["model"]
    assert verdict == "warning"
    assert ("The first task downloads it" if extra.is_installed() else "No model is usable") in detail
