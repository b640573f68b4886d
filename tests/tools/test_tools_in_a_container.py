"""What depends on the toolbox's Python and bash, on a container's limits, or on a real workarea."""

from dataclasses import replace

import pytest
import pytest_asyncio

from llmfun.changes.changeset import ChangeSet
from llmfun.config.schema import Config
from llmfun.environments.catalog import Catalog
from llmfun.errors import SandboxError
from llmfun.project.root import Project
from llmfun.sandbox.base import Command
from llmfun.tools import files
from llmfun.tools.commands import current_date_time, execute_command
from llmfun.tools.edits import search_and_replace
from llmfun.workarea.copied import CopiedWorkarea
from tests.support.sandboxes import open_launcher
from tests.support.tools import call_tool, tool_context

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def context(tmp_path_factory):
    root, data = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("data")
    (root / ".gitignore").write_text("*.log\n")
    (data / "environments.yaml").write_text(
        "version: 1\nenvironments:\n"
        "- {tag: small, config: {type: container, image: llmfun/base, options: {03_r: [--memory, 128m]}}}\n"
    )
    settings = {"defaultEnvironment": "small", "userExecutionEnvironmentsFile": data / "environments.yaml"}
    config = Config.model_validate({"dataDir": data, "sandboxConfig": settings})
    async with open_launcher(data, config=config) as launcher:
        changes = ChangeSet(Project(root, data), data / "state", config)
        workarea = CopiedWorkarea(changes, launcher, Catalog.load(config, root), "main", lambda _: None, True)
        yield tool_context(workarea=workarea, config=config)
        await workarea.close()


async def test_ignored_paths_are_called_out_and_not_searched(context):
    assert "is ignored" in (await call_tool(files.write_file, context, path="x.log", content="pin\n")).text
    assert "is ignored" not in (await call_tool(files.write_file, context, path="x", content="pin\n")).text
    assert (await call_tool(files.grep_files, context, pattern="^pin")).text == "x:1:pin"


async def test_a_name_that_is_not_utf_8_is_spelled_out(context):
    await call_tool(execute_command, context, command=r"mkdir odd; touch odd/$(printf '\377')")
    assert (await call_tool(files.list_directory, context, path="odd")).text == r"odd/\udcff (0)"


async def test_the_toolbox_has_every_module_that_the_tools_import_late(context):
    await call_tool(execute_command, context, command=r"mkdir d; printf '\377\376a\0=\0001\0' > d/a.toml")
    edited = await call_tool(search_and_replace, context, path="d/a.toml", search="1", replace="")
    assert "TOML syntax error" in edited.text
    assert len((await call_tool(files.md5_hash_file, context, path="d/a.toml")).text) == 32
    assert (await call_tool(current_date_time, context)).ok
    assert (await call_tool(files.remove_file, context, path="d", recursive=True)).text == "Removed d."


async def test_commands_run_in_the_toolboxs_bash(context):
    command = "[[ -x $BASH ]] && grep -cxz /.llmfun/bin/bash /proc/$$/cmdline; false | tail"
    text = (await call_tool(execute_command, context, command=command)).text
    assert text == "Exit code 1.\n1\nIn a pipe, `false` exited with 1."


@pytest.mark.parametrize(
    ("line", "variables"),
    [
        ('env | sort; x=é; echo ${#x} "$SHELL" "${LOCPATH-none}" $0 $? $LINENO', {}),
        ("LC_ALL=en_US.UTF-8; [[ a < B ]] && echo sorted; LC_ALL=; [[ a < B ]] || echo back", {}),
        ("cd . && sh -c 'echo $SHLVL; kill -SEGV $$'", {}),
        ("sleep 0 & env | grep -c -e LOCPATH -e ^SHELL", {}),
        ("true \\&& env | grep -c -e LOCPATH -e ^SHELL", {}),
        ("set -e; false && true; echo on; (false; echo no); echo no", {}),
        ("false || cat <<END\n$LINENO\nEND\nnonesuch", {}),
        ("# A comment.", {}),
        ("echo (", {}),
        ("echo | (", {}),
        ("echo $SHELL; printenv SHELL", {"SHELL": "/bin/mine"}),
        ("sh -c 'kill -9 $$'", {}),
        ('printenv "SHLVL" _', {}),
    ],
)
async def test_a_quicker_start_changes_nothing_that_bash_does(context, line, variables):
    sandbox, variables = await context.workarea.sandbox(), {"LINE": line, **variables}
    ours = await sandbox.run(Command(line, variables=variables, prefers_bash=True))
    plain = await sandbox.run(Command('exec /usr/bin/bash --norc -pc "$LINE"', variables=variables))
    assert (ours.exit_code, ours.stdout, ours.stderr) == (plain.exit_code, plain.stdout, plain.stderr)


async def test_the_toolboxs_bash_reads_its_locale_from_the_toolbox(context):
    text = (await call_tool(execute_command, context, command="grep LC_CTYPE /proc/$$/maps; true")).text
    assert text.endswith(" /.llmfun/locale/C.UTF-8/LC_CTYPE")


async def test_a_missing_image_is_announced_before_it_is_made(context, monkeypatch):
    """The image is named on loopback, where no registry listens."""
    absent = replace(context.workarea.current, tag="absent", image="127.0.0.1:9/absent")
    monkeypatch.setattr(context.workarea, "catalog", context.workarea.catalog.with_default(absent))
    events = []
    with pytest.raises(SandboxError):
        await call_tool(
            execute_command, replace(context, emit=events.append), command="true", environmentTag="absent"
        )
    assert "absent, whose image must first be built or pulled" in events[-1].text
    assert not await context.workarea.lacks_image("base")


async def test_running_out_of_memory_is_told_from_a_timeout(context):
    result = await call_tool(execute_command, context, command="python3 -c \"b'x' * 2**30\"")
    assert not result.ok
    assert result.text.startswith("Out of memory")
