"""Codex's patch format, as a tool and in the shell, and calls that make several edits."""

import codecs
import difflib
import os
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmfun.config.schema import Config
from llmfun.tools.builtin import builtin_tools
from llmfun.tools.edits import apply_patch, search_and_replace
from llmfun_worker.edit.codex_patch import parse_patch, patched_text
from llmfun_worker.files.text_file import Encoding, TextFile
from llmfun_worker.protocol import Refusal
from tests.support.tools import call_tool

in_a_worker = pytest.mark.asyncio(loop_scope="module")
PROPERTY = settings(max_examples=300)
SHELL = next(each for each in builtin_tools(Config()) if each.name == "executeCommand")
TWINS = "class A:\n    def f():\n        x = 1\n\nclass B:\n    def f():\n        x = 1\n"


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def patched(text, *lines):
    [part] = parse_patch(patch("*** Update File: f", *lines))
    return patched_text(TextFile(text, Encoding()), part.hunks)


def tree(folder):
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    ("before", "lines", "after"),
    [
        ("a\nb\n", ["-a", "+c"], "c\nb\n"),
        ("a\nb", ["@@", "+c"], "a\nb\nc"),
        ("a\n\nb\n", ["@@ -1,3 +1,3 @@", " a", "", "-b", "+c", ""], "a\n\nc\n"),
        ("x\ny\nx\n", ["@@", "-x", "+z", "*** End of File"], "x\ny\nz\n"),
        ("x\ny\nx\n", ["@@", "-x", "+1", "", "@@", "-x", "+2"], "1\ny\n2\n"),
        ("x\ny\nx\n", ["@@", " y", "@@", "-x", "+2"], "x\ny\n2\n"),
        ("a\nb\nc\n", ["@@", "-c", "+3", "@@", "-a", "+1"], "1\nb\n3\n"),
        (TWINS, ["@@ class B", "@@     def f():", "-        x = 1", "+        x = 2"], TWINS[:-2] + "2\n"),
        (TWINS, ["@@ class A:", " class A:", "+    y = 0"], TWINS.replace("A:\n", "A:\n    y = 0\n")),
        ("if a:\n\tb\n", ["@@", " if a:", "-    b", "+    c"], "if a:\n\tc\n"),
        ("def f():\n a\n b\n", ["@@ def f():", "- a", "+ 1", "@@ def f():", "- b"], "def f():\n 1\n"),
    ],
)
def test_hunks_are_found_by_their_order_and_their_anchors(before, lines, after):
    assert patched(before, *lines) == after


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        (["@@", "-        x = 1", "+        x = 2"], "matches 2 places, at lines 3, 7"),
        (["@@ class C:", "-        x = 1"], "@@ line is not in the file"),
        (["@@ class B:", "-class A:"], "above its @@ line"),
        (["@@ class B:", "+    y = 1"], "does not say where"),
        (["@@", "x = 1"], "Line 4 must begin with"),
        (["@@", " class A:"], "no line that begins with - or"),
        (["@@", "-class A:"] * 501, "over 500"),
    ],
)
def test_a_doubtful_hunk_is_refused(lines, told):
    with pytest.raises(Refusal, match=told):
        patched(TWINS, *lines)


# Lines that repeat, and that look like the format's own once they have a sign.
TRICKY = ["", "a", "b", " a", "\ta", "@@", "*** End Patch", "*** Add File: x", "*** End of File", "é\u2028"]
LINES = st.lists(st.sampled_from(TRICKY), min_size=1, max_size=12)


def hunks_between(old, new, context):
    lines = list(difflib.unified_diff(old, new, n=context, lineterm=""))[2:]
    return ["@@" if line.startswith("@@") else line for line in lines]


@PROPERTY
@given(LINES, LINES, st.sampled_from([1, 3, 12]), st.sampled_from(["\n", "\r\n"]))
def test_a_true_patch_gives_the_new_text_or_is_refused_as_ambiguous(old, new, context, ending):
    before, after = ("".join(line + ending for line in lines) for lines in (old, new))
    if old != new:
        try:
            assert patched(before, *hunks_between(old, new, context)) == after
        except Refusal as refusal:
            assert context < 12 and "places" in str(refusal)


SYNTAX = [
    "*** Update File: f",
    "*** Delete File: f",
    "*** Add File:",
    "*** Move to: g",
    "@@ a",
    "-a",
    "+c",
    "-",
]


@PROPERTY
@given(LINES, st.lists(st.sampled_from([*TRICKY, *SYNTAX, *SYNTAX]) | st.text(max_size=3)), st.booleans())
def test_any_text_is_applied_or_refused(old, lines, has_head):
    with suppress(Refusal):
        for part in parse_patch(patch(*["*** Update File: f"] * has_head, *lines)):
            after = patched_text(TextFile("\n".join(old) + "\n", Encoding()), part.hunks)
            signs = [sign for hunk in part.hunks for sign, _ in hunk.body]
            assert after.count("\n") == len(old) + signs.count("+") - signs.count("-")


@pytest.fixture
def files(workarea):
    (workarea / "src").mkdir()
    (workarea / "src/a.txt").write_bytes(codecs.BOM_UTF8 + b"one\r\ntwo\r\n")
    (workarea / "run.sh").write_bytes(b"# \xfc\necho\n")
    (workarea / "run.sh").chmod(0o755)
    (workarea / "logo.png").write_bytes(b"\0")
    (workarea / "link").symlink_to("src/a.txt")
    return workarea


EVERY_ACTION = [
    *("*** Update File: link", "@@", "-two", "+2"),
    *("*** Update File: run.sh", "*** Move to: bin/run.sh", "@@", "-echo", "+true"),
    "*** Delete File: logo.png",
    *("*** Add File: new/b.py", "+def"),
]


@in_a_worker
async def test_one_patch_adds_updates_moves_and_deletes(files, in_worker):
    result = await call_tool(apply_patch, in_worker, patch=patch(*EVERY_ACTION))
    *summary, created = result.text.splitlines()
    assert summary == [
        "Edited src/a.txt at line 2.",
        "Moved run.sh to bin/run.sh, and edited it at line 2.",
        "Removed logo.png.",
    ]
    assert created.startswith("Created new/b.py. Warning: the file now has a Python syntax error")
    assert set(tree(files)) == {"src", "src/a.txt", "link", "bin", "bin/run.sh", "new", "new/b.py"}
    assert (files / "link").is_symlink()
    assert (files / "src/a.txt").read_bytes() == codecs.BOM_UTF8 + b"one\r\n2\r\n"
    assert tree(files)["bin/run.sh"] == (0o100755, b"# \xfc\ntrue\n")
    assert result.written == ("src/a.txt", "bin/run.sh", "new/b.py")
    assert "-two\n+2\n" in result.diff and "-echo\n+true\n" in result.diff


@in_a_worker
@pytest.mark.parametrize(
    ("last", "told"),
    [
        (["*** Update File: src/a.txt", "-three"], "Hunk 1's old text is not in the file"),
        (["*** Update File: run.sh", "-true"], "deleted or moved earlier"),
        (["*** Update File: src/a.txt", "*** Move to: bin/run.sh"], "which exists"),
        (["*** Update File: link", "*** Move to: other"], "is a link"),
        (["*** Delete File: absent"], "does not exist"),
        (["*** Delete File: src"], "is a folder"),
        (["*** Add File: ../out", "+x"], "outside the project"),
        (["*** Update File: fixed", "+x"], "read-only"),
        (["*** Add File: new/b.py/c", "+x"], "Part of the path is a file"),  # Found only while writing.
    ],
)
async def test_a_patch_that_fails_anywhere_changes_nothing(files, in_worker, last, told):
    (files / "fixed").touch(0o444)
    before = tree(files)
    result = await call_tool(apply_patch, in_worker, patch=patch(*EVERY_ACTION, *last))
    assert not result.ok and told in result.text
    assert "No file was changed" in result.text
    assert tree(files) == before


@in_a_worker
async def test_a_patch_that_was_cut_off_is_not_applied(files, in_worker):
    result = await call_tool(apply_patch, in_worker, patch="*** Begin Patch\n*** Add File: half\n+x")
    assert "cut off" in result.text and not (files / "half").exists()


@in_a_worker
async def test_deleting_and_adding_replaces_a_link_and_keeps_a_files_form(files, in_worker):
    lines = [
        line
        for name in ("link", "src/a.txt")
        for line in (f"*** Delete File: {name}", f"*** Add File: {name}", f"+{name}")
    ]
    assert (await call_tool(apply_patch, in_worker, patch=patch(*lines))).ok
    assert not (files / "link").is_symlink() and (files / "link").read_bytes() == b"link\n"
    assert (files / "src/a.txt").read_bytes() == codecs.BOM_UTF8 + b"src/a.txt\r\n"


ADD = patch("*** Add File: b", "+$HOME 'é' `x` \\n")


@in_a_worker
@pytest.mark.parametrize(
    "command",
    [
        f"cd src && apply_patch <<'PATCH'\n{ADD}\nPATCH\n",
        f"set -e\ncd '/workarea/src'\napplypatch <<EOF\n{ADD}\nEOF",
        f'cd src || exit; cat <<"EOF" | apply_patch\n{ADD}\nEOF',
        "cd src; apply_patch <<-EOF\n\t" + ADD.replace("\n", "\n\t") + "\n\tEOF",
        ["bash", "-lc", f"cd src && apply_patch <<'EOF'\n{ADD}\nEOF"],
        ["apply_patch", ADD.replace(": b", ": src/b")],
        ["apply_patch", f"<<'EOF'\n{ADD.replace(': b', ': src/b')}\nEOF\n"],
    ],
)
async def test_a_patch_in_the_shell_is_applied_as_it_is_written(files, in_worker, command):
    result = await call_tool(SHELL, in_worker, command=command)
    assert (result.text, result.exit_code) == ("Created src/b.", 0)
    assert (files / "src/b").read_text() == "$HOME 'é' `x` \\n\n"


@in_a_worker
async def test_what_follows_the_patches_runs_in_their_folder_unless_one_fails(files, in_worker):
    second = patch("*** Update File: a.txt", "-one", "+1")
    command = f"cd src && apply_patch <<'A'\n{ADD}\nA\napply_patch <<'B' && ls\n{second}\nB\necho >> ran"
    result = await call_tool(SHELL, in_worker, command=command)
    assert result.text == "Created src/b.\nEdited src/a.txt at line 1.\nExit code 0.\na.txt\nb"
    (files / "src/b").unlink()
    result = await call_tool(SHELL, in_worker, command=command)
    assert not result.ok and result.text.startswith("Created src/b.\nerror: ")
    assert "rest of the command was not run" in result.text and (files / "src/ran").read_text() == "\n"


@in_a_worker
async def test_a_patch_that_is_only_text_or_comes_later_is_left_to_the_shell(files, in_worker):
    inner = f"apply_patch <<'EOF'\n{ADD}\nEOF\n"
    await call_tool(SHELL, in_worker, command=f"cat > doc <<'DOC'\n{inner}DOC")
    assert (files / "doc").read_text() == inner
    result = await call_tool(SHELL, in_worker, command=f"PATH={os.devnull}; {inner}")
    assert "only at the start of a command" in result.text and not (files / "b").exists()


@in_a_worker
async def test_a_patch_after_a_cd_that_would_fail_is_not_applied(files, in_worker):
    result = await call_tool(SHELL, in_worker, command=f"cd scr && apply_patch <<'EOF'\n{ADD}\nEOF")
    assert "no folder scr" in result.text and not (files / "scr").exists()


@in_a_worker
async def test_a_list_of_words_keeps_its_quoting(files, in_worker):
    result = await call_tool(SHELL, in_worker, command=["printf", "%s|", "a b", "$c"])
    assert result.text.endswith("a b|$c|")


@in_a_worker
async def test_several_edits_see_one_another_and_are_all_made_or_none(files, in_worker):
    more = [{"search": "1", "replace": "uno"}, {"path": "run.sh", "search": "echo", "replace": "a\nb"}]
    edits = {"path": "link", "search": "one", "replace": "1"}
    before = tree(files)
    result = await call_tool(search_and_replace, in_worker, **edits, more=[*more, more[0]])
    assert "Edit 4 of 4 failed, so none was made. run.sh is unchanged." in result.text
    result = await call_tool(search_and_replace, in_worker, **edits, more=more, dryRun=True)
    assert "+uno" in result.text and tree(files) == before
    result = await call_tool(search_and_replace, in_worker, **edits, more=more)
    assert result.text == "Edited src/a.txt at line 1.\nEdited run.sh at lines 2-3. Later lines moved by +1."
    assert (files / "src/a.txt").read_bytes() == codecs.BOM_UTF8 + b"uno\r\ntwo\r\n"
    assert (files / "run.sh").read_bytes() == b"# \xfc\na\nb\n"
