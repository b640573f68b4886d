import pytest

from llmfun.config.loader import load_config


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("max_steps: 3", "Write `maxSteps:` inside `agent:`"),
        ("agent: {allowNet: [packages]}", "Write `allowNet:` inside `sandboxConfig:`."),
        ("agent: {baseUrl: x}", "Write `baseUrl:` at the top level."),
        ("tui.maxWidth: 80", "Write `maxWidth:` inside `tui:`."),
        ("modle: a", "Did you mean model?"),
    ],
)
def test_a_misplaced_key_is_pointed_to_its_section(project, user_file, text, advice):
    user_file.write_text(text)
    (warning,) = load_config(project=project).warnings
    assert advice in warning


def test_a_variable_without_its_section_is_given_its_full_name(project, monkeypatch):
    monkeypatch.setenv("LLMFUN_ALLOW_NET", "packages")
    (warning,) = load_config(project=project).warnings
    assert warning.endswith("Did you mean LLMFUN_SANDBOX_CONFIG__ALLOW_NET?")
