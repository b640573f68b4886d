import json

import pytest
import yaml
from typer.testing import CliRunner

from llmfun.cli.commands.config import app
from llmfun.config.loader import load_config, user_config_file
from llmfun.errors import UsageError
from tests.support.settings_reference import render_reference

SECRETS = """
baseUrl: https://me:hunter2@example.org/v1?api_key=hunter2
codeModels:
  - server: {apiKey: hunter2, apiKeyEnv: MY_KEY, jsonFields: '{"token": "hunter2"}'}
sandboxConfig:
  defaultOptions: {07_env: [-e, NPM_TOKEN=hunter2, --env=DB_PASSWORD=hunter2, -e, CI=1]}
"""


@pytest.fixture
def config(project):
    def invoke(*arguments):
        return CliRunner().invoke(app, [*arguments, "-w", str(project)], catch_exceptions=False).stdout

    return invoke


@pytest.mark.parametrize("flags", [[], ["--origin"], ["--json"], ["--json", "--origin"]])
def test_show_masks_keys_wherever_they_are(config, user_file, flags):
    user_file.write_text(SECRETS)
    shown = config("show", *flags)
    assert "hunter2" not in shown
    assert "MY_KEY" in shown and "CI=1" in shown


def test_show_gives_the_origin_of_each_value(config, user_file):
    user_file.write_text("codeModels:\n  - display: A\n    modelName: a")
    rows = json.loads(config("show", "--origin", "--json", "--max-steps", "7"))
    assert rows["codeModels[0].modelName"] == {"value": "a", "origin": f"user: {user_file}, line 3"}
    assert rows["agent.maxSteps"] == {"value": 7, "origin": "flag"}
    assert rows["codeModels[0].temp"]["origin"] == "default"


def test_what_show_prints_loads_as_the_same_settings(config, user_file):
    shown = config("show")
    user_file.write_text(shown)
    assert yaml.safe_load(config("show")) == yaml.safe_load(shown)


def test_init_writes_a_private_file_and_never_replaces_one(config):
    path = user_config_file()
    assert str(path) in config("init")
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text("model: mine")
    with pytest.raises(UsageError, match="exists"):
        config("init")
    assert path.read_text() == "model: mine"


def test_trust_shows_what_it_pins(config, project):
    (project / ".llmfun.yaml").write_text('model: "a\\e[2J"\npromptDir: prompts')
    (project / "prompts").mkdir()
    shown = config("trust")
    assert 'model: "a\\u001b[2J"' in shown
    assert f"Pinned {project}/prompts (promptDir[0]): its content" in shown
    assert load_config(project=project).project_trusted
    assert "no longer" in config("trust", "--revoke")


def test_the_reference_describes_nested_keys():
    reference = render_reference()
    assert "| `maxSteps` | whole number | `200` | Model requests" in reference
    assert "| `apiKeyEnv` | text |" in reference
