import difflib
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from llmfun_worker.edit.diff import patch_text
from llmfun_worker.files.text_file import Encoding, TextFile
from llmfun_worker.protocol import Refusal

PROPERTY = settings(max_examples=200)
# Lines that repeat, and that look like a diff's own syntax once they have a sign.
TRICKY = ["", "a", "b", " a", "\ta", "-- x", "++ y", "@@", "\\ z", "```", "diff x", "\f", "é\u2028"]
LINES = st.lists(st.sampled_from(TRICKY), max_size=14)
TEXTS = st.builds(lambda lines, end: "\n".join(lines) + end, LINES, st.sampled_from(["", "\n"]))


def patched(text, diff, fuzzy=True):
    return patch_text(TextFile(text, Encoding()), diff, fuzzy)


def diff_of(old, new, context):
    sides = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    lines = difflib.unified_diff(*sides, "a/f", "b/f", n=context)
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


@PROPERTY
@given(TEXTS, TEXTS, st.integers(0, 3), st.sampled_from(["\n", "\r\n"]))
def test_a_true_diff_gives_the_new_text_in_the_files_line_endings(old, new, context, ending):
    assume(old != new and (ending == "\n" or "\n" in old))
    assert patched(old.replace("\n", ending), diff_of(old, new, context)) == new.replace("\n", ending)


@PROPERTY
@given(st.lists(st.sampled_from("   -+"), min_size=1, max_size=30), st.integers(1, 3), st.data())
def test_wrong_numbers_change_nothing_when_the_lines_are_distinct(signs, context, data):
    assume(set(signs) != {" "})
    old, new = ("".join(f"{n}\n" for n, sign in enumerate(signs) if sign != other) for other in "+-")
    numbers = st.tuples(*[st.integers(0, 50)] * 4).map(lambda each: "@@ -{},{} +{},{} @@".format(*each))
    diff = re.sub("@@.*@@", lambda _: data.draw(numbers | st.just("@@")), diff_of(old, new, context))
    assert patched(old, diff) == new


@PROPERTY
@given(TEXTS, st.lists(st.sampled_from([*TRICKY, "@@", "@@ -1,0 +1 @@", "@@ -2 +9 @@", "-a", "+c", "-"])))
def test_any_diff_is_refused_or_removes_only_the_lines_that_it_names(old, lines):
    try:
        new = patched(old, "\n".join(["@@", *lines]), fuzzy=False)
    except Refusal as refusal:
        assert str(refusal)
    else:
        assert new.split("\n").count("b") == old.split("\n").count("b")


@pytest.mark.parametrize(
    "diff",
    [
        "@@ -1,5 +1,5 @@\n a\n-b\n+x\n c\n",
        "@@\n a\n-b\n+x",
        "```diff\n--- a/f\n+++ b/f\n@@ -40 +40 @@ def f():\n-b\n+x\n```\n\n",
        "\ufeff@@ -2 +2 @@\r\n-b\r\n+x\r\n",
        "@@\n a\n\n@@\n-b\n+x\n\n\n",
    ],
)
def test_diffs_as_models_write_them(diff):
    assert patched("a\nb\nc\n", diff) == "a\nx\nc\n"


@pytest.mark.parametrize(
    ("diff", "said"),
    [
        ("", "no hunk"),
        ("--- a/f\n+++ b/f\n", "no hunk"),
        ("@@\n a\n", "no line that begins"),
        ("@@\n a\nb\n+x\n", "Line 3 of the diff must begin"),
        ("-a\n@@\n-b\n", "Line 1 of the diff comes before"),
        ("@@\n+x\n", "does not say where"),
        ("@@\n-a\n-b\n@@\n-b\n", "overlap"),
        ("@@ -1 +1 @@\n-a\n+x\n--- a/g\n+++ b/g\n@@ -1 +1 @@\n-b\n+y\n", "more than one file"),
        ("--- a/f\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-b\n", "removeFile"),
    ],
)
def test_doubtful_diffs_are_refused(diff, said):
    with pytest.raises(Refusal, match=said):
        patched("a\nb\n", diff)


def test_fuzzy_diff_reindents_new_lines_and_leaves_the_context_alone():
    diff = "@@\n if a:\n-  b\n+  c\n"
    assert patched("\tif a:  \n\t\tb\n", diff) == "\tif a:  \n\t\tc\n"
    with pytest.raises(Refusal, match="not in the file"):
        patched("\tif a:  \n\t\tb\n", diff, fuzzy=False)
