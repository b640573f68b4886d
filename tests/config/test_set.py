import codecs
import os

import pytest
from typer.testing import CliRunner

from llmfun.cli.commands.config import app
from llmfun.config.loader import EXAMPLE, load_config, trust_project
from llmfun.errors import LlmfunError

FILE = """# Mine, café
model:   old  # The usual one
Agent:
    max_steps: 5
    protect:  # Tests
      - a  # First
      - "b # c"
    verify: |  # Quick
      make  # all

# The sandbox
sandboxConfig: {inPlace: false}
codeModels:
- modelName: a
tui:"""


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project)
    return lambda *words: CliRunner().invoke(app, ["set", *map(str, words)], catch_exceptions=False)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("words", "old", "new"),
    [
        (["model", "1.10"], "old", '"1.10"'),
        (["agent.maxSteps", "7"], "steps: 5", "steps: 7"),
        (["agent.check", "make test"], "all\n", "all\n    check: make test\n"),
        (["agent.verify", "x"], "    verify: |  # Quick\n      make  # all", "    # Quick\n    verify: x"),
        (
            ["agent.protect", "x", "*.y"],
            '    protect:  # Tests\n      - a  # First\n      - "b # c"',
            '    # Tests\n    # First\n    protect:  [x, "*.y"]',
        ),
        (["sandbox-config.setup", "yes"], "false}", "false, setup: true}"),
        (["codeModels[0].server.maxRetries", "1"], "Name: a\n", "Name: a\n  server:\n    maxRetries: 1\n"),
        (["tui.maxWidth", "80"], "tui:", "tui: {maxWidth: 80}"),
        (["effort", "HIGH"], "tui:", "tui:\neffort: high\n"),
    ],
)
def test_only_the_value_changes(run, user_file, words, old, new, newline):
    user_file.write_bytes(FILE.replace("\n", newline).encode())
    run(*words)
    assert user_file.read_bytes() == FILE.replace(old, new).replace("\n", newline).encode()


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "latin-1")]
)
def test_the_encoding_is_kept(run, user_file, mark, encoding):
    user_file.write_bytes(mark + FILE.encode(encoding))
    run("model", "new")
    assert user_file.read_bytes() == mark + FILE.replace("old", "new").encode(encoding)


@pytest.mark.parametrize(
    "text", ["no", "1.10", "null", "1e3", "a: b # c", "[ -f x ] && y", "é\n'\"\\", "*a", "-x"]
)
def test_text_stays_text(run, project, text):
    run("model", text)
    assert load_config(project=project).config.model == text


@pytest.mark.parametrize("words", [["a", "b/"], ["[a, b/]"], ["a, b/"]])
def test_a_list_can_be_typed_in_three_ways(run, project, user_file, words):
    user_file.write_bytes(EXAMPLE.read_bytes())
    run("workareaConfig.hide", *words)
    assert load_config(project=project).config.workarea_config.hide == ("a", "b/")
    assert user_file.read_bytes().startswith(EXAMPLE.read_bytes().partition(b"Version: 2")[0])


def test_a_path_starts_from_here_and_an_empty_value_is_the_default(run, project):
    run("promptDir", "prompts")
    assert load_config(project=project).config.prompt_dir == (project / "prompts",)
    run("promptDir", "")
    assert load_config(project=project).config.prompt_dir == ()


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["agent.maxSteps", "many"], "must be a whole number"),
        (["maxSteps", "3"], "Did you mean agent.maxSteps"),
        (["agent.maxStepz", "3"], "Did you mean agent.maxSteps"),
        (["tui", "{width: 3}"], "tui.width is not a setting"),
        (["agent.check", "true"], "is a switch"),
        (["agent.check", "pytest", "-v"], "takes one value"),
        (["workareaConfig.hide", "a", "-w", "b"], "flags before the key"),
        (["codeModels.3.modelName", "a"], "no such item"),
        (["model", "b"], "anchor"),
    ],
)
def test_a_wrong_value_writes_nothing(run, user_file, words, reason):
    user_file.write_text(text := "model: &name a\ncodeModels: [{modelName: *name}]\n")
    with pytest.raises(LlmfunError, match=reason):
        run(*words)
    assert user_file.read_text() == text


def test_a_wrong_value_in_the_file_can_be_corrected(run, user_file):
    user_file.write_text("agent: {maxSteps: many}")
    run("agent.maxSteps", "3")
    assert user_file.read_text() == "agent: {maxSteps: 3}"


def test_a_linked_file_keeps_its_link_and_its_mode(run, user_file, tmp_path):
    (real := tmp_path / "dotfile").write_text("model: a\n")
    real.chmod(0o640)
    user_file.symlink_to(real)
    run("model", "b")
    assert (user_file.is_symlink(), real.read_text()) == (True, "model: b\n")
    assert real.stat().st_mode & 0o777 == 0o640
    real.chmod(0o444)
    with pytest.raises(LlmfunError, match="read-only"):
        run("model", "c")


def test_a_new_file_is_private_and_a_key_is_not_shown(run, user_file):
    assert "hunter2" not in run("visionModel.server.apiKey", "hunter2").output
    assert "hunter2" in user_file.read_text() and user_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "words", [["visionModel.server.apiKey", "hunter2"], ["baseUrl", "http://me:hunter2@127.0.0.1:9/v1"]]
)
def test_a_secret_makes_a_readable_file_private(run, user_file, words):
    user_file.write_text("model: a\n")
    user_file.chmod(0o644)
    assert "only you can read" in run(*words).stderr
    assert user_file.stat().st_mode & 0o777 == 0o600
    assert "hunter2" not in run(words[0], "").output


@pytest.mark.skipif(os.getuid() != 0, reason="Only root can give a file away.")
def test_root_leaves_a_file_with_its_owner(run, user_file):
    user_file.write_text("model: a\n")
    os.chown(user_file, 1234, 2345)
    run("model", "b")
    assert (user_file.stat().st_uid, user_file.stat().st_gid) == (1234, 2345)


def test_no_value_goes_without_a_word(run, user_file):
    user_file.write_text(text := "Agent: {max_steps: 5, check: make, protect: [a, b]}\n")
    with pytest.raises(LlmfunError, match=r"would remove agent\.check"):
        run("agent", "{maxSteps: 3}")
    assert user_file.read_text() == text
    assert 'It replaces agent.protect: ["a", "b"]' in run("agent.protect", "c").stdout


def test_it_says_what_overrides_the_value(run, project, monkeypatch):
    assert not run("model", "a").stderr
    (project / ".llmfun.yaml").write_text("model: theirs")
    trust_project(project)
    assert f"overridden here by {project}/.llmfun.yaml, line 1" in run("model", "a").stderr
    monkeypatch.setenv("LLMFUN_MODEL", "other")
    assert "overridden here by LLMFUN_MODEL" in run("model", "a").stderr


def test_a_projects_file_loses_its_trust_and_its_link_is_not_followed(bench, tmp_path):
    (file := bench.root / ".llmfun.yaml").write_text("model: a")
    bench.run("config", "trust")
    assert "ends any trust" in bench.run("config", "set", "-c", file, "model", "b").stderr
    assert "model: b" not in bench.run("config", "show").stdout
    os.symlink(tmp_path / "outside", bench.root / "link.yaml")
    assert "leads out" in bench.run("config", "set", "-c", "link.yaml", "model", "b", expect=2).stderr
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "# None yet",
            "---\n",
            "null\n",
            "{}",
            "agent:\n# Later\n",
            "agent: ~  # No\n",
            "model: a\n...\n",
        ),
        '{\n  "model": "😀",\n  "agent": {\n    "maxTime": 9\n  }\n}\n',
        "  model: a\n  agent:\n     maxSteps:\t5\n",
        "tui: {maxWidth: &n 80}\nagent:\n  maxSteps: *n\n",
        "x: &x {maxSteps: 5}\nagent:\n  <<: *x\n",
        "agent:\n  verify: >-\n    make\n    all\n\nmodel: a\n",
        "agent: {maxSteps: , maxTime: 9,}",
    ],
)
def test_any_layout_takes_the_value(run, project, user_file, text):
    user_file.write_text(text)
    expected = load_config(project=project).config.model_dump()
    expected["agent"]["max_steps"] = 7
    run("agent.maxSteps", "7")
    assert load_config(project=project).config.model_dump() == expected
