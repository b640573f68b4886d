"""Line ends are converted exactly as the real `git add` converts them."""

import random
from functools import partial

import pytest

from llmfun.errors import UnsafeFile
from llmfun.project.git.attributes import Attributes
from tests.support.projects import commit, git, write_tree

CONTENTS = [
    b"one\r\ntwo\r\n",
    b"one\ntwo\r\n",
    b"one\ntwo\n",
    b"lone\rreturn\r\n",
    b"twice\r\r\n",
    b"nul\0\r\n",
    b"\x01short\r\n",
    b"\x01" + b"x" * 127 + b"\r\n",
    b"\x01" + b"x" * 128 + b"\r\n",
    b"\x7f\r\n",
    b"dos\r\n\x1a",
    b"\x1b[0m\t\b\f\r\n",
    b"caf\xe9\r\n",
]
PATTERNS = [
    "*",
    "*.txt",
    "*.TXT",
    "/a*",
    "sub/*",
    "sub/**",
    "**/deep/*.bat",
    "sub/",
    "sub",
    "[ab]?.*",
    "!*.txt",
]
PATTERNS += [
    '"with space*"',
    '"caf\\303\\251*"',
    "caf??*",
    "#*",
    "\\#*",
    "[attr]mine",
    "[attr]binary",
    "deep/*",
]
SETTINGS = ["text", "-text", "!text", "text=auto", "text=input", "text=odd", "eol=lf", "eol=crlf", "eol=odd"]
SETTINGS += ["!eol", "crlf", "-crlf", "crlf=input", "binary", "-binary", "mine", "mine=x", "diff", "b@d"]
STEMS = ["a", "b", "with space", "café", "#", "sub/a", "sub/deep/b", "other/deep/c"]


def _rules(chance):
    lines = [
        chance.choice(["", " ", "\t"]) + " ".join([chance.choice(PATTERNS), *chance.sample(SETTINGS, count)])
        for count in chance.choices([1, 2, 3], k=chance.randrange(5))
    ]
    return (chance.choice(["", "", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(lines)).encode()


@pytest.mark.parametrize("seed", range(40))
def test_line_ends_are_those_that_git_add_stores(tmp_path, home, seed):
    chance, root = random.Random(seed), tmp_path / "project"
    paths = [f"{stem}{number}.{end}" for stem in STEMS for end in ("txt", "bat") for number in range(3)]
    before = {path: chance.choice(CONTENTS) for path in paths if chance.random() < 0.5}
    commit(root, before)
    after = {path: b"new " + chance.choice(CONTENTS) for path in paths}
    files = {f"{folder}.gitattributes": _rules(chance) for folder in ("", "sub/", "sub/deep/")}
    users, info = _rules(chance), _rules(chance) if seed % 3 == 0 else b""
    autocrlf, ignore_case = chance.choice(["false", "true", "input"]), chance.random() < 0.3
    write_tree(root, {**after, **files, ".git/info/attributes": info})
    write_tree(home, {"config/git/attributes": users})
    git(root, "-c", f"core.autocrlf={autocrlf}", "-c", f"core.ignoreCase={ignore_case}", "add", "-A")

    attributes = Attributes(
        lambda path: files.get(path, b""),
        outer=[users],
        info=info,
        autocrlf=autocrlf != "false",
        ignore_case=ignore_case,
    )
    ours = {p: attributes.conversion(p).to_git(after[p], partial(before.get, p, b"")) for p in paths}
    stored = git(root, "cat-file", "--batch=%(objectsize)", stdin="".join(f":{p}\n" for p in paths).encode())
    assert "".join(f"{len(ours[p])}\n{ours[p].decode(errors='surrogateescape')}\n" for p in paths) == stored


@pytest.mark.parametrize(
    ("rule", "data", "expected"),
    [
        (b"*.bin filter=lfs diff=lfs -text", b"", "filter=lfs"),
        (b"[attr]big filter=lfs\n* big", b"", "filter=lfs"),
        (b"* filter=lfs\n*.bin -filter", b"", None),
        (b"* working-tree-encoding=UTF-16", b"", "working-tree-encoding=UTF-16"),
        (b"* working-tree-encoding=UTF-8", b"", None),
        (b"* ident", b"$Id: 1234 $", "ident"),
        (b"* ident", b"$Id$", None),
    ],
)
def test_a_conversion_that_only_git_can_do_is_named(rule, data, expected):
    assert Attributes(lambda _: rule).conversion("a.bin").unsupported(data) == expected


def test_too_many_rules_are_refused():
    with pytest.raises(UnsafeFile, match="10,000 rules"):
        Attributes(lambda _: b"*.a text\n" * 10_001)
