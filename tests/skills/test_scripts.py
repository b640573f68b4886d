"""Skills in real containers, through the tools that the model calls."""

import hashlib
from contextlib import asynccontextmanager

import pytest

from llmfun.app import App
from llmfun.chat import SessionId
from llmfun.evals.bench import Benches
from llmfun.invocation import Invocation
from llmfun.setup.cache import SetupCache
from llmfun.skills.dependencies import declared_for_python
from llmfun.skills.files import SkillFile
from llmfun.skills.library import Skills
from llmfun.skills.old_packages import old_key, old_name
from llmfun.skills.runtime import Needs, with_interpreters
from llmfun.skills.scripts import environment_for
from llmfun.tools.skills import load_skill, run_skill_script
from llmfun_worker.protocol import CachePackRequest
from tests.support.archives import wheel
from tests.support.loopback import serving_folder
from tests.support.sandboxes import output_of
from tests.support.skills import write_skill
from tests.support.tools import call_tool

ENVIRONMENTS = """
environments:
  - {tag: marked, config: {image: llmfun/base, envVars: {MARK: marked}}}
  - tag: prepared
    setup: |
      own=$(python3 -m site --user-site)/own-1.dist-info
      mkdir -p $own && printf 'Name: own\\nVersion: 1' > $own/METADATA
    config: {image: llmfun/base}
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


async def test_scripts_find_their_siblings_and_the_skills_own_files(skills):
    project = skills.parent.parent
    (project / "scripts").mkdir()
    (project / "scripts/__init__.py").write_text("raise SystemExit('the project has a package of this name')")
    files = {
        "scripts/utils.py": "WORD = 'sibling'",
        "scripts/beside.py": "import utils; print(utils.WORD)",
        "scripts/from_top.py": "from scripts.utils import WORD; print(WORD)",
        "scripts/relative.py": "import sys; from .utils import WORD; print(WORD, __name__, sys.argv[1:])",
        "scripts/upwards.py": "from ..core.far import WORD; print(WORD)",
        "scripts/elsewhere.py": "import far; print(far.WORD)",
        "scripts/show.py": "import sys; print(*(open(path).read() for path in sys.argv[1:]))",
        "core/far.py": "WORD = 'far'",
        "core/__main__.py": "from . import far; print(far.WORD)",
        "assets/a.txt": "asset",
        "assets/both.txt": "the skill's",
        "references/more.md": "python3 scripts/show.py assets/a.txt",
    }
    (project / "assets").mkdir()
    (project / "assets/both.txt").write_text("the project's")
    write_skill(skills / "my-demo", body="python3 -m scripts.from_top\nsh references/more.md", files=files)
    expected = {
        ("beside",): "sibling",
        ("scripts.from_top",): "sibling",
        ("relative.py", "-x"): "sibling __main__ ['-x']",
        ("upwards",): "far",
        ("elsewhere",): "far",
        ("core",): "far",
        ("show", "assets/a.txt", "assets/both.txt"): "asset the project's",
    }
    async with tools(skills) as context:
        for (script, *args), text in expected.items():
            ran = await call_tool(run_skill_script, context, skillName="my-demo", script=script, args=args)
            assert ran.text == f"Exit code 0.\n{text}", script
        commands = (await call_tool(load_skill, context, skillName="my-demo")).text.partition("\n\n")[2]
        sandbox = await context.workarea.sandbox()
        assert await output_of(sandbox, f"rm -r scripts\n{commands}") == "sibling\nasset\n"


async def test_what_a_script_lacks_is_named_with_the_flag_that_supplies_it(skills):
    cases = {
        "known.py": ("import docx", "With --setup", "--with python-docx"),
        "listed.py": ("# /// script\n# dependencies = []\n# ///\nimport docx", "dependencies lacks it"),
        "unknown.py": ("import acme_internal", "does not guess", "skillDependencies.demo.with"),
        "program.py": ("import subprocess; subprocess.run(['soffice'])", "--package libreoffice"),
        "other.py": ("import subprocess; subprocess.run(['acme-tool'])", "acme-tool is", "--package NAME"),
        "shell.sh": ("pdftoppm -v", "--package poppler-utils", "skillDependencies.demo.packages"),
        "node.js": ("1", "--setup or --env node"),
        "newer.py": ("# /// script\n# requires-python = '>=3.13'\n# ///\n1/0", "Python >=3.13. With --setup"),
        "web.sh": ('echo "Executable doesn\'t exist at ms-playwright"; false', "--package chromium"),
        "cwd.py": ("open('scripts/cwd.py')", "$SKILL_DIR/scripts/cwd.py"),
    }
    files = {f"scripts/{name}": source for name, (source, *_) in cases.items()}
    write_skill(skills / "demo", files=files | {"scripts/data.py": "open('absent')"})
    async with tools(skills) as context:
        for script, (_, *advice) in cases.items():
            text = (await call_tool(run_skill_script, context, skillName="demo", script=script)).text
            assert all(part in text for part in advice), text
        text = (await call_tool(run_skill_script, context, skillName="demo", script="data")).text
        assert text.endswith("No such file or directory: 'absent'")


async def test_a_skill_gets_its_own_system_packages_and_interpreters(skills):
    write_skill(skills / "demo", header="metadata: {llmfun-environment: marked}")
    settings = {"skillDependencies": {"demo": {"packages": "jq"}, "other": {"packages": "bc"}}}
    async with tools(skills, settings) as context:
        workarea = context.workarea
        own = environment_for(context.service(Skills).get("demo"), workarea)
        assert (own.packages, own.variables["MARK"]) == (("jq",), "marked")
        assert workarea.catalog.get(own.tag) == own and not workarea.current.packages

        async def toolchains(text):
            needs = Needs.read("a", "", {"a": SkillFile(text.encode())}, setup=True)
            return [*map(str, (await with_interpreters(await workarea.sandbox(), needs)).toolchains)]

        block = "# /// script\n# requires-python = '{}'\n# ///\n".format
        assert await toolchains(block(">=3.9")) == []
        assert await toolchains(block(">=3.13") + "npx tool") == ["node", "python 3.13"]


async def test_packages_that_an_earlier_release_cached_still_need_no_network(skills):
    script = "# /// script\n# dependencies = ['kept']\n# ///\nimport kept"
    file = write_skill(skills / "demo", files={"a.py": script}) / "SKILL.md"
    async with tools(skills) as context:
        sandbox, files = await context.workarea.sandbox(), {"a.py": SkillFile(script.encode())}
        name = old_name(file, key := old_key(declared_for_python("a.py", files), files, sandbox.image_id))
        venv = f"python3 -m venv --without-pip ~/{name} && cd ~/{name}/lib/*/site-packages"
        await output_of(sandbox, f"{venv} && echo 'print(1)' > kept.py")
        folder = hashlib.sha256(ascii(file).encode()).hexdigest()[:20]
        cache = SetupCache(context.workarea.changes.project.store_dir / "skill-packages" / folder, key)
        await cache.save(sandbox, CachePackRequest(whole=[f"home/{name}"], added=False))
        await output_of(sandbox, f"rm -r ~/{name}")
        ran = await call_tool(run_skill_script, context, skillName="demo", script="a")
    assert ran.text == "Exit code 0.\n1" and not cache.folder.exists()


@pytest.mark.slow
async def test_a_package_that_the_environments_setup_installed_needs_no_network(skills, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    write_skill(skills / "demo", files={"a.py": "print(1)", "requirements.txt": "own"})
    flags = {"sandboxConfig.defaultEnvironment": "prepared", "sandboxConfig.passEnv": ["PIP_NO_INDEX"]}
    async with tools(skills, flags) as context:
        ran = await call_tool(run_skill_script, context, skillName="demo", script="a")
    assert ran.text == "Exit code 0.\n1"


@pytest.fixture
def wheel_server(tmp_path):
    made = wheel("greeting", "1", {"greeting.py": "TEXT = 'hello from a wheel'"})
    (tmp_path / "greeting-1-py3-none-any.whl").write_bytes(made)
    with serving_folder(tmp_path) as port:
        yield f"127.0.0.1:{port}"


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
    # An agent under evaluation has stores of its own, except for this cache.
    invocation = Invocation.load(skills.parent.parent, flags={"sandboxConfig.defaultEnvironment": "python"})
    async with Benches(invocation, lambda _: None) as benches, benches.open({}) as bench:
        bench.app.skills = App(invocation).skills
        context = bench.app.tool_context(bench.workarea, SessionId("20260301-120000-0a1f"))
        cached = await call_tool(run_skill_script, context, skillName="demo", script="greet.py")
    assert cached.text == "Exit code 0.\nhello from a wheel"
