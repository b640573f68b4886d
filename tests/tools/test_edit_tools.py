import asyncio
import codecs
import json

import pytest

from llmfun.tools.edits import apply_diff, edit_file, edit_file_by_marker, search_and_replace
from llmfun.tools.files import write_file
from llmfun_worker.files.text_file import TextFile
from llmfun_worker.protocol import Refusal
from tests.support.tools import call_tool

pytestmark = pytest.mark.asyncio(loop_scope="module")

# Each turns the line `x=1`, the second of the file, into two lines.
EVERY_EDIT = pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (search_and_replace, {"search": "x=1", "replace": "x=2\ny=3"}),
        (apply_diff, {"diff": "@@ -2 +2,2 @@\n-x=1\n+x=2\n+y=3\n"}),
        (edit_file, {"startLine": 2, "content": "x=2\ny=3"}),
        (edit_file_by_marker, {"marker": "x=", "content": "x=2\ny=3\n"}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)


@pytest.fixture
def edit(workarea, in_worker):
    async def run(before, tool=search_and_replace, path="a.txt", **arguments):
        (workarea / path).write_bytes(before if isinstance(before, bytes) else before.encode())
        result = await call_tool(tool, in_worker, path=path, **arguments)
        after = (workarea / path).read_bytes()
        return result, after if isinstance(before, bytes) else after.decode()

    return run


@EVERY_EDIT
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (codecs.BOM_UTF8 + b"a\r\nx=1\r\n", codecs.BOM_UTF8 + b"a\r\nx=2\r\ny=3\r\n"),
        (b"# \xfc\nx=1\n", b"# \xfc\nx=2\ny=3\n"),
        (b"\xc3\xa9 \xff\nx=1\n", b"\xc3\xa9 \xff\nx=2\ny=3\n"),
        (b"a\r\nx=1\nb\x0cc\nd\r", b"a\r\nx=2\ny=3\nb\x0cc\nd\r"),
        (b"a\nx=1", b"a\nx=2\ny=3"),
        ("å\r\nx=1\r\n".encode("utf-16"), "å\r\nx=2\r\ny=3\r\n".encode("utf-16")),
    ],
    ids=["bom-crlf", "latin-1", "stray-byte", "mixed-endings", "no-final-newline", "utf-16"],
)
async def test_bytes_outside_the_edit_never_change(edit, tool, arguments, before, after):
    result, written = await edit(before, tool, **arguments)
    assert written == after, result.text
    assert "-x=1\n+x=2\n+y=3\n" in result.diff


@EVERY_EDIT
async def test_dry_run_shows_the_diff_and_writes_nothing(edit, tool, arguments):
    result, after = await edit("a\nx=1\n", tool, dryRun=True, **arguments)
    assert after == "a\nx=1\n"
    assert "+y=3" in result.text


@EVERY_EDIT
async def test_edit_through_a_link_keeps_the_link_and_the_mode(workarea, in_worker, tool, arguments):
    (workarea / "run.sh").write_text("a\nx=1\n")
    (workarea / "run.sh").chmod(0o755)
    (workarea / "link").symlink_to("run.sh")
    await call_tool(tool, in_worker, path="link", **arguments)
    assert (workarea / "link").is_symlink()
    assert (workarea / "run.sh").read_text() == "a\nx=2\ny=3\n"
    assert (workarea / "run.sh").stat().st_mode & 0o777 == 0o755
    assert sorted(path.name for path in workarea.iterdir()) == ["link", "run.sh"]


@EVERY_EDIT
async def test_binary_file_is_refused(edit, tool, arguments):
    result, after = await edit(b"\0\nx=1\n", tool, **arguments)
    assert (result.ok, after) == (False, b"\0\nx=1\n")
    assert "binary" in result.text


async def test_search_across_lines_ignores_line_endings(edit):
    _, after = await edit(codecs.BOM_UTF8 + b"a\r\nb\r\n", search="a\nb", replace="c\nd")
    assert after == codecs.BOM_UTF8 + b"c\r\nd\r\n"


@pytest.mark.parametrize(
    ("before", "search", "replace"),
    [
        (b"# \xfc\n", "ü", "ö"),
        (b"# \xfc\n", "ü", "→"),
        (b"# \xe9\nx\n", "# é", "# café"),
        ("# 見本\nx=1\n".encode("shift_jis"), "x=1", "x=1 # 例"),
        ("# 样本\nx=1\n".encode("gbk"), "x=1", "x=1 # é"),
        ("# 表\n".encode("shift_jis"), "\\", "/"),  # The character's second byte is a backslash.
        (b"\xc3\xa9 \xff\nx=1\n", "x=1", "x='é'"),
    ],
)
async def test_only_ascii_changes_in_a_file_whose_encoding_is_unknown(edit, before, search, replace):
    result, after = await edit(before, search=search, replace=replace)
    assert (result.ok, after) == (False, before)
    assert "not valid UTF-8" in result.text


async def test_words_in_an_unknown_encoding_can_be_matched_moved_and_removed(edit):
    _, after = await edit(b"a = 'caf\xe9'\n# \xfc\n", search="a = 'café'\n# ü", replace="b = ['café']")
    assert after == b"b = ['caf\xe9']\n"


async def test_a_file_in_an_unknown_encoding_is_rewritten_as_utf_8_unless_its_words_are_copied(edit):
    result, after = await edit(b"stray \xe9\n", write_file, content="café\n")
    assert after == "café\n".encode()
    assert "was not valid UTF-8" in result.text
    before = "# 見本\n".encode("shift_jis")
    result, after = await edit(before, write_file, content=before.decode("latin-1") + "x=1\n")
    assert (result.ok, after) == (False, before)


async def test_utf_32_is_not_taken_for_utf_16(edit):
    before = "x=1\n".encode("utf-32")
    result, after = await edit(before, search="x", replace="yy")
    assert (result.ok, after) == (False, before)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (search_and_replace, {"search": "}", "replace": "]"}),
        (search_and_replace, {"search": "    }", "replace": "]"}),
        (edit_file_by_marker, {"marker": "}", "content": "]"}),
        (edit_file, {"searchContent": "}", "content": "]"}),
        (apply_diff, {"diff": "@@\n-}\n+]\n"}),
        (apply_diff, {"diff": "@@ -2 +2 @@\n-}\n+]\n"}),
    ],
)
async def test_ambiguous_match_is_refused_with_its_lines(edit, tool, arguments):
    result, after = await edit("}\na\n}\nb\n}\n", tool, **arguments)
    assert (result.ok, after) == (False, "}\na\n}\nb\n}\n")
    assert "at lines 1, 3, 5." in result.text


async def test_overlapping_matches_are_ambiguous(edit):
    result, _ = await edit("a\na\na\n", search="a\na\n", replace="b\n")
    assert "at lines 1, 2." in result.text


async def test_replace_all_takes_the_replacement_literally(edit):
    _, after = await edit("a a\na\n", search="a", replace=r"\1\n", replaceAll=True)
    assert after == "\\1\\n \\1\\n\n\\1\\n\n"


async def test_near_miss_is_shown_and_not_applied(edit):
    before = "int other;\n\nint area() {\n  return width * height;\n}\n"
    result, after = await edit(before, search="int area() {\n  return 0;\n}", replace="")
    assert (result.ok, after) == (False, before)
    assert result.text.endswith("lines 3-5:\nint area() {\n  return width * height;\n}")


@pytest.mark.parametrize(
    ("before", "search", "replace", "after"),
    [
        ("  if a:\n    b\n", "if a:\n  b", "if a:\n  if c:\n    b", "  if a:\n    if c:\n      b\n"),
        ("\tif a:\n\t\tb\n", "if a:\n    b", "if a:\n    if c:\n        b", "\tif a:\n\t\tif c:\n\t\t\tb\n"),
        ("\tb\n", "    b", "    if c:\n        b", "\tif c:\n\t\tb\n"),
        ("    b\n", "        b", "        b\n    c", "    b\nc\n"),
        ("x\na  \n\nb\ny\n", "\na\nb\n\n", "\nc\n\n", "x\nc\ny\n"),
    ],
)
async def test_whitespace_is_tolerated_and_the_new_text_reindented(edit, before, search, replace, after):
    assert (await edit(before, search=search, replace=replace))[1] == after


async def test_search_that_is_nested_differently_is_a_miss(edit):
    result, after = await edit("if ready:\n    start()\n", search="if ready:\nstart()", replace="if x:\ny()")
    assert (result.ok, after) == (False, "if ready:\n    start()\n")


async def test_line_numbers_copied_from_read_file_are_dropped(edit):
    _, after = await edit("a\n  b\n", search="1→a\n2→  b", replace="1→a\n2→  c")
    assert after == "a\n  c\n"


@pytest.mark.parametrize(("search", "said"), [("", "search is empty"), ("a", "equals the old")])
async def test_edit_that_does_nothing_fails(edit, search, said):
    result, _ = await edit("a\n", search=search, replace="a")
    assert not result.ok and result.text.startswith("error: ")
    assert said in result.text


async def test_parallel_edits_of_one_file_all_land(workarea, in_worker):
    (workarea / "a").write_text("".join(f"old {n};\n" for n in range(3000)))
    edits = [{"search": f"old {n};", "replace": f"new {n};"} for n in range(12)]
    await asyncio.gather(*(call_tool(search_and_replace, in_worker, path="a", **each) for each in edits))
    assert (workarea / "a").read_text().count("new") == 12


@pytest.mark.parametrize(
    ("arguments", "after"),
    [
        ({"startLine": 1, "count": 2, "content": "x"}, "x\nc"),
        ({"startLine": 3, "mode": "remove", "content": ""}, "a\nb"),
        ({"startLine": 3, "mode": "append", "content": "x"}, "a\nb\nc\nx"),
        ({"startLine": 0, "mode": "insert_after", "content": "x"}, "x\na\nb\nc"),
        ({"startLine": 2, "count": 0, "mode": "insert_before", "content": "x"}, "a\nx\nb\nc"),
        ({"startLine": 2, "verifyContent": " b ", "content": "x"}, "a\nx\nc"),
        ({"startLine": -1, "count": 0, "scopeEnd": -1, "marker": "a", "content": "x\ny"}, "x\ny\nb\nc"),
        ({"searchContent": " a\n\nb", "mode": "append", "content": "x"}, "a\nb\nx\nc"),
    ],
)
async def test_edit_file_modes(edit, arguments, after):
    assert (await edit("a\nb\nc", edit_file, **arguments))[1] == after


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"startLine": 2, "count": 2}, "ends at line 2"),
        ({"startLine": 2, "count": 0}, "count must be"),
        ({"startLine": 1, "verifyContent": "b"}, "The file has line 1:\na"),
        ({"startLine": 1, "mode": "remove"}, "empty content"),
        ({"startLine": 1, "marker": "a"}, "only one"),
        ({"marker": "a", "scopeStart": 2}, "outside the scope"),
        ({"marker": "a", "matchIndex": 2}, "1 to 1"),
        ({}, "Give startLine"),
    ],
)
async def test_edit_file_refuses_a_doubtful_target(edit, arguments, said):
    result, after = await edit("a\nb\n", edit_file, content="x", **arguments)
    assert (result.ok, after) == (False, "a\nb\n")
    assert said in result.text


@pytest.mark.parametrize(
    ("arguments", "after"),
    [
        ({"matchIndex": 2}, "k1\nb\nx\nd\n"),
        ({"scopeEnd": 2, "count": 2}, "x\nk2\nd\n"),
        ({"replaceAll": True}, "x\nb\nx\nd\n"),
    ],
)
async def test_one_of_several_markers_can_be_chosen(edit, arguments, after):
    assert (await edit("k1\nb\nk2\nd\n", edit_file_by_marker, marker="k", content="x", **arguments))[
        1
    ] == after


async def test_diff_is_all_or_nothing(edit):
    result, after = await edit("a\nb\nc\n", apply_diff, diff="@@ -1 +1 @@\n-a\n+x\n@@ -3 +3 @@\n-z\n+y\n")
    assert (result.ok, after) == (False, "a\nb\nc\n")
    assert "Hunk 2" in result.text


async def test_diff_creates_a_file_only_when_it_says_so(workarea, in_worker):
    assert not (await call_tool(apply_diff, in_worker, path="new/a", diff="@@\n+x\n")).ok
    await call_tool(apply_diff, in_worker, path="new/a", diff="--- /dev/null\n+++ b/a\n@@ -0,0 +1 @@\n+x\n")
    assert (workarea / "new/a").read_text() == "x\n"


@pytest.mark.parametrize(
    ("path", "before", "language"),
    [("a.py", "\nx = [1]\n", "Python"), ("a.json", "\n[1]", "JSON"), ("a.toml", "\nx = [1]", "TOML")],
)
async def test_edit_that_breaks_the_syntax_is_made_and_says_so(edit, path, before, language):
    result, after = await edit(before, path=path, search="1", replace="1]")
    assert result.ok
    assert "1]]" in after
    assert f"now has a {language} syntax error" in result.text
    assert "line 2" in result.text
    assert "Warning" not in (await edit(before, path=path, search="1", replace="2"))[0].text


async def test_syntax_error_that_the_edit_left_alone_is_not_blamed_on_it(edit):
    result, _ = await edit('{\n"a": 1 // why\n}', path="tsconfig.json", search="1", replace="22")
    assert result.text == "Edited tsconfig.json at line 2."


async def test_new_file_is_checked_too(in_worker):
    result = await call_tool(write_file, in_worker, path="a.py", content="return 1\n")
    assert "'return' outside function (line 1)" in result.text


async def test_users_diff_has_the_files_own_line_numbers(edit):
    result, _ = await edit("".join(f"<{n}>\n" for n in range(1, 101)), search="<50>\n", replace="")
    assert result.diff.startswith("--- a/a.txt\n+++ b/a.txt\n@@ -47,7 +47,6 @@\n <47>\n")


async def test_half_a_character_never_becomes_a_stray_byte_in_a_utf_8_file():
    with pytest.raises(Refusal, match="half a character"):
        TextFile.decode("é\n".encode()).encode("é\udc80\n")


@pytest.mark.parametrize(
    ("line", "search", "told"),
    [
        ("x =\u00a01", "x = 1", "has U+00A0 NO-BREAK SPACE where your text has U+0020 SPACE"),
        ("f(to\u200btal, b)", "total,", "has U+200B ZERO WIDTH SPACE, which your text lacks"),
        ("total", "to\u00adtal", "lacks your text's U+00AD SOFT HYPHEN"),
        ("a\tb", "a b", "has U+0009 TAB where"),
        ("y = f( \n  b)", "f(\n  b", "has U+0020 SPACE, which your text lacks"),
        ("a\ufeff\nb", "a\nb", "has U+FEFF"),
        ("cafe\u0301s", "caf\u00e9s", "where your text has U+00E9"),
        ("it\u2019s", "it's", "has U+2019 RIGHT SINGLE QUOTATION MARK"),
        ("p\u0430ss", "pass", "has U+0430 CYRILLIC SMALL LETTER A"),
    ],
)
async def test_a_miss_names_the_character_that_cannot_be_seen(edit, line, search, told):
    before = f"first\n{line}\n"
    result, after = await edit(before, search=search, replace="new")
    assert after == before and "Line 2 " in result.text and told in result.text
    quoted = json.loads(result.text[result.text.index('"') :])
    assert (await edit(before, search=quoted, replace="new"))[0].ok


async def test_every_edit_tool_names_such_a_character(edit):
    for tool, arguments in (
        (apply_diff, {"diff": "@@\n-a b"}),
        (edit_file_by_marker, {"marker": "a b", "content": ""}),
    ):
        assert "U+202F" in (await edit("a\u202fb\n", tool, **arguments))[0].text
