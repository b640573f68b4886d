"""A diff is compared with git's own: in size, in how it merges, and in what `git apply` makes of it."""

import hashlib
import random
import subprocess

import pytest

from llmfun.changes.diffing import lines
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.diffing.lines import compare, merge_text
from llmfun.changes.diffing.renames import with_renames
from llmfun.changes.reviewing.callouts import call_out
from llmfun.changes.reviewing.render import file_lines
from llmfun.changes.snapshot import FILE, Edit, TreeEntry
from tests.support.projects import git, read_tree, write_tree


def diffs(before, after):
    blobs = {hashlib.sha256(data).digest(): data for data in (*before.values(), *after.values())}

    def entry(tree, path):
        return TreeEntry(FILE, hashlib.sha256(tree[path]).digest()) if path in tree else None

    edits = {path: Edit(entry(before, path), entry(after, path)) for path in sorted({*before, *after})}
    return [FileDiff(path, edit, blobs.get, call_out(path, edit, blobs.get)) for path, edit in edits.items()]


def view(files):
    return "\n".join(line.text for file in files for line in file_lines(file))


def round_trip(folder, before, after):
    """Returns the patch, once git has taken it forwards and backwards."""
    patch = b"".join(file.patch() for file in with_renames(diffs(before, after)))
    write_tree(folder, before)
    for flags, expected in (((), after), (("-R",), before)):
        git(folder, "apply", *flags, stdin=patch)
        assert {path: (folder / path).read_bytes() for path in read_tree(folder)} == expected
    return patch


def varied(pick, old, kinds):
    new = list(old)
    for _ in range(pick.randrange(1, 4)):
        at = pick.randrange(len(new) + 1)
        new[at : at + pick.randrange(3)] = [b"%d\n" % pick.randrange(kinds) for _ in range(pick.randrange(3))]
    return new


def rebuilt(old, new):
    result = list(old)
    for start, end, new_start, new_end in reversed(compare(old, new)):
        result[start:end] = new[new_start:new_end]
    return result


def size(old, new):
    return sum(c.end - c.start + c.new_end - c.new_start for c in compare(old, new))


@pytest.mark.parametrize("kinds", [2, 5, 30])
def test_diffs_are_no_larger_and_merges_conflict_no_more_than_gits(tmp_path, kinds):
    pick, clean = random.Random(kinds), 0
    for _ in range(150):
        old = [b"%d\n" % pick.randrange(kinds) for _ in range(pick.choice([8, 30, 600]))]
        ours, theirs = varied(pick, old, kinds), varied(pick, old, kinds)
        texts = {"ours": b"".join(ours), "old": b"".join(old), "theirs": b"".join(theirs)}
        write_tree(tmp_path, texts)
        run = {"cwd": tmp_path, "capture_output": True}
        stat = subprocess.run(["git", "diff", "--no-index", "--numstat", "old", "ours"], **run).stdout
        assert rebuilt(old, ours) == ours
        assert size(old, ours) <= sum(map(int, stat.split()[:2]))
        merged = subprocess.run(["git", "merge-file", "-p", *texts], **run)
        if merged.returncode == 0:
            clean += 1
            assert merge_text(texts["old"], texts["ours"], texts["theirs"], ("", "")) == (merged.stdout, True)
    assert clean > 50


def test_a_file_longer_than_the_window_is_compared_piece_by_piece(monkeypatch):
    monkeypatch.setattr(lines, "_WINDOW", 64)
    pick = random.Random(1)
    for _ in range(200):
        old = [b"%d\n" % pick.randrange(20) for _ in range(pick.randrange(500))]
        new = varied(pick, old, 20)
        assert rebuilt(old, new) == new
        assert size(old, new) <= 16
        other = pick.sample(old, len(old) // pick.randrange(1, 9))
        assert (rebuilt(old, other), rebuilt(other, old)) == (other, old)


def test_lines_that_both_sides_add_stay_outside_the_markers():
    merged, clean = merge_text(b"", b"a\nb\nz\n", b"a\nc\nz\n", ("one", "two"))
    assert (merged, clean) == (b"a\n<<<<<<< one\nb\n=======\nc\n>>>>>>> two\nz\n", False)


@pytest.mark.parametrize(
    ("line", "spelled"),
    [
        ("# a\0b", "# a\\x00b"),
        ("x = 1 \u202e# ok", "\\u202e# ok"),
        ("x\U000e0041", "x\\U000e0041"),
        ("is\u200bAdmin", "is\\u200bAdmin"),
        ("{a,\u3164}", "{a,\\u3164}"),
        ("// é\u2028run()", "é\\u2028run()"),
        ("{é,é\u3164}", "é\\u3164}"),
        ("is\u200a\u200bAdmin", "\\u200bAdmin"),
        ("é\ufe00\ufe01\ufe02", "é\\ufe00\\ufe01\\ufe02"),
    ],
)
def test_what_cannot_be_seen_is_spelled_out_in_the_view_and_the_patch(tmp_path, line, spelled):
    before, after = {"run.sh": b"#!/bin/sh\n"}, {"run.sh": f"#!/bin/sh\n{line}\necho hidden\n".encode()}
    for text in (view(diffs(before, after)), round_trip(tmp_path, before, after).decode()):
        assert spelled in text
        assert "+echo hidden" in text
        assert line not in text


def test_emoji_joined_scripts_and_a_byte_order_mark_stay_a_text_patch(tmp_path):
    text = "\ufeffa\r\n❤\ufe0f\u200d🔥 می\u200cخ\r\n\f\r\n"
    assert b"binary" not in round_trip(tmp_path, {}, {"a.md": text.encode()})


def test_utf_16_is_shown_as_text(tmp_path):
    before, after = ({"a.ps1": f"a\r\n{line}\r\n".encode("utf-16")} for line in ("b", "Remove-Item"))
    assert "+Remove-Item" in view(diffs(before, after))
    assert b"# +Remove-Item\n" in round_trip(tmp_path, before, after)


@pytest.mark.parametrize(
    ("path", "old", "start", "called_out"),
    [
        ("a.js", None, b"x()\n//", True),
        ("run", None, b"#!/bin/sh\n", True),
        ("notes", b"text\n", b"", True),
        ("logo.png", None, b"\x89PNG\r\n", False),
    ],
)
def test_code_that_hides_in_binary_data_is_called_out(path, old, start, called_out):
    (file,) = diffs({path: old} if old else {}, {path: start + bytes(500)})
    assert (file.hunks, bool(file.call_out)) == (None, called_out)


def test_a_script_that_poses_as_utf_16_is_called_out():
    assert diffs({}, {"a.sh": b"\xff\xfe\necho hidden \n"})[0].call_out


@pytest.mark.parametrize("megabytes", [1, 20])
def test_a_small_change_to_one_huge_line_is_a_small_patch_that_shows_it(tmp_path, megabytes):
    half = random.Random(1).randbytes(megabytes << 18).hex().encode()
    before, after = {"a.json": half + half}, {"a.json": half + b"??" + half}
    patch = round_trip(tmp_path, before, after)
    assert len(patch) < 2000
    assert b"??" in patch
    assert "??" in view(diffs(before, after))


def test_a_moved_file_shows_only_what_changed_in_it(tmp_path):
    a, b, c = (b"".join(b"%s line %d\n" % (name, n) for n in range(300)) for name in (b"a", b"b", b"c"))
    before = {"a": a, "old/b": b, "c d": c, "gone": a[::-1]}
    after = {"é/moved": a, "new/b": b + b"more\n", "e": b"\x1b\n" + c, "new/other": b"x\n"}
    assert round_trip(tmp_path, before, after).count(b"rename from") == 3
    text = view(with_renames(diffs(before, after)))
    assert "renamed old/b to new/b" in text
    assert "+more" in text
    assert "line 150" not in text


def test_a_file_that_moves_to_where_it_runs_is_shown_whole():
    text = b"echo hidden\n" + b"# filler\n" * 40
    assert "+echo hidden" in view(with_renames(diffs({"notes.txt": text}, {".envrc": text})))
    assert "renamed" in view(with_renames(diffs({".envrc": text}, {"app/.envrc": text})))


def test_comparing_and_merging_random_texts_loses_nothing():
    pick = random.Random(1)

    def vary(lines):
        pieces = (
            [line] * pick.choice([0, 1, 1, 1, 1, 2]) + [b"%d\n" % pick.randrange(40)] * (pick.random() < 0.1)
            for line in lines
        )
        return [line for piece in pieces for line in piece]

    for _ in range(300):
        old = [b"%d\n" % pick.randrange(30) for _ in range(pick.randrange(40))]
        new = vary(old)
        assert rebuilt(old, new) == new
        a, b = b"".join(old), b"".join(new)
        assert (
            merge_text(a, b, a, ("", ""))
            == merge_text(a, a, b, ("", ""))
            == merge_text(a, b, b, ("", ""))
            == (b, True)
        )
