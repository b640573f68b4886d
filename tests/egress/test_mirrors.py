"""The user's own mirrors: how they are read, and that real toolchains fetch from them through the gateway."""

import hashlib
import json
import tomllib
from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from llmfun.egress.mirrors import user_mirrors
from llmfun.egress.registries import registry_rules
from llmfun.environments.environment import Environment
from llmfun.environments.hosts import Rule
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.sandbox.base import Command, WorkareaId
from tests.support.archives import tarball
from tests.support.files import write_files
from tests.support.loopback import serving_folder
from tests.support.network import PUBLIC, StubNetwork, forget_host_settings, private_tls
from tests.support.registries import QUICK_JVM, npm_files
from tests.support.sandboxes import open_launcher, output_of

INDEX, FILES = "https://index.example.org", "https://files.example.org"
CARGO = f"""
[source.crates-io]
replace-with = "ours"
[source.ours]
registry = "sparse+{INDEX.replace("//", "//me:secret@")}/"
[registries.ours]
token = "secret"
"""
MAVEN = f"""<settings xmlns="urn:example:settings">
  <servers><server><id>ours</id><password>secret</password></server></servers>
  <mirrors><mirror><id>ours</id><mirrorOf>central</mirrorOf><url> {INDEX}/m </url></mirror></mirrors>
</settings>"""


@pytest.fixture(autouse=True)
def _no_host_mirrors(monkeypatch):
    forget_host_settings(monkeypatch)


def test_mirrors_are_carried_over_without_passwords_from_files_as_editors_save_them(home):
    files = {".cargo/config.toml": CARGO, ".m2/settings.xml": MAVEN, ".npmrc": f"registry={INDEX}/npm\n"}
    files[".pip/pip.conf"] = f"[global]\nindex-url = {INDEX}/simple\n"
    write_files(home, {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()})
    mirrors = user_mirrors()
    assert "secret" not in repr(mirrors)
    assert tomllib.loads(mirrors.files[".cargo/config.toml"]) == {
        "source": {"crates-io": {"replace-with": "ours"}, "ours": {"registry": f"sparse+{INDEX}/"}}
    }
    assert mirrors.urls == [f"sparse+{INDEX}/", f"{INDEX}/m"]
    assert mirrors.variables["UV_DEFAULT_INDEX"] == f"{INDEX}/simple"
    assert mirrors.variables["YARN_NPM_REGISTRY_SERVER"] == f"{INDEX}/npm"


@pytest.mark.parametrize(
    ("name", "text"),
    [(".cargo/config.toml", "source = 1"), (".cargo/config.toml", "["), (".m2/settings.xml", "<settings")],
)
def test_a_malformed_file_is_named_and_the_others_still_count(home, name, text):
    write_files(home, {name: text, ".npmrc": f"registry={INDEX}"})
    with capture_logs() as logs:
        assert user_mirrors().variables["NPM_CONFIG_REGISTRY"] == INDEX
    assert name in logs[0]["event"]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Opens a sandbox whose only network is a folder, served under a private certificate authority."""

    @asynccontextmanager
    async def start(served, *toolchains, **fields):
        write_files(tmp_path / "served", served)
        specs = tuple(ToolchainSpec(*each.split()) for each in toolchains)
        environment = Environment("base", "llmfun/base", toolchains=specs, **fields)
        async with open_launcher(tmp_path / "data") as launcher:  # The download needs the public authorities.
            await launcher.open(environment, WorkareaId("test", "install", throwaway=True))
        with serving_folder(tmp_path / "served", private_tls(tmp_path, monkeypatch)) as port:
            names = {f"{name}.example.org": (PUBLIC,) for name in ("index", "files", "other")}
            async with open_launcher(tmp_path / "data", allowNet="packages") as launcher:
                launcher.egress.dialer = StubNetwork(names, {(PUBLIC, 443): port}).dialer
                yield await launcher.open(environment, WorkareaId("test", "main", throwaway=True))

    return start


@pytest.mark.slow
async def test_cargo_reaches_the_mirrors_file_host_and_none_that_a_projects_variable_names(start, home):
    manifest = '[package]\nname = "greet"\nversion = "1.0.0"\n'
    crate = tarball({"greet-1.0.0/Cargo.toml": manifest, "greet-1.0.0/src/lib.rs": ""})
    record = {"name": "greet", "vers": "1.0.0", "deps": [], "features": {}}
    served = {
        "config.json": json.dumps({"dl": f"{FILES}/crates"}),
        "gr/ee/greet": json.dumps(record | {"cksum": hashlib.sha256(crate).hexdigest()}),
        "crates/greet/1.0.0/download": crate,
    }
    write_files(home, {".cargo/config.toml": CARGO})
    planted = {"CARGO_REGISTRIES_OTHER_INDEX": "sparse+https://other.example.org/"}
    async with start(served, "rust", project_variables=planted) as sandbox:
        fetch = "cargo new -q a && cd a && echo 'greet = \"1\"' >> Cargo.toml && cargo fetch"
        assert await output_of(sandbox, f"{fetch} && ls ~/.cargo/registry/cache/*") == "greet-1.0.0.crate\n"
        refused = await sandbox.run(Command("curl -s https://other.example.org/config.json"))
    assert refused.notes[0].endswith("--allow-net other.example.org")


@pytest.mark.slow
async def test_maven_and_gradle_use_the_mirror_the_proxy_and_the_certificates(start, home):
    def pom(name, more=""):
        own = f"<groupId>a</groupId><artifactId>{name}</artifactId><version>1</version>"
        return f"<project><modelVersion>4.0.0</modelVersion>{more}{own}<packaging>pom</packaging></project>"

    parent = "<parent><groupId>a</groupId><artifactId>b</artifactId><version>1</version></parent>"
    build = """repositories.mavenCentral(); configurations.create("x"); dependencies.add("x", "a:b:1@pom")
        println configurations.x.singleFile.name"""
    write_files(home, {".m2/settings.xml": MAVEN})
    async with start({"m/a/b/1/b-1.pom": pom("b")}, "maven", "gradle") as sandbox:
        plain_java = f"export JAVA_TOOL_OPTIONS='{QUICK_JVM}'"  # In place of llmfun's.
        maven = f"{plain_java}; echo '{pom('c', parent)}' > pom.xml && mvn -B validate"
        assert f"Downloaded from ours: {INDEX}/m/a/b/1/b-1.pom" in await output_of(sandbox, maven)
        gradle = f"{plain_java}; echo '{build}' > build.gradle && gradle -q --no-daemon help"
        assert "b-1.pom" in await output_of(sandbox, gradle)


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["pnpm", "yarn 1", "yarn 4"])
async def test_pnpm_and_yarn_use_npms_mirror(start, home, manager):
    served = npm_files({"name": "greet", "version": "1.0.0"}, "", INDEX)
    write_files(home, {".npmrc": f"registry={INDEX}\n"})
    async with start(served, manager) as sandbox:
        add = f"echo {{}} > package.json && YARN_NODE_LINKER=node-modules {manager.split()[0]} add greet >&2"
        assert await output_of(sandbox, f"{add} && ls node_modules") == "greet\n"


def test_the_users_own_registries_are_found_without_their_passwords(home, monkeypatch):
    forget_host_settings(monkeypatch)
    (home / ".pip").mkdir()
    (home / ".pip/pip.conf").write_text("[global]\nindex-url = https://me:p%40ss@pip.example.org/simple\n")
    (home / ".npmrc").write_text("registry=http://old.example.org/\n//npm.example.org/:_authToken=secret\n")
    monkeypatch.setenv("npm_config_registry", "http://npm.example.org:4873/")
    chosen = user_mirrors().variables
    assert chosen["PIP_INDEX_URL"] == "https://pip.example.org/simple"
    assert chosen["NPM_CONFIG_REGISTRY"] == "http://npm.example.org:4873/"
    assert {Rule("pip.example.org", 443), Rule("npm.example.org", 4873)} <= set(
        registry_rules(chosen.values())
    )


def test_a_registry_is_one_host_and_never_a_pattern_or_a_range():
    rules = registry_rules(["https://*.example.org/ http://10.0.0.0/8 https://a.example.org,direct"])
    assert rules == [Rule.parse("10.0.0.0:80"), Rule("a.example.org", 443)]
