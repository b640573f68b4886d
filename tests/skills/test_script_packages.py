"""Installing a script's packages, with real pip and npm and registries on loopback."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from llmfun.app import App
from llmfun.chat import SessionId
from llmfun.events import Notice, Progress
from llmfun.invocation import Invocation
from llmfun.tools.skills import run_skill_script
from tests.support.archives import wheel
from tests.support.network import forget_host_settings
from tests.support.registries import npm, registry
from tests.support.skills import write_skill
from tests.support.tools import call_tool

pytestmark = pytest.mark.slow
MODULES = {"python-docx": "docx", "acme-internal": "acme_internal", "tabulate": "tabulate"}


def wheels(path, url):
    name = path.split("/")[0]
    stem = f"{name.replace('-', '_')}-1.0"
    if name not in MODULES:
        return None
    if path.endswith(".whl"):
        return wheel(name, "1.0", {f"{MODULES[name]}.py": f"NAME = {name!r}"})
    return f'<a href="{stem}-py3-none-any.whl">x</a>'.encode()


@pytest.fixture
def project(tmp_path, monkeypatch):
    forget_host_settings(monkeypatch)
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def index(project, monkeypatch):
    with registry(wheels, "text/html") as (url, asked):
        monkeypatch.setenv("PIP_INDEX_URL", url)
        yield url, asked


@asynccontextmanager
async def runner(project, events=None, **settings):
    flags = {f"sandboxConfig.{name}": value for name, value in settings.items()}
    async with App(Invocation.load(project, flags=flags)) as app, app.throwaway() as workarea:
        app.bus.subscribe((events if events is not None else []).append)
        context = app.tool_context(workarea, SessionId("20260301-120000-0a1f"))

        async def run(script):
            return (await call_tool(run_skill_script, context, skillName="demo", script=script)).text

        yield run


async def test_setup_installs_known_imports_and_leaves_the_script_offline(project, index):
    url, asked = index
    scripts = {
        "helper.py": "import docx",
        "known.py": "import helper, pytest; print(helper.docx.NAME)",
        "outdated.py": "from docx import gone",
        "unknown.py": "import acme_internal",
        "shadowed.py": "import tabulate",
        "online.sh": f"curl -sf {url}/tabulate/",
    }
    write_skill(project / ".agents/skills/demo", files=scripts)
    (project / "tabulate.py").write_text("")
    events = []
    async with runner(project, events, setup=True) as run:
        assert await run("known") == "Exit code 0.\npython-docx"
        assert "--with 'python-docx<VERSION'" in await run("outdated")
        assert "does not guess" in await run("unknown")
        assert "No module named 'tabulate'" in await run("shadowed")
        assert not (await run("online")).startswith("Exit code 0")
    assert {path.split("/")[1] for path in asked} == {"python-docx"}
    notices = [event.text for event in events if isinstance(event, Notice)]
    assert "Installing packages for demo: python-docx (from its imports)." in notices
    assert "Installed for demo: python-docx 1.0." in notices
    assert any(isinstance(event, Progress) and "python-docx" in event.detail for event in events)

    asked.clear()
    async with runner(project, setup=True) as run:
        assert await run("known") == "Exit code 0.\npython-docx" and not asked


def test_with_opens_the_registries_only_to_what_the_user_named(project, index, home):
    scripts = {
        "plain.py": "import acme_internal, tabulate; print(acme_internal.NAME, tabulate.NAME)",
        "declares.py": "# /// script\n# dependencies = ['python-docx']\n# ///\n",
    }
    write_skill(project / ".agents/skills/demo", files=scripts)
    (settings := home / "settings.yaml").write_text("skillDependencies: {demo: {with: tabulate}}")

    def run(script):
        command = [sys.executable, "-m", "llmfun", "skills", "run", "demo", script, "-c", settings]
        command += ["--pass-env", "PIP_INDEX_URL"]  # So that a refused install also knows no other index.
        return subprocess.run(
            [*command, "--with", "acme-internal"], cwd=project, capture_output=True, text=True
        )

    done = run("plain")
    assert done.stdout == "acme-internal tabulate\n", done
    assert "Packages installed: acme-internal 1.0, tabulate 1.0." in done.stderr
    index[1].clear()
    refused = run("declares")
    assert refused.returncode and "must be started with --setup" in refused.stderr and not index[1]


async def test_node_packages_come_from_package_json_or_else_from_imports(project, monkeypatch):
    saw_project = "test -e /workarea/notes.txt && touch node_modules/saw-project; mkdir node_modules/built"
    scripts = {
        "declared/package.json": json.dumps(
            {"dependencies": {"two": "1"}, "scripts": {"install": saw_project}}
        ),
        "declared/a.mjs": "import 'two'; import fs from 'fs'; const at = `${process.env.SKILL_DIR}/declared`;"
        "console.log(fs.readdirSync(`${at}/node_modules`).join())",
        "b.js": "require('fs'); require('one'); console.log('b')",
        "c.js": "require('one'); require('deep'); console.log('c')",
        "d.js": "require('two')",
    }
    write_skill(project / ".agents/skills/demo", body="npm install one deep", files=scripts)
    (project / "notes.txt").write_text("mine")
    with registry(npm) as (url, _):
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", url)
        async with runner(project, setup=True, image="llmfun/node") as run:
            assert await run("a") == "Exit code 0.\n.package-lock.json,built,deep,two"
            assert [await run("b"), await run("c")] == ["Exit code 0.\nb", "Exit code 0.\nc"]
            assert "does not guess" in await run("d")
