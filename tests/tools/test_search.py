"""grepFiles on a real workarea: with the toolbox's ripgrep, in place, and on a host with only grep."""

import asyncio
import json
import re
import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest
import pytest_asyncio

from llmfun.changes.changeset import ChangeSet
from llmfun.config.schema import Config
from llmfun.environments.catalog import Catalog
from llmfun.project.root import Project
from llmfun.tools import files
from llmfun.tools.commands import execute_command
from llmfun.workarea.copied import CopiedWorkarea
from llmfun.workarea.in_place import InPlaceWorkarea
from llmfun_worker.files.blocks import block_length
from llmfun_worker.files.walk_cache import WalkCache
from tests.support.projects import Link, commit
from tests.support.sandboxes import open_launcher
from tests.support.tools import call_tool, tool_context

pytestmark = pytest.mark.asyncio(loop_scope="module")

FOUND = [
    ".github/ci.yml",
    "app/[id].tsx",
    "my docs/a.md",
    "pkg/venv/make.py",
    "src/a.py",
    "src/deep/b.py",
    "src/skipped.js",
    "tools/release.sh",
    "web/node_modules/kept.js",
]
CELL = {
    "cell_type": "code",
    "source": ["x = 1\n", 'import "cell"'],
    "outputs": [{"data": {"image/png": "cell"}}],
}
TRACKED = {
    **dict.fromkeys(FOUND, b"needle\n"),
    ".gitignore": b"tools/*\nbuild/\n",
    ".ignore": b"*.js\n",
    "blob": b"\0needle\n",
    "wide": "é=1;".encode() * 9000 + b"late(7);" + b"b=2;" * 200 + b"\n",
    "dos": b"straw\r\nSTRAW\r\n",
    "many": b"hay\n" * 100_000,
    "latin": b"caf\xe9 bean\n",
    "code": b"".join(b"item[%d] = f(a|b)\n" % number for number in range(1, 9)),
    "n.ipynb": json.dumps({"cells": [CELL]}, indent=1).encode(),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["copied", "in place", "no ripgrep"])
async def context(request, tmp_path_factory):
    root, data, programs = (tmp_path_factory.mktemp(name) for name in ("project", "data", "programs"))
    commit(root, {**TRACKED, "link": Link("src/a.py")})
    for name in ("grep", "sh", "git", "mkdir", "rm"):
        (programs / name).symlink_to(shutil.which(name))
    on_host = request.param == "no ripgrep"
    settings = {"defaultEnvironment": "host" if on_host else "base", "allowHostEnvironment": on_host}
    config = Config.model_validate({"dataDir": data, "sandboxConfig": settings})
    kind = InPlaceWorkarea if request.param == "in place" else CopiedWorkarea
    async with open_launcher(data, config=config) as launcher:
        changes = ChangeSet(Project(root, data), data / "state", config)
        workarea = kind(changes, launcher, Catalog.load(config, root), "main", lambda _: None, True)
        context = tool_context(workarea=workarea, config=config)
        with pytest.MonkeyPatch.context() as patch:
            if on_host:
                patch.setenv("PATH", str(programs))
            ignored = "mkdir build node_modules; echo needle > build/out; echo needle > node_modules/m.js"
            await call_tool(execute_command, context, command=ignored)
        await workarea.checkpoint()
        yield context
        await workarea.close()


async def grep(context, pattern, /, **arguments):
    return (await call_tool(files.grep_files, context, pattern=pattern, **arguments)).text.splitlines()


async def test_paths_and_globs_are_taken_as_people_write_them(context):
    python = ["src/a.py", "src/deep/b.py"]
    for arguments, names in [
        ({}, FOUND),
        ({"path": ""}, FOUND),
        ({"path": "/workarea/"}, FOUND),
        ({"path": "./tools/"}, ["tools/release.sh"]),
        ({"path": "build"}, ["build/out"]),
        ({"path": "node_modules"}, ["node_modules/m.js"]),
        ({"path": "/workarea/src/a.py"}, ["src/a.py"]),
        ({"path": "src/*.py"}, python),
        ({"path": "/workarea/src/**/*.py"}, python),
        ({"path": "*/deep/*.py"}, ["src/deep/b.py"]),
        ({"path": "*.sh"}, ["tools/release.sh"]),
        ({"path": "src\\deep"}, ["src/deep/b.py"]),
        ({"path": "my docs"}, ["my docs/a.md"]),
        ({"path": "src/a.py, tools"}, ["src/a.py", "tools/release.sh"]),
        ({"path": "{pkg,tools}"}, ["pkg/venv/make.py", "tools/release.sh"]),
        ({"path": "app/[id].tsx"}, ["app/[id].tsx"]),
        ({"glob": "app/[id].tsx"}, ["app/[id].tsx"]),
        ({"glob": "*.{md, sh}"}, ["my docs/a.md", "tools/release.sh"]),
        ({"glob": "*.md *.sh"}, ["my docs/a.md", "tools/release.sh"]),
        ({"glob": "src/**.py"}, python),
        ({"glob": ".yml"}, [".github/ci.yml"]),
        ({"glob": "*.py,!pkg/**"}, python),
        ({"glob": "/workarea/src/**/*.py"}, python),
        ({"path": "src", "glob": "deep/*.py"}, ["src/deep/b.py"]),
        ({"path": "src", "recursive": False}, ["src/a.py", "src/skipped.js"]),
    ]:
        assert await grep(context, "needle", **arguments) == [f"{name}:1:needle" for name in names], arguments


async def test_a_search_of_nothing_is_not_called_a_miss(context):
    assert "No file fits" in (await grep(context, "needle", glob="*.rs"))[0]
    assert "scr does not exist" in (await grep(context, "needle", path="scr/*.py"))[0]
    assert "outside the project" in (await grep(context, "needle", path="../*"))[0]
    assert "over 200 globs" in (await grep(context, "needle", glob="{a,b}" * 30))[0]
    assert "not valid" in (await grep(context, "nonesuch("))[0]


async def test_files_made_and_removed_since_the_checkpoint_count(context):
    await call_tool(files.write_file, context, path="new/a", content="fresh\n")
    assert await grep(context, "fresh") == ["new/a:1:fresh"]
    await context.workarea.checkpoint()
    await call_tool(files.remove_file, context, path="new", recursive=True)
    assert await grep(context, "fresh") == ["No matches. Ignored and binary files were not searched."]


async def test_a_match_far_along_a_line_is_shown(context):
    (line,) = await grep(context, r"late\(\d")
    assert line.startswith("wide:1:[line cut; match at byte 45001] é=1;")
    assert "é=1;late(7);b=2;" in line and len(line) < 360


async def test_patterns_are_read_as_they_were_meant(context):
    assert await grep(context, "bean") == ["latin:1:caf\ufffd bean"]
    assert await grep(context, r"(?<=\[)8") == ["code:8:item[8] = f(a|b)"]
    note, line = await grep(context, "item[3]")
    assert "plain text" in note and line == "code:3:item[3] = f(a|b)"
    note, line = await grep(context, r"nonesuch\|bean")
    assert "taken as |" in note and line.startswith("latin:1:")
    assert (await grep(context, r"\<bean\>"))[-1].startswith("latin:1:")
    assert "cannot span lines" in (await grep(context, r"b\)\nitem"))[0]


async def test_a_pattern_can_ignore_case_and_look_like_a_flag(context):
    assert await grep(context, "(?i)stra+w") == ["dos:1:straw", "dos:2:STRAW"]
    assert await grep(context, "--version") == ["No matches. Ignored and binary files were not searched."]


async def test_ripgrep_ends_a_line_before_its_carriage_return(context, request):
    if "no ripgrep" in request.node.name:
        pytest.skip("Plain grep takes the carriage return as part of the line.")
    assert await grep(context, "straw$") == ["dos:1:straw"]


async def test_a_broken_expression_is_taken_as_text_and_a_broken_glob_is_refused(context):
    note, line = await grep(context, "8] = f(")
    assert "plain text" in note and line == "code:8:item[8] = f(a|b)"
    assert not (await call_tool(files.grep_files, context, pattern="x", glob="[")).ok


async def test_matches_and_columns_are_capped(context):
    lines = await grep(replace(context, result_bytes=600), "hay")
    assert len("\n".join(lines)) <= 600
    assert lines[-1].startswith(f"[{len(lines) - 1} of over ")
    (wide,) = await grep(context, "é=1")
    assert wide.startswith("wide:1:é=1;") and wide.endswith(" [line cut]")


async def test_a_long_result_names_each_path_once_and_can_have_context(context):
    lines = await grep(context, r"\[[25]\]", path="code", context=1)
    assert [line.partition("item")[0] for line in lines] == ["code-1-", " 2:", " 3-", " 4-", " 5:", " 6-"]
    *lines, note = await grep(context, r"\[[27]\]", path="code", context=1, maxResults=1)
    assert [line.partition("item")[0] for line in lines] == ["code-1-", " 2:", " 3-"]
    *lines, note = await grep(context, "item|needle", maxResults=4)
    assert len(lines) == 4 and note.startswith("[4 of 17 matches in 10 files.")
    assert len("\n".join(await grep(replace(context, result_bytes=400), "item", context=3))) <= 400


async def test_context_can_be_on_one_side_and_gaps_are_marked(context):
    lines = await grep(context, r"\[[25]\]", path="code", after=1)
    assert [line.partition("item")[0] for line in lines] == ["code:2:", "code-3-", "--", "code:5:", "code-6-"]


BLOCKS = (
    """\
class A:
    def one(
        self,
    ) -> int:  # The signature ends.
        x = 1

        return x

    def other(self):
        pass
def two(): return 2
int three(void)
{
\treturn 3;
}
{ after }
def long():
"""
    + "    pass\n" * 300
)


async def test_a_block_is_the_body_below_a_match_and_no_more(context):
    await call_tool(files.write_file, context, path="blocks.txt", content=BLOCKS)
    try:
        lines = await grep(context, "def one|def two|int three", path="blocks.txt", block=True)
        numbers = [re.search(r"\d+|--", line)[0] for line in lines]
        assert numbers == ["2", "3", "4", "5", "6", "7", "--", "11", "12", "13", "14", "15"]
        *lines, note = await grep(context, "def long", path="blocks.txt", block=True)
        assert len(lines) == 201 and note.startswith("[A block is cut")
        *lines, note = await grep(replace(context, result_bytes=500), "def long", block=True)
        assert len(lines) < 201 and note.startswith("[A block is cut")
    finally:
        await call_tool(files.remove_file, context, path="blocks.txt")


@pytest.mark.parametrize(
    "block",
    [
        b"fn f<T>(\n    a: T,\n) -> T\nwhere\n    T: Copy,\n{\n    a\n}",
        b"int f(\n    int a\n)\n{\n#ifdef A\n    a++;\n#endif\n    return a;\n}",
        b"def f():\n    a = 1\n# a = 2\n    return a",
    ],
)
async def test_a_block_outlasts_a_long_signature_and_a_comment_at_the_margin(block):
    head, *body = block.splitlines()
    assert block_length(head, [*body, b"", b"// The next one.", b"next", b"    more"]) == len(body)


async def test_a_notebook_is_searched_as_read_file_shows_it(context):
    assert await grep(context, '^import "cell') == ['n.ipynb:3:import "cell"']
    read = await call_tool(files.read_file, context, path="n.ipynb", startLine=3, count=1)
    assert '3→import "cell"' in read.text


async def test_a_search_sees_each_change_of_names_and_rules_since_the_last(context, request):
    heeds_new_rules = "no ripgrep" not in request.node.name
    notebook = json.dumps({"cells": [{**CELL, "source": ["thorn"]}]})
    for line, names in [
        ("mkdir -p new/empty new/.git/info; echo thorn > new/a; echo thorn > new/b", "a b"),
        (": > new/.gitignore; : > new/.git/info/exclude", "a b"),
        (f"echo '{notebook}' > new/empty/n.ipynb", "a b empty/n.ipynb"),
        ("echo empty >> new/.gitignore", "a b"),
        ("echo b >> new/.git/info/exclude", "a"),
        (": > new/.gitignore; : > new/.git/info/exclude", "a b empty/n.ipynb"),
        ("rm new/a; mkdir new/a", "b empty/n.ipynb"),
    ]:
        await call_tool(execute_command, context, command=line)
        await asyncio.sleep(0.05)  # A folder that has only just changed is never cached.
        if heeds_new_rules or not line.startswith(("echo empty", "echo b")):
            for arguments in ({}, {"glob": "new/**"}):
                found = [row.partition(":")[0] for row in await grep(context, "^thorn", **arguments)]
                assert found == [f"new/{name}" for name in names.split()], line
    await call_tool(execute_command, context, command="rm -r new")


async def test_an_unchanged_folder_is_walked_once_unless_it_is_too_large_to_survey(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    await asyncio.sleep(0.05)
    for max_folders, expected in [(3, 1), (2, 3)]:
        cache, walk = WalkCache(), Mock(return_value={"a/b/c"})
        assert [cache.files(str(tmp_path), walk, max_folders) for _ in range(3)] == [{"a/b/c"}] * 3
        assert walk.call_count == expected
