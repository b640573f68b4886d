import os
import re
from dataclasses import replace

import pytest

from llmfun.config.schema import Config
from llmfun.errors import ToolError
from llmfun.tools import files
from llmfun.tools.encoding import base64_decode, base64_encode, md5_hash
from llmfun.tools.worker_calls import read_bytes
from tests.support.tools import call_tool

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.mark.parametrize(
    ("data", "arguments", "text"),
    [
        (b"a\n\nc", {}, "1→a\n2→\n3→c"),
        (b"\xef\xbb\xbfa\r\nb\x0cc\r\n", {"appendLoc": False}, "a\nb\fc"),
        (b"\xfc\n", {}, "1→ü"),
        ("å\r\nb".encode("utf-16"), {"startLine": -1}, "2→b"),
        (b"a\nb\nc\nd", {"startLine": 2, "count": 1}, "2→b\n[Lines 2-2 of 4. For more, use startLine 3.]"),
        (b"", {}, "(The file is empty.)"),
    ],
)
async def test_read_file(workarea, in_worker, data, arguments, text):
    (workarea / "a").write_bytes(data)
    assert (await call_tool(files.read_file, in_worker, path="a", **arguments)).text == text


async def test_following_the_advice_reads_a_whole_file_in_capped_pages(workarea, in_worker):
    lines = [f"é{n}" * (n % 9) for n in range(300)]
    (workarea / "a").write_text("\n".join(lines))
    context, start, seen = replace(in_worker, result_bytes=600), 1, []
    while start:
        text = (await call_tool(files.read_file, context, path="a", startLine=start)).text
        assert len(text.encode()) <= 600
        seen += re.findall(r"(?m)^\d+→(.*)", text)
        start = int(more[1]) if (more := re.search(r"of 300\. For more, use startLine (\d+)", text)) else 0
    assert seen == lines


async def test_a_file_that_does_not_fit_gives_its_start_and_an_outline(workarea, in_worker):
    source = "".join(f"class C{n}:\n    def m(self):\n" + "        x = 1\n" * 98 for n in range(40))
    (workarea / "a.py").write_text(source)
    text = (await call_tool(files.read_file, in_worker, path="a.py")).text
    assert text.startswith("1→class C0:") and text.endswith("\n3901 class C39\n3902  def m")
    assert "of 4000. For more, use startLine" in text and len(text) < 5000
    for name, arguments in (("a.py", {"startLine": 1}), ("a.txt", {})):
        (workarea / name).write_text(source)
        assert len((await call_tool(files.read_file, in_worker, path=name, **arguments)).text) > 25_000


@pytest.mark.parametrize(
    ("name", "part", "entry"),
    [
        ("a.md", "## Use\n````sh\n```\n# a comment\n````\n", "## Use"),
        ("a.py", 'def real():\n    """As in:\n\n    def example():\n    """\n', "def real"),
        ("a.ts", "export const load = async (a) => {\n  const n = (1);\n", "const load"),
        ("a.rb", "def empty?\n", "def empty?"),
    ],
)
async def test_an_outline_has_real_definitions_and_no_examples(workarea, in_worker, name, part, entry):
    (workarea / name).write_text((part + "filler text\n" * 100) * 40)
    outline = (await call_tool(files.read_file, in_worker, path=name)).text.partition("incomplete.]\n")[2]
    assert {line.partition(" ")[2] for line in outline.splitlines()} == {entry}


async def test_a_line_longer_than_the_cap_is_cut_and_says_so(workarea, in_worker):
    (workarea / "a").write_text("é" * 1_000_000 + "\nb\n")
    text = (await call_tool(files.read_file, replace(in_worker, result_bytes=600), path="a")).text
    assert len(text.encode()) <= 600
    assert text.startswith("1→éé")
    assert "Line 1 is cut" in text
    assert text.endswith("use startLine 2.]")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"path": "main.py"}, "Did you mean src/main.py?"),
        ({"path": "src/mian.py"}, "Paths that exist: src/main.py"),
        ({"path": "src"}, "is a folder. Read one of its files:\nsrc/main.py (2)"),
        ({"path": "src/main.py/x"}, "Part of the path is a file"),
        ({"path": "src/main.py", "startLine": 9}, "ends at line 1"),
        ({"path": "blob"}, "binary"),
        ({"path": "pipe"}, "not a regular file"),
        ({"path": "loop"}, "symbolic links"),
        ({"path": "a\0"}, "NUL"),
    ],
)
async def test_failed_read_spells_out_the_recovery(workarea, in_worker, arguments, said):
    (workarea / "src").mkdir()
    (workarea / "src/main.py").write_text("x\n")
    (workarea / "blob").write_bytes(b"\0\1")
    (workarea / "loop").symlink_to("loop")
    os.mkfifo(workarea / "pipe")
    result = await call_tool(files.read_file, in_worker, **arguments)
    assert not result.ok and result.text.startswith("error: ")
    assert said in result.text


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (files.read_file, {}),
        (files.write_file, {"content": "x"}),
        (files.remove_file, {}),
        (files.list_directory, {}),
        (files.grep_files, {"pattern": "."}),
        (files.md5_hash_file, {}),
    ],
)
async def test_paths_outside_the_workarea_are_refused(workarea, in_worker, tmp_path, tool, arguments):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    (workarea / "out").symlink_to(tmp_path)
    for path in (str(canary), os.path.relpath(canary, workarea), "out/canary", f"/workarea/{canary}"):
        result = await call_tool(tool, in_worker, path=path, **arguments)
        assert not result.ok
        assert "outside the project" in result.text
    assert canary.read_text() == "secret"


async def test_write_makes_folders_and_takes_the_path_that_commands_print(workarea, in_worker):
    result = await call_tool(files.write_file, in_worker, path="/workarea/d/e/a", content="é\n")
    (workarea / "usual").touch()
    assert result.text == "Created d/e/a (3 bytes)."
    assert result.diff.endswith("@@ -0,0 +1 @@\n+é\n")
    assert (workarea / "d/e/a").read_text() == "é\n"
    assert (workarea / "d/e/a").stat().st_mode == (workarea / "usual").stat().st_mode


async def test_rewrite_keeps_the_files_form_and_says_so(workarea, in_worker):
    (workarea / "a").write_bytes(b"\xef\xbb\xbfa\r\n")
    result = await call_tool(files.write_file, in_worker, path="a", content="1→b\n2→c\n")
    assert (workarea / "a").read_bytes() == b"\xef\xbb\xbfb\r\nc\r\n"
    assert "line numbers were left out" in result.text
    assert "keeps its encoding and line endings" in result.text


async def test_read_only_file_is_not_replaced(workarea, in_worker):
    (workarea / "a").write_text("old")
    (workarea / "a").chmod(0o444)
    result = await call_tool(files.write_file, in_worker, path="a", content="new")
    assert "chmod" in result.text
    assert (workarea / "a").read_text() == "old"


async def test_writing_an_ignored_path_says_so_even_through_a_link(workarea, in_worker):
    async def is_undelivered(path):
        return path.endswith(".log")

    in_worker.workarea.is_undelivered = is_undelivered
    (workarea / "link").symlink_to("a.log")
    for path, ignored in (("a.log", True), ("link", True), ("a.txt", False)):
        result = await call_tool(files.write_file, in_worker, path=path, content="x")
        assert ("is ignored" in result.text) is ignored


async def test_remove_takes_a_link_itself_and_a_full_folder_only_when_told(workarea, in_worker):
    (workarea / "d").mkdir()
    (workarea / "d/a").touch()
    (workarea / "link").symlink_to("d")
    await call_tool(files.remove_file, in_worker, path="link/", recursive=True)
    assert "Set recursive" in (await call_tool(files.remove_file, in_worker, path="d")).text
    assert not (await call_tool(files.remove_file, in_worker, path="d/..", recursive=True)).ok
    assert sorted(path.name for path in workarea.rglob("*")) == ["a", "d"]
    await call_tool(files.remove_file, in_worker, path="d", recursive=True)
    assert not list(workarea.iterdir())


async def test_listing_shows_kinds_and_keeps_the_top_when_cut(workarea, in_worker):
    for path in ("a/deep", "node_modules/x", "z"):
        (workarea / path).parent.mkdir(exist_ok=True)
        (workarea / path).write_text("12")
    (workarea / "link").symlink_to("a")
    top = ["a/", "link -> a", "node_modules/ (not entered)", "z (2)"]
    whole = await call_tool(files.list_directory, in_worker, recursive=True)
    assert whole.text.splitlines() == sorted([*top, "a/deep (2)"])
    limited = replace(in_worker, config=Config.model_validate({"toolLimits": {"maxDirEntries": 4}}))
    *entries, note = (await call_tool(files.list_directory, limited, recursive=True)).text.splitlines()
    assert entries == top
    assert "Cut after 4 entries" in note


async def test_a_listing_takes_a_glob(workarea, in_worker):
    (workarea / "a.py").mkdir()
    for path in ("a.py/b.py", "a.py/c.txt"):
        (workarea / path).touch()
    assert (await call_tool(files.list_directory, in_worker, glob="**/*.py")).text == "a.py/b.py (0)"
    assert "No file fits" in (await call_tool(files.list_directory, in_worker, glob="*.rs")).text


async def test_count_and_hash(workarea, in_worker):
    (workarea / "a").write_text("abc")
    digest = "900150983CD24FB0D6963F7D28E17F72"
    assert (await call_tool(files.count_lines_in_file, in_worker, path="a")).text == "1"
    assert (await call_tool(files.md5_hash_file, in_worker, path="a")).text == digest
    assert (await call_tool(md5_hash, in_worker, data="abc")).text == digest


async def test_base64(in_worker):
    assert (await call_tool(base64_encode, in_worker, data="é???")).text == "w6k/Pz8="
    assert (await call_tool(base64_decode, in_worker, data="w6k_\nPz8")).text == "é???"
    assert "not Base64" in (await call_tool(base64_decode, in_worker, data="ab!d")).text
    assert "not text" in (await call_tool(base64_decode, in_worker, data="/w==")).text
    long = await call_tool(base64_encode, replace(in_worker, result_bytes=300), data="x" * 3000)
    assert len(long.text) <= 300
    assert "the whole is 4,000 bytes" in long.text


async def test_read_bytes_gives_a_whole_file_or_refuses(workarea, in_worker):
    data = bytes(range(256)) * 12_000
    (workarea / "a").write_bytes(data)
    assert await read_bytes(in_worker, "a", len(data)) == data
    with pytest.raises(ToolError, match="over the limit"):
        await read_bytes(in_worker, "a", len(data) - 1)
    with pytest.raises(ToolError, match="does not exist"):
        await read_bytes(in_worker, "b", 10)


async def test_wrong_arguments_never_reach_the_worker(workarea, in_worker):
    result = await call_tool(files.write_file, in_worker, file="a", content="x")
    assert result.text.startswith("error: Wrong arguments") and result.text.endswith("This call was not run.")
    assert not result.ok and not list(workarea.iterdir())
