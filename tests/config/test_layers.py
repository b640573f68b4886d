import re
from pathlib import Path

import pytest
from pydantic import ValidationError

from llmfun.config.loader import EXAMPLE, load_config, user_config
from llmfun.config.resources import RESOURCES
from llmfun.config.schema import Config
from llmfun.config.sections.tui import TuiConfig
from llmfun.config.shapes import find_key
from llmfun.config.upstream import CONFIG_VERSION, NO_EFFECT
from llmfun.errors import ConfigError

UPSTREAM = Path(__file__).with_name("upstream.yaml")


def load_over(project, text, **more):
    (project / ".llmfun.yaml").write_text(text)
    return load_config(project=project, trusted_config=True, **more)


def test_with_no_files_everything_is_a_default(project):
    loaded = load_config(project=project)
    assert (loaded.config, loaded.warnings, loaded.origin("agent.maxSteps")) == (Config(), (), "default")


def test_each_layer_beats_those_below_and_is_remembered(project, user_file, monkeypatch):
    user_file.write_text("agent:\n  maxSteps: 1\n  maxTokens: 1\n  maxTime: 1\n  verifyAttempts: 1")
    monkeypatch.setenv("LLMFUN_AGENT__MAX_TIME", "3")
    monkeypatch.setenv("LLMFUN_AGENT__VERIFY_ATTEMPTS", "3")
    text = "agent: {maxTokens: 2, maxTime: 2, verifyAttempts: 2}"
    loaded = load_over(project, text, flags={"agent.verifyAttempts": 4, "agent.maxSteps": None})
    agent = loaded.config.agent
    assert (agent.max_steps, agent.max_tokens, agent.max_time, agent.verify_attempts) == (1, 2, 3, 4)
    assert [
        loaded.origin(f"agent.{key}") for key in ("maxSteps", "maxTokens", "maxTime", "verifyAttempts")
    ] == [
        f"user: {user_file}, line 2",
        f"project: {project}/.llmfun.yaml, line 1",
        "variable: LLMFUN_AGENT__MAX_TIME",
        "flag",
    ]
    assert loaded.origin("agent.verify") == "default"


def test_a_named_file_takes_the_place_of_the_project_file(project, tmp_path):
    (tmp_path / "ci.yaml").write_text("model: named")
    config = load_over(project, "noMemory: true", config_file=tmp_path / "ci.yaml").config
    assert (config.model, config.no_memory) == ("named", False)


def test_maps_merge_by_key_but_lists_and_the_vision_model_are_replaced(project, user_file):
    user_file.write_text(
        "sandboxConfig: {allowNet: [a], defaultOptions: {01_a: [--rm], 02_b: [--cpus, 1]}}\n"
        "visionModel: {modelName: low, timeoutSecs: 5}\nsummaryModel: {modelName: low, prompt: MINE.md}"
    )
    loaded = load_over(
        project,
        "sandboxConfig: {allowNet: b, defaultOptions: {02_b: [--cpus, 0.50]}}\n"
        "visionModel: {modelName: high}\nsummaryModel: {modelName: high}",
    )
    config = loaded.config
    assert config.sandbox_config.allow_net == ("b",)
    assert config.sandbox_config.default_options == {"01_a": ("--rm",), "02_b": ("--cpus", "0.50")}
    assert (config.summary_model.model_name, config.summary_model.prompt) == ("high", "MINE.md")
    assert config.vision_model.timeout_secs != 5
    assert loaded.origin("visionModel.timeoutSecs") == "default"


def test_a_key_is_never_carried_over_to_another_layers_server(project, user_file):
    user_file.write_text("summaryModel: {server: {url: 'http://a.example.org', apiKey: secret}}")
    config = load_over(project, "summaryModel: {server: {url: 'http://b.example.org'}}").config
    assert config.summary_model.server.api_key is None


def test_a_list_flag_adds_to_the_configured_list(project, user_file):
    user_file.write_text("sandboxConfig: {allowNet: a}")
    loaded = load_config(project=project, flags={"sandboxConfig.allowNet": ["b", "a"]})
    assert loaded.config.sandbox_config.allow_net == ("a", "b")
    assert loaded.origin("sandboxConfig.allowNet") == f"user: {user_file}, line 1 + flag"


def test_paths_start_from_their_file_and_take_magic_words(project, user_file, home):
    user_file.write_text("promptDir: [mine, ~/p, '@{llmfun}/p', '@{llmfun_workarea}/p']\nmodel: m.gguf")
    config = load_config(project=project).config
    assert config.prompt_dir == (user_file.parent / "mine", home / "p", RESOURCES / "p", project / "p")
    assert config.model == str(user_file.parent / "m.gguf")


def test_databases_get_absolute_paths_in_each_of_their_short_forms(project):
    config = load_over(
        project, "ragPrimary: p\nragSecondary: {a: a, b: [b], c: {Path: c}, d: [{path: d}]}"
    ).config
    paths = [config.rag_primary.path, *(group[0].path for group in config.rag_secondary.values())]
    assert paths == [project / name for name in "pabcd"]


def test_magic_words_are_substituted_once(tmp_path, user_file):
    user_file.write_text("promptDir: '@{llmfun_workarea}'")
    assert load_config(project=tmp_path / "@{llmfun}").config.prompt_dir == (tmp_path / "@{llmfun}",)


def test_the_data_folder_is_known_before_the_project(user_file, tmp_path, monkeypatch):
    user_file.write_text("dataDir: data\npromptDir: '@{llmfun_workarea}/prompts'")
    assert user_config().data_dir == user_file.parent / "data"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLMFUN_DATA_DIR", "here")
    assert user_config().data_dir == tmp_path / "here"


def test_variables_take_lists_and_a_misspelt_one_is_warned_about(project, monkeypatch):
    monkeypatch.setenv("LLMFUN_SANDBOX_CONFIG__ALLOW_NET", "[a, b]")
    monkeypatch.setenv("LLMFUN_MODLE", "x")
    monkeypatch.setenv("LLMFUN_API_KEY", "x")
    monkeypatch.setenv("LLMFUN_BASE_URL", "")
    loaded = load_config(project=project)
    assert (loaded.config.sandbox_config.allow_net, loaded.config.base_url) == (("a", "b"), None)
    assert loaded.warnings == ("LLMFUN_MODLE names no setting and has no effect. Did you mean LLMFUN_MODEL?",)


def test_a_bad_value_is_blamed_on_the_layer_that_set_it(project, user_file, monkeypatch):
    user_file.write_text("\nagent: {maxSteps: 0}")
    monkeypatch.setenv("LLMFUN_NO_MEMORY", "perhaps")
    with pytest.raises(ConfigError) as caught:
        load_over(project, "agent: {maxTime: 5}")
    assert set(str(caught.value).splitlines()) == {
        "LLMFUN_NO_MEMORY: noMemory must be true or false, but is 'perhaps'.",
        f"{user_file}, line 2: agent.maxSteps must be greater than 0, but is 0.",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("promptDir: '@{home}/p'", "promptDir.* unknown magic word @{home}"),
        ("configVersion: 99", "configVersion 99 is newer"),
        ("configVersion: new", "configVersion must be a whole number"),
        ("just words", "`key: value` lines"),
        ("agent: 5", "agent must be a map"),
        ("codeModels: {modelName: a}", "codeModels must be a list"),
    ],
)
def test_a_bad_file_is_an_error(project, text, message):
    with pytest.raises(ConfigError, match=f"line 1: .*{message}"):
        load_over(project, text)


def test_the_system_config_variable_names_the_users_file(project, tmp_path, monkeypatch):
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(tmp_path / "system.yaml"))
    with pytest.raises(ConfigError, match="does not exist"):
        load_config(project=project)
    (tmp_path / "system.yaml").write_text("model: m")
    assert load_config(project=project).config.model == "m"


def test_only_an_older_version_is_migrated(project):
    models = "\ncodeModels: [{name: old}]"
    assert load_over(project, "configVersion: 1" + models).config.code_models[0].model_name == "old"
    assert "not a known key" in load_over(project, f"configVersion: {CONFIG_VERSION}" + models).warnings[0]


def test_an_upstream_file_loads_with_one_warning_for_its_idle_keys(project):
    loaded = load_config(project=project, config_file=UPSTREAM)
    [warning] = loaded.warnings
    assert "no effect here" in warning and "editFileMaxLines (" in warning
    assert loaded.config.code_models[0].model_name == "coder"
    assert loaded.config.sandbox_config.default_options["03_resources"][-1] == "0.5"
    assert loaded.config.sandbox_config.user_execution_environments_file is None


def test_no_key_that_is_said_to_have_no_effect_is_a_setting():
    assert [key for key in NO_EFFECT if find_key(Config, key.split("."))] == []


def test_the_example_changes_nothing_and_each_of_its_suggestions_loads(project):
    assert load_over(project, EXAMPLE.read_text()).config == Config()
    loaded = load_over(project, re.sub(r"(?m)^# ", "", EXAMPLE.read_text()))
    assert (loaded.warnings, loaded.config.agent.check) == ((), "make test")


@pytest.mark.parametrize("width", [-1, 1, 39, 10_001])
def test_an_unusable_width_is_refused(width):
    assert [TuiConfig(maxWidth=good).max_width for good in (0, 40, 10_000)] == [0, 40, 10_000]
    with pytest.raises(ValidationError, match="from 40 to 10000"):
        TuiConfig(maxWidth=width)
