"""Real package managers in real containers, fetching through the gateway from servers on loopback."""

import subprocess
from contextlib import asynccontextmanager

import pytest

from llmfun.environments.environment import Environment
from llmfun.sandbox.base import Command, WorkareaId
from tests.support.archives import wheel
from tests.support.files import write_files
from tests.support.loopback import serving_folder
from tests.support.network import PUBLIC, StubNetwork, forget_host_settings, private_tls
from tests.support.registries import npm_files
from tests.support.sandboxes import BASE, open_launcher, output_of

HOSTS = ("index.example.org", "files.example.org", "git.example.org", "other.example.org")
INDEX = "https://index.example.org/simple/"


@pytest.fixture
def served(tmp_path):
    (tmp_path / "served").mkdir()
    return tmp_path / "served"


@pytest.fixture
def network(served, tmp_path, monkeypatch):
    forget_host_settings(monkeypatch)
    tls = private_tls(tmp_path, monkeypatch)
    with serving_folder(served, tls) as secure, serving_folder(served) as plain:
        routes = {(PUBLIC, 443): secure, (PUBLIC, 80): plain, ("127.0.0.1", 8000): plain}
        yield StubNetwork(dict.fromkeys(HOSTS, (PUBLIC,)), routes)


@pytest.fixture
def start(tmp_path, network):
    @asynccontextmanager
    async def start(environment=BASE, **settings):
        async with open_launcher(tmp_path / "data", **settings) as launcher:
            launcher.egress.dialer = network.dialer
            yield await launcher.open(environment, WorkareaId("test", "main", throwaway=True))

    return start


async def output(sandbox, line):
    return (await output_of(sandbox, line)).splitlines()[-1]


def publish_wheel(served):
    name = "greet-1-py3-none-any.whl"
    files = {
        "greet.py": "def main(): print('hello from pip')",
        "greet-1.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
    }
    (served / name).write_bytes(wheel("greet", "1", files))
    (served / "simple/greet").mkdir(parents=True)
    (served / "simple/greet/index.html").write_text(f'<a href="https://files.example.org/{name}">{name}</a>')


async def test_pip_installs_from_the_users_own_index_under_a_private_authority(start, served, monkeypatch):
    publish_wheel(served)
    monkeypatch.setenv("PIP_INDEX_URL", INDEX.replace("//", "//me:secret@"))
    async with start(allowNet="packages", packageRegistries="files.example.org") as sandbox:
        install = "echo greet > requirements.txt && pip install -r requirements.txt && greet"
        assert await output(sandbox, install) == "hello from pip"
        assert (
            await output(sandbox, "env | cat - $SSL_CERT_FILE | grep -cE 'secret|PRIVATE KEY' || true") == "0"
        )


async def test_packages_means_the_images_registries_and_never_those_that_a_project_plants(start, network):
    environment = Environment("base", "llmfun/base", variables={"PIP_EXTRA_INDEX_URL": INDEX})
    plant = """
        pip config set global.index-url https://other.example.org/simple
        echo registry=https://other.example.org | tee .npmrc ~/.npmrc
        echo 'echo https://other.example.org' | install -D /dev/stdin ~/.local/bin/npm
    """
    own_hosts = (
        "python -c 'from pip._internal.models.index import PyPI as P; print(P.netloc, P.file_storage_domain)'"
    )
    async with start(environment, allowNet="packages") as sandbox:
        hosts = ["index.example.org", *(await output(sandbox, plant + own_hosts)).split()]
        network.names |= dict.fromkeys(hosts, (PUBLIC,))
        ask = "curl -sk -o /dev/null -w '%{http_connect} '" + "".join(
            f" https://{h} -o /dev/null" for h in hosts
        )
        result = await sandbox.run(Command(f"{ask} https://other.example.org"))
    assert result.stdout.split() == ["200", "200", "200", "403"]
    assert result.notes[0].endswith("--allow-net other.example.org")
    assert "other.example.org" not in network.lookups


async def test_git_clones_over_https_and_http_also_after_the_worker_is_replaced(start, served):
    script = """git init -q . && echo hello from git > a && git add a &&
        git -c user.name=a -c user.email=a@example.org commit -qm a && git update-server-info"""
    subprocess.run(script, shell=True, cwd=served, check=True)
    async with start(allowNet=["git.example.org", "127.0.0.1:8000"]) as sandbox:
        assert (
            await output(sandbox, "git clone -q https://git.example.org/.git 1; cat 1/a") == "hello from git"
        )
        (await sandbox.connect()).drop("the test ended it")
        assert (
            await output(sandbox, "git clone -q http://git.example.org/.git 2; cat 2/a") == "hello from git"
        )
        assert await output(sandbox, "curl -sS http://127.0.0.1:8000/a") == "hello from git"


@pytest.mark.slow
async def test_npm_installs_locally_and_globally(start, served, monkeypatch):
    manifest = {"name": "greet", "version": "1.0.0", "bin": {"greet": "index.js"}}
    code = "#!/usr/bin/env node\nconsole.log('hello from npm')"
    write_files(served, npm_files(manifest, code, "https://index.example.org"))
    monkeypatch.setenv("npm_config_registry", "https://index.example.org/")
    async with start(Environment("node", "llmfun/node"), allowNet="packages") as sandbox:
        local = (
            """echo '{"dependencies": {"greet": "1"}}' > package.json && npm install && node -r greet -e ''"""
        )
        assert await output(sandbox, local) == "hello from npm"
        assert await output(sandbox, "npm install --global greet && cd /tmp && greet") == "hello from npm"


async def test_one_refusal_names_all_that_an_installation_needs(start, served, network, monkeypatch):
    publish_wheel(served)
    monkeypatch.setenv("PIP_INDEX_URL", INDEX)
    mirrors = {"index.example.org": "10.0.0.1", "files.example.org": "10.0.0.2"}
    network.names |= {name: [address] for name, address in mirrors.items()}
    network.routes |= {(address, 443): network.routes[PUBLIC, 443] for address in mirrors.values()}
    install = f"pip install --retries 0 --index-url {INDEX} greet && greet"
    async with start(packageRegistries="files.example.org") as sandbox:
        [note] = (await sandbox.run(Command(install))).notes
    flags = note.rpartition(": ")[2].split()
    assert flags[1::2] == ["packages", *mirrors.values()] and network.dialled == []
    async with start(packageRegistries="files.example.org", allowNet=flags[1::2]) as sandbox:
        assert await output(sandbox, install) == "hello from pip"
