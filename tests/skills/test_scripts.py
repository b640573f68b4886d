"""Skills in real containers, through the tools that the model calls."""

import zipfile
from contextlib import asynccontextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from llmfun.app import App
from llmfun.chat import SessionId
from llmfun.invocation import Invocation
from llmfun.skills.dependencies import dependencies_of
from llmfun.skills.files import SkillFile
from llmfun.tools.skills import load_skill, run_skill_script
from tests.support.sandboxes import output_of
from tests.support.skills import write_skill
from tests.support.tools import call_tool

ENVIRONMENTS = """
environments:
  - {tag: marked, config: {image: llmfun/base, envVars: {MARK: marked}}}
  - {tag: online, allowNet: [example.org], config: {image: llmfun/base}}
"""


@pytest.fixture
def skills(tmp_path, home):
    (home / "config/llmfun").mkdir(parents=True)
    (home / "config/llmfun/execution_environments.yaml").write_text(ENVIRONMENTS)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/notes.txt").write_text("mine")
    return tmp_path / "project/.agents/skills"


@asynccontextmanager
async def tools(skills, flags=None):
    async with App(Invocation.load(skills.parent.parent, flags=flags)) as app, app.throwaway() as workarea:
        yield app.tool_context(workarea, SessionId("20260301-120000-0a1f"))


async def test_a_loaded_skill_is_runnable_and_stays_out_of_the_diff(skills):
    files = {
        "scripts/hello": "#!/bin/sh\necho hello",
        "scripts/windows.sh": 'echo "$MARK $1" > made.txt\r\ncat "$SKILL_DIR/assets/a.txt"\r\nexit 3\r\n',
        "assets/a.txt": "asset",
    }
    write_skill(skills / "demo", header="metadata: {llmfun-environment: marked}", body="Steps.", files=files)
    async with tools(skills) as context:
        loaded = await call_tool(load_skill, context, skillName="demo")
        assert loaded.text.endswith("Steps.") and "scripts/hello" in loaded.text and loaded.notes["keep"]
        sandbox = await context.workarea.sandbox()
        assert await output_of(sandbox, ".llmfun/skills/demo/scripts/hello") == "hello\n"

        ran = await call_tool(run_skill_script, context, skillName="demo", script="windows", args=["$(a) b"])
        assert ran.text == "Exit code 3.\nasset"
        await context.workarea.checkpoint()
        assert context.workarea.changes.changed_paths() == ("made.txt",)
        assert context.workarea.changes.read("made.txt") == b"marked $(a) b\n"

        blocked = await call_tool(load_skill, context, skillName="demo", destDir="notes.txt")
        assert blocked.ok and "not copied" in blocked.text and blocked.text.endswith("Steps.")
        assert await output_of(await context.workarea.sandbox(), "cat notes.txt") == "mine"


@pytest.mark.parametrize(
    ("environment", "flags", "script", "refusal"),
    [
        ("online", {}, "run.sh", "A project cannot select"),
        ("host", {"sandboxConfig.allowHostEnvironment": True}, "run.sh", "A project cannot select"),
        ("absent", {}, "run.sh", "There is no environment"),
        (
            "''",
            {"sandboxConfig.allowHostEnvironment": True, "sandboxConfig.defaultEnvironment": "host"},
            "run.sh",
            "only in a container",
        ),
        ("base", {}, "../../notes.txt", "has no script"),
    ],
)
async def test_a_script_is_refused_what_the_user_did_not_allow(skills, environment, flags, script, refusal):
    write_skill(
        skills / "demo", header=f"metadata: {{llmfun-environment: {environment}}}", files={"run.sh": "true"}
    )
    async with tools(skills, flags) as context:
        result = await call_tool(run_skill_script, context, skillName="demo", script=script)
    assert not result.ok and refusal in result.text


def test_an_inline_block_beats_the_nearest_requirements_file():
    block = b'# /// script\r\n# dependencies = [\r\n#   "rich>=13",\r\n# ]\r\n#\r\n# ///\r\n'
    files = {
        "scripts/a.py": SkillFile(block),
        "scripts/b.py": SkillFile(b""),
        "requirements.txt": SkillFile(b"one"),
    }
    assert dependencies_of("scripts/a.py", files).pip_arguments == ("--", "rich>=13")
    plain = dependencies_of("scripts/b.py", files)
    assert plain.folder == "." and plain != dependencies_of(
        "scripts/b.py", files | {"requirements.txt": SkillFile(b"two")}
    )
    assert (
        dependencies_of("scripts/b.py", files | {"scripts/requirements.txt": SkillFile(b"")}).folder
        == "scripts"
    )


@pytest.fixture
def wheel_server(tmp_path):
    with zipfile.ZipFile(tmp_path / "greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello from a wheel'")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr(
            "greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.slow
async def test_dependencies_install_only_through_the_allowlist_and_then_come_from_the_cache(
    skills, wheel_server
):
    requirement = f"greeting @ http://{wheel_server}/greeting-1-py3-none-any.whl"
    script = f"# /// script\n# dependencies = ['{requirement}']\n# ///\nimport greeting\nprint(greeting.TEXT)"
    write_skill(skills / "demo", files={"scripts/greet.py": "#!/usr/bin/env -S uv run --script\n" + script})

    (skills.parent.parent / "venv.py").write_text("raise SystemExit('not the standard library')")

    async def greet(*allowed):
        async with tools(skills, {"sandboxConfig.allowNet": list(allowed)}) as context:
            result = await call_tool(run_skill_script, context, skillName="demo", script="greet.py")
            await context.workarea.checkpoint()
            assert context.workarea.changes.changed_paths() == ()
            return result.text

    assert "--allow-net packages" in await greet()
    assert await greet(wheel_server) == "Exit code 0.\nhello from a wheel"
    assert await greet() == "Exit code 0.\nhello from a wheel"
