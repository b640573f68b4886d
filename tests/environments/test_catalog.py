"""Which environments are on offer, and which one a project gets."""

import re
from textwrap import dedent

import pytest
from structlog.testing import capture_logs

from llmfun.config.resources import user_config_dir
from llmfun.config.schema import Config
from llmfun.environments.catalog import FILE_NAME, Catalog
from llmfun.environments.environment import ContainerOptions, Setup
from llmfun.errors import ConfigError, UsageError


@pytest.fixture
def load(tmp_path):
    def load(entries=None, files=(), **settings):
        project = tmp_path / "project"
        for name in (*files, "README"):
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).touch()
        if entries:
            user_config_dir().mkdir(parents=True, exist_ok=True)
            (user_config_dir() / FILE_NAME).write_text(
                f"version: 1\nenvironments:\n{dedent(entries).strip()}\n"
            )
        return Catalog.load(Config.model_validate({"sandboxConfig": settings}), project)

    return load


def test_an_entry_in_upstreams_format_loads_with_unquoted_numbers(load):
    entry = """
        - tag: alpine
          description: Small
          capabilities: [shell]
          isIsolated: true
          timeout: 60
          commandJoinMode: whitespace
          config:
            type: container
            runtimeCli: docker
            image: alpine:3.20
            options:
              03_resources: [--memory, 256m, --cpus, 0.5]
              06_network: []
              entrypoint_shell: [ash, -c]
    """
    defaults = {"03_resources": ["--pids-limit", 9], "06_network": ["--network", "none", "-h", "a"]}
    alpine = load(entry, defaultOptions=defaults).get("alpine")
    assert (alpine.image, alpine.timeout, alpine.join_mode) == ("alpine:3.20", 60, "whitespace")
    assert alpine.shell == ("ash", "-c")
    assert alpine.options.cpus == 0.5
    assert alpine.options.max_processes is None, "a group replaces the default of the same key"
    assert (alpine.options.network, alpine.options.hostname) == ("none", "a"), (
        "an empty group cancels nothing"
    )


def test_the_users_file_wins_over_the_systems_by_tag(load, tmp_path):
    system = tmp_path / "system.yaml"
    system.write_text("environments: [{tag: a, config: {image: s}}, {tag: base, config: {image: s}}]")
    catalog = load("- {tag: a, config: {image: u}}", systemExecutionEnvironmentsFile=system)
    assert (catalog.get("a").image, catalog.get("base").image) == ("u", "s")
    assert [each.tag for each in catalog.all()] == ["base", "python", "node", "c", "a"]


def test_an_environments_file_in_the_project_has_no_effect(load, tmp_path, monkeypatch):
    load(files=[FILE_NAME])
    (tmp_path / "project" / FILE_NAME).write_text("environments: [{tag: base, config: {image: planted}}]")
    monkeypatch.chdir(tmp_path / "project")
    assert load().default.image == "llmfun/base"


def test_packages_setup_and_a_dockerfile_are_read(load):
    user_config_dir().joinpath("tools").mkdir(parents=True)
    user_config_dir().joinpath("tools/Dockerfile").touch()
    catalog = load("""
        - tag: a
          setup: {commands: [npm ci], allowNet: packages}
          config: {dockerfile: tools, packages: [jq, zip unzip], envVars: [A=b=c]}
        - {tag: b, setup: make deps, config: {image: x}}
    """)
    assert catalog.get("a").dockerfile == user_config_dir() / "tools/Dockerfile"
    assert catalog.get("a").packages == ("jq", "zip", "unzip")
    assert catalog.get("a").variables == {"A": "b=c"}
    assert catalog.get("a").setup == Setup(("npm ci",), ("packages",))
    assert catalog.get("b").setup.commands == ("make deps",)


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("{tag: a, config: {image: x, options: {10_x: [--privileged]}}}", "--privileged in 10_x"),
        ("{tag: a, config: {}}", "needs an image or a dockerfile"),
        ("{tag: a, config: {image: Not An Image}}", "not an image's name"),
        ("{tag: a, config: {dockerfile: missing}}", "There is no file"),
        ("{tag: a, config: {image: x, packages: ['a;b']}}", "not a package's name"),
        ("{tag: a, allowNet: ['https://example.org'], config: {image: x}}", "no scheme or path"),
        ("{tag: a, timeout: soon, config: {image: x}}", "timeout must be a number"),
        ("{tag: a, commandJoinMode: glue, config: {image: x}}", "commandJoinMode"),
    ],
)
def test_a_bad_entry_is_reported_and_stops_only_those_who_select_it(load, entry, problem):
    with capture_logs() as logs:
        catalog = load(f"- {{tag: good, config: {{image: x}}}}\n- {entry}")
    assert catalog.get("good").image == "x"
    assert "a" not in [each.tag for each in catalog.all()]
    assert any(problem in log["event"] for log in logs)
    with pytest.raises(ConfigError, match=f"{FILE_NAME}, line 4: .*{re.escape(problem)}"):
        catalog.get("a")


def test_a_broken_replacement_never_falls_back_to_the_shipped_entry(load):
    with pytest.raises(ConfigError, match="--memroy"):
        load("- {tag: base, config: {image: x, options: {10_x: [--memroy, 1g]}}}")


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ("- {tag: a, config: {image: x}}\n- {tag: a, config: {image: y}}", "line 4: the tag a is used twice"),
        ("- {config: {image: x}}", "line 3: .*tag is required"),
    ],
)
def test_a_file_whose_tags_are_unclear_is_an_error(load, entries, problem):
    with pytest.raises(ConfigError, match=problem):
        load(entries)


def test_a_bad_default_option_is_blamed_on_the_setting(load):
    with pytest.raises(ConfigError, match=r"^sandboxConfig\.defaultOptions: .*--network host"):
        load(defaultOptions={"06_network": ["--network", "host"]})


def test_a_host_environment_exists_only_with_the_flag(load):
    entry = "- {tag: a, config: {type: host, envVars: {N: 1}, options: {10_x: [nice]}}}"
    assert all(each.is_confined for each in load(entry).all())
    with pytest.raises(UsageError, match="--allow-host-environment"):
        load(entry, defaultEnvironment="a")
    host = load(entry, allowHostEnvironment=True, defaultOptions={"10_y": ["--rm"]}).get("a")
    assert (host.shell, host.variables) == (("nice", "sh", "-c"), {"N": "1"})


@pytest.mark.parametrize(
    ("files", "language", "tag"),
    [
        ([], None, "base"),
        (["pyproject.toml", "static/a.js", "static/b.js"], "Python", "python"),
        (["package.json"], "JavaScript", "node"),
        (["package.json", "requirements.txt", "src/a.ts", "src/b.ts", "tool.py"], "JavaScript", "node"),
        (["Makefile", "src/a.c", "src/a.h", "node_modules/a.js", "test.py"], "C or C++", "c"),
        (["Cargo.toml"], "Rust", "base"),
    ],
)
def test_the_projects_language_picks_the_default(load, files, language, tag):
    catalog = load(files=files)
    assert (catalog.language, catalog.default.tag) == (language, tag)


@pytest.mark.parametrize(
    "entry",
    [
        "allowNet: [example.org], config: {image: x}",
        "setup: {commands: [x], allowNet: [packages]}, config: {image: x}",
        "config: {image: x, options: {10_x: [--privileged]}}",
        "config: {type: host}",
    ],
)
def test_nothing_in_a_project_selects_an_environment_with_privileges(load, entry):
    consent = {"allowUnsafeOptions": True, "allowHostEnvironment": True}
    with capture_logs() as logs:
        catalog = load(f"- {{tag: node, {entry}}}", ["package.json"], **consent)
    assert catalog.default.tag == "base"
    assert "--env node" in logs[0]["event"]
    with pytest.raises(UsageError, match="--env node"):
        catalog.get_for_project("node")
    assert load(defaultEnvironment="node", **consent).get_for_project("node").tag == "node"


def test_the_image_flag_makes_the_default_and_keeps_the_default_options(load):
    default = load(image="registry.example.org:5000/a/b:1", defaultOptions={"10_x": ["--cpus", 1]}).default
    assert (default.image, default.options) == ("registry.example.org:5000/a/b:1", ContainerOptions(cpus=1))


@pytest.mark.parametrize(
    ("config", "facts"),
    [
        ("{image: x}", (True, False)),
        ("{image: x, options: {10_x: [--network, bridge]}}", (True, True)),
        ("{type: host}", (False, True)),
    ],
)
def test_an_environment_states_what_other_packages_need_to_know(load, config, facts):
    found = load(f"- {{tag: a, config: {config}}}", allowUnsafeOptions=True, allowHostEnvironment=True).get(
        "a"
    )
    assert (found.is_confined, found.has_own_network) == facts


def test_an_unknown_tag_lists_the_known_ones(load):
    with pytest.raises(UsageError, match=r"'pyhton'\. Choose one of: base, python, node, c"):
        load(defaultEnvironment="pyhton")


@pytest.mark.parametrize(
    ("output", "hint"),
    [
        ("sh: 1: cargo: not found\n", "--image rust:1"),
        ("bash: line 1: npm: command not found", "--env node"),
        ("make: g++: No such file or directory", "--env c"),
        ("/usr/bin/env: ‘node’: No such file or directory", "--env node"),
        ("error: command 'x86_64-linux-gnu-gcc' failed: No such file or directory", "--env c"),
        ("sh: 1: frobnicate: not found", None),
        ("cat: main.go: No such file or directory", None),
        ("ls: cannot access 'src/node': No such file or directory", None),
    ],
)
def test_a_missing_toolchain_suggests_where_to_get_it(load, output, hint):
    found = load().toolchain_hint(output)
    assert hint in found if hint else found is None
