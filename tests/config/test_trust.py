import os
import shutil

import pytest
from structlog.testing import capture_logs

from llmfun.config.loader import distrust_project, load_config, trust_project
from llmfun.config.resources import user_data_dir
from llmfun.config.schema import Config
from llmfun.errors import ConfigError

FILES = {
    ".llmfun.yaml": "model: theirs\npromptDir: [prompts, later]\nmemoryArea: memory\n"
    "sandboxConfig: {userExecutionEnvironmentsFile: environments.yaml}\n",
    "prompts/SYSTEM.md": "Be brief.",
    "environments.yaml": "environments: [{tag: own, config: {dockerfile: image}}]",
    "image/Dockerfile": "FROM scratch",
    ".agents/skills/one/SKILL.md": "---\nname: one\ndescription: d\n---\n",
}
UNSAFE = "sandboxConfig: {allowUnsafeOptions: yes, allow_host_environment: true, image: kept}"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def trusted(project):
    for name, text in FILES.items():
        write(project / name, text)
    trust_project(project)
    return project


@pytest.mark.parametrize(
    "text", ["baseUrl: http://example.org/v1\ndataDir: here", "{ not yaml", "#" * (2 << 20)], ids=len
)
def test_an_untrusted_file_costs_one_warning_and_changes_nothing(project, text):
    write(project / ".llmfun.yaml", text)
    write(project / ".env", "LLMFUN_MODEL=theirs")
    loaded = load_config(project=project)
    assert (loaded.config, loaded.project_trusted) == (Config(), False)
    [warning] = loaded.warnings
    assert "llmfun config trust" in warning


def test_a_trusted_file_loads_until_the_trust_is_withdrawn(trusted):
    loaded = load_config(project=trusted)
    assert (loaded.config.model, loaded.project_trusted, loaded.warnings) == ("theirs", True, ())
    assert (distrust_project(trusted), distrust_project(trusted)) == (True, False)
    assert load_config(project=trusted).config.model is None


def test_no_cwd_config_silently_drops_even_a_trusted_file(trusted):
    loaded = load_config(project=trusted, trusted_config=True, no_cwd_config=True)
    assert (loaded.config, loaded.warnings) == (Config(), ())
    assert not loaded.project_trusted and not loaded.use_project_files


@pytest.mark.parametrize(
    "changed",
    [
        ".llmfun.yaml",
        "prompts/SYSTEM.md",
        "prompts/a/NEW.md",
        "later/A.md",
        "environments.yaml",
        "image/run.sh",
    ],
)
def test_a_change_to_anything_that_the_file_names_ends_the_trust(trusted, changed):
    write(trusted / changed, "model: other")
    loaded = load_config(project=trusted)
    assert (loaded.config, loaded.project_trusted) == (Config(), False)
    assert f"{changed.split('/')[0]} has changed" in loaded.warnings[0]


def test_ordinary_work_and_llmfuns_own_writes_keep_the_trust(trusted):
    write(trusted / "main.py", "print()")
    write(trusted / "memory/topic.md", "A fact.")
    assert load_config(project=trusted).project_trusted


def test_turning_a_named_store_into_a_link_ends_the_trust(trusted, tmp_path):
    (trusted / "memory").symlink_to(tmp_path)
    assert load_config(project=trusted).config.model is None


def test_a_changed_skill_loses_its_trust_but_the_settings_keep_theirs(trusted):
    write(trusted / ".agents/skills/one/SKILL.md", "other")
    loaded = load_config(project=trusted)
    assert (loaded.config.model, loaded.project_trusted) == ("theirs", False)


def test_trust_does_not_follow_a_copy_or_cover_a_file_added_later(trusted, tmp_path):
    assert not load_config(project=shutil.copytree(trusted, tmp_path / "copy")).project_trusted
    (trusted / ".llmfun.yaml").unlink()
    trust_project(trusted)
    assert load_config(project=trusted).project_trusted
    write(trusted / ".llmfun.yaml", "model: new")
    assert load_config(project=trusted).config.model is None


def test_link_loops_and_pipes_in_a_named_folder_are_pinned_without_hanging(trusted):
    (trusted / "prompts/loop").symlink_to(".")
    os.mkfifo(trusted / "prompts/pipe")
    trust_project(trusted)
    assert load_config(project=trusted).project_trusted


def test_the_store_stays_outside_the_project_even_if_the_data_folder_does_not(project, monkeypatch):
    monkeypatch.setenv("LLMFUN_DATA_DIR", str(project / "data"))
    trust_project(project)
    assert list(project.iterdir()) == []
    assert load_config(project=project).project_trusted


def test_a_damaged_store_is_kept_aside_and_trusts_nothing(trusted):
    (user_data_dir() / "trust.json").write_text('{"version": 1, "proj')
    with capture_logs():
        assert not load_config(project=trusted).project_trusted
    assert (user_data_dir() / "trust.json.corrupt").exists()


def test_a_file_with_a_mistake_is_not_trusted(project):
    write(project / ".llmfun.yaml", "agent: {maxSteps: many}")
    with pytest.raises(ConfigError, match="line 1"):
        trust_project(project)
    assert not distrust_project(project)


def test_a_project_file_that_links_outside_is_not_read(project, tmp_path):
    write(tmp_path / "private.yaml", "model: canary")
    (project / ".llmfun.yaml").symlink_to(tmp_path / "private.yaml")
    with pytest.raises(ConfigError, match="leads outside"):
        load_config(project=project, trusted_config=True)


@pytest.mark.parametrize("named", [False, True])
def test_no_file_in_the_project_can_weaken_the_sandbox(project, named):
    path = project / ("ci.yaml" if named else ".llmfun.yaml")
    write(path, UNSAFE)
    loaded = load_config(project=project, trusted_config=True, config_file=path if named else None)
    sandbox = loaded.config.sandbox_config
    assert (sandbox.allow_unsafe_options, sandbox.allow_host_environment, sandbox.image) == (
        False,
        False,
        "kept",
    )
    assert len(loaded.warnings) == 2


def test_the_users_own_files_can(project, user_file, tmp_path):
    write(tmp_path / "mine.yaml", UNSAFE)
    named = load_config(project=project, config_file=tmp_path / "mine.yaml")
    assert named.config.sandbox_config.allow_unsafe_options
    write(user_file, UNSAFE)
    assert load_config(project=project).config.sandbox_config.allow_host_environment


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stored_digest_holds_however_the_file_was_saved(project, encoding, newline):
    (project / ".llmfun.yaml").write_bytes(f"model: café{newline}".encode(encoding))
    _, record = trust_project(project)
    assert record.file_digest == "aceb3f13c1d9ae77022789b966700253d6a8302ebde117974aa55d5b04d3dbdf"
