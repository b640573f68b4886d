import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmfun.rag.chunking import ChunkSize, estimate_tokens, split

ROOMY = ChunkSize(500, estimate_tokens)


def spans(text, title, limit=ROOMY):
    return [(chunk.start_line, chunk.end_line, chunk.label) for chunk in split(text, title, limit)]


def test_markdown_is_cut_at_headings_but_not_inside_fences():
    text = "# Guide\n\n## Install\nRun.\n```sh\n# a comment\n```\n\n## Use\nCall.\n\nLimits\n======\nFew.\n"
    assert spans(text, "a.md") == [
        (1, 7, "a.md > Guide > Install"),
        (9, 10, "a.md > Guide > Use"),
        (12, 14, "a.md > Limits"),
    ]


@pytest.mark.parametrize(
    ("title", "definition"),
    [
        ("a.py", "@cached\nasync def NAME(x):\n    return x"),
        ("a.rs", "/// Docs.\n#[inline]\npub(crate) fn NAME<T>(x: T) -> T {\n    x\n}"),
        ("a.go", "// Docs.\nfunc (s *Server) NAME(x int) int {\n\treturn x\n}"),
        ("a.ts", "export const NAME = async (x: number): Promise<number> => {\n  return x;\n};"),
        ("a.js", "export default function NAME(x) {\n  if (x) {\n    return x;\n  }\n}"),
        ("a.c", "/* Docs.\n */\nstatic const char *NAME(int x)\n{\n    return 0;\n}"),
        ("a.java", "public static List<String> NAME(int x) throws IOException {\n    return null;\n}"),
        ("a.sh", "NAME() {\n  echo hi\n}"),
    ],
)
def test_code_is_cut_at_definitions_with_their_comments(title, definition):
    text = "\n\n".join(definition.replace("NAME", name) for name in ("first", "second"))
    length = definition.count("\n") + 1
    assert spans(text, title) == [
        (1, length, f"{title} > first"),
        (length + 2, 2 * length + 1, f"{title} > second"),
    ]


def test_a_class_is_cut_at_its_methods_only_if_it_does_not_fit():
    text = "class Box:\n" + "".join(
        f"    def {name}(self):\n        return {'1 + ' * 20}1\n" for name in "ab"
    )
    assert spans(text, "a.py") == [(1, 5, "a.py > Box")]
    assert spans(text, "a.py", ChunkSize(60, estimate_tokens)) == [
        (1, 3, "a.py > Box > a"),
        (4, 5, "a.py > Box > b"),
    ]


def test_parts_of_a_long_section_overlap_by_whole_lines():
    lines = [f"line number {number} of the text" for number in range(100)]
    chunks = split("\n".join(lines), "a.txt", ChunkSize(100, estimate_tokens, 50))
    assert chunks[0].start_line < chunks[1].start_line <= chunks[0].end_line
    assert all(chunk.text == "\n".join(lines[chunk.start_line - 1 : chunk.end_line]) for chunk in chunks)


def test_a_blob_that_counts_as_one_token_is_still_cut():
    assert (
        max(len(chunk.text) for chunk in split("x" * 50_000, "a.txt", ChunkSize(100, lambda text: 1))) <= 800
    )


PIECES = [
    "\n",
    "\n\n",
    "# H\n",
    "## I\n",
    "def f():\n",
    "    def g():\n",
    "# c\n",
    "```\n",
    "---\n",
    "\f",
    " ",
    "漢",
]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*PIECES, "word " * 30, "x" * 300, " " * 400]), max_size=30).map("".join),
    st.sampled_from(["a.md", "a.py", "deep/" * 40 + "a.py"]),
    st.integers(16, 200),
    st.sampled_from([0, 10, 50, 99]),
)
def test_chunks_fit_lose_nothing_and_know_their_lines(text, title, tokens, overlap):
    covered = set()
    for chunk in split(text, title, ChunkSize(tokens, estimate_tokens, overlap)):
        assert estimate_tokens(chunk.passage) <= tokens
        assert chunk.text == text[chunk.start : chunk.end]
        assert chunk.start_line == text.count("\n", 0, chunk.start) + 1
        assert chunk.end_line == chunk.start_line + chunk.text.count("\n")
        covered.update(range(chunk.start, chunk.end))
    assert all(index in covered or character.isspace() for index, character in enumerate(text))
