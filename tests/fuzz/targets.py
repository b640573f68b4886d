"""What the fuzzer calls: one function for each parser of a project's or a worker's input, with valid seeds.

A target gets bytes and a scratch folder. It lets through only the errors that the parser may not raise.
"""
# ruff: noqa: E501

import asyncio
import codecs
import hashlib
import os
import subprocess
from contextlib import ExitStack, suppress
from unittest.mock import Mock

from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.diffing.lines import compare, merge_text, split
from llmfun.changes.reviewing.callouts import call_out
from llmfun.changes.reviewing.render import file_lines
from llmfun.changes.snapshot import FILE, Edit, TreeEntry
from llmfun.errors import ToolError
from llmfun.project.git.attributes import Attributes
from llmfun.project.git.config import parse_config
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.index import read_index
from llmfun.project.git.refs import Refs
from llmfun.project.git.store import ObjectReader
from llmfun.project.paths import flaw
from llmfun.project.patterns import Patterns
from llmfun.sandbox.client.connection import Connection
from llmfun.setup.detect import detect, fetches
from llmfun.setup.files import ProjectFiles
from llmfun.text import printable
from llmfun_worker import protocol
from llmfun_worker.edit.diff import patch_text
from llmfun_worker.files.text_file import TextFile
from tests.support.projects import commit, git

BREAK = b"<|>"  # Separates the parts of an input.
MANIFESTS = {
    "pyproject.toml": b'[project]\nname="a"\nrequires-python=">=3.9"\ndependencies=["b[c]>=1; os_name==\'x\'"]\n',
    "setup.py": b"from setuptools import setup\nsetup(name='a', extras_require={'test': ['pytest']})\n",
    "tox.ini": b"[tox]\nenvlist=py{39,312}\n[testenv]\ndeps=\n py39: a\n -rr.txt\ncommands=pytest {posargs}\n",
    "requirements.txt": b"a==1 --hash=sha256:00\n-e .[b]\n-r requirements.txt\n",
    "package.json": b'{"engines": {"node": "^18 || >=20"}, "scripts": {"test": "t"}, "dependencies": {"a": "1"}}',
    "Cargo.toml": b'[package]\nrust-version="1.70"\n[dependencies]\na={version="1", features=["b"]}\n',
    "go.mod": b"module a\ngo 1.21\nrequire (\n\texample.org/a v1.0.0\n)\n",
    "pom.xml": b"<project><properties><java.version>1.8</java.version></properties></project>",
    "build.gradle": b"sourceCompatibility = '1.8'\nimplementation 'a:b:1'\n",
    "CMakeLists.txt": b'cmake_minimum_required(VERSION 3.28)\noption(A_TESTS "" OFF)\nenable_testing()\n',
    ".github/workflows/a.yml": b"jobs:\n  a:\n    services: {db: {image: 'redis:7'}}\n    steps: [{run: pytest}]\n",
    ".devcontainer.json": b'{"postCreateCommand": ["a"], // why\n"containerEnv": {"A": "b"},}',
    "compose.yaml": b"services:\n  db: {image: 'postgres:16', environment: [POSTGRES_DB=a], ports: ['1:5432']}\n",
}


def parts(data, count):
    return [*data.split(BREAK, count - 1), *[b""] * count][:count]


def ignore_rules(data, folder):
    text, paths = parts(data, 2)
    for ignore_case in (False, True):
        patterns = Patterns.parse(text, ignore_case=ignore_case)
        for path in os.fsdecode(paths).split("\n")[:8]:
            if not flaw(path):
                patterns.covers(path)
                with suppress(UnreadableGit):
                    Attributes(lambda _: text, ignore_case=ignore_case).conversion(path)


def git_index(data, folder):
    index, shared = parts(data, 2)
    (folder / "index").write_bytes(index)
    name = folder / f"sharedindex.{index.partition(b'link')[2][4:24].hex()}"
    name.write_bytes(shared)
    with suppress(UnreadableGit):
        assert all(len(entry.id) == 20 and entry.stat and entry.stage < 4 for entry in read_index(folder, 20))
    name.unlink()


def git_objects(data, folder):
    index, pack, loose = parts(data, 3)
    for path, content in {"pack/a.idx": index, "pack/a.pack": pack, f"00/{'0' * 38}": loose}.items():
        (file := folder / "objects" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    with ObjectReader(folder) as reader:
        for name in (bytes(20), *(index[start : start + 20] for start in range(1032, 1232, 20))):
            with suppress(UnreadableGit):
                assert len(reader.read(name.ljust(20), 1 << 20).data) <= 1 << 20


def git_refs(data, folder):
    config, head, packed, table = parts(data, 4)
    list(parse_config(config))
    files = {"HEAD": head, "packed-refs": packed, "reftable/a.ref": table, "reftable/tables.list": b"a.ref\n"}
    (folder / "reftable").mkdir(exist_ok=True)
    for path, content in files.items():
        (folder / path).write_bytes(content)
    if not table:
        (folder / "reftable/tables.list").unlink()
    with suppress(UnreadableGit):
        refs = Refs(folder, folder)
        refs.resolve("HEAD")
        refs.under("refs/")


def diffs(data, folder):
    old, new, other = parts(data, 3)
    rebuilt = split(old)
    for start, end, new_start, new_end in reversed(compare(split(old), split(new))):
        rebuilt[start:end] = split(new)[new_start:new_end]
    assert b"".join(rebuilt) == new
    assert merge_text(old, old, new, ("", "")) == merge_text(old, new, new, ("", "")) == (new, True)
    assert merge_text(old, new, other, ("", ""))[1] == merge_text(old, other, new, ("", ""))[1]

    blobs = {hashlib.sha256(text).digest(): text for text in (old, new)}
    edit = Edit(*(TreeEntry(FILE, hashlib.sha256(text).digest()) for text in (old, new)))
    file = FileDiff("a.sh", edit, blobs.get, call_out("a.sh", edit, blobs.get))
    assert all(printable(line.text) == line.text for line in file_lines(file))
    assert b"\x1b" not in file.patch()
    assert new in (old, b"") or file.hunks or file.note or file.call_out
    if text := TextFile.decode(old):
        with suppress(protocol.Refusal):
            text.encode(patch_text(text, other.decode(errors="replace"), True))


def frames(data, folder):
    async def converse():
        connection = Connection()
        connection.connection_made(Mock())
        requests = (protocol.TreeStatusRequest(), protocol.ReadBytesRequest(path="a", limit=1))
        with ExitStack() as stack:
            channels = [connection.greeting, *(stack.enter_context(connection.open(r)) for r in requests)]
            for piece in data.split(BREAK):
                connection.data_received(piece)
            connection.drop("the input ended")
            for channel in channels:
                with suppress(ToolError):
                    await channel.reply()

    asyncio.run(converse())
    reader = protocol.FileRecordReader()
    with suppress(protocol.ProtocolError):
        for record in (record for piece in data.split(BREAK) for record in reader.feed(piece)):
            flaw(record.path)
        reader.end()


def detection(data, folder):
    name, text = parts(data, 2)
    if (path := name.decode("latin-1")) in MANIFESTS:
        tree = {"tests/test_a.py": b"", path: text}
        files = ProjectFiles(tree, tree.get)
        detect(files)
        fetches(ProjectFiles((), tree.get), files)


TARGETS = {
    target.__name__: target
    for target in (ignore_rules, git_index, git_objects, git_refs, diffs, frames, detection)
}


def seeds(folder):
    """Returns valid inputs for each target. Real git writes those of its own formats, in `folder`."""
    text = b"".join(b"line %d\n" % number for number in range(40))
    commit(folder, {"a": text.decode(), "b/c": "c"})
    commit(folder, {"a": text.decode() + "more\n"})
    dot_git, indexes = folder / ".git", []
    for flags in (["--index-version=2"], ["--index-version=4"], ["--split-index"], ["--chmod=+x", "a"]):
        git(folder, "update-index", *flags)
        shared = b"".join(path.read_bytes() for path in list(dot_git.glob("sharedindex.*"))[:1])
        indexes.append((dot_git / "index").read_bytes() + BREAK + shared)
    loose = next(dot_git.glob("objects/??/*")).read_bytes()
    git(folder, "gc", "-q")
    packed = [next(dot_git.glob(f"objects/pack/*.{kind}")).read_bytes() for kind in ("idx", "pack")]
    refs = [(dot_git / name).read_bytes() for name in ("config", "HEAD", "packed-refs")]
    subprocess.run(["git", "refs", "migrate", "--ref-format=reftable"], cwd=folder, capture_output=True)
    tables = [b"", *(path.read_bytes() for path in dot_git.glob("reftable/*.ref"))]
    reply = protocol.encode(protocol.Kind.REPLY, 1, b'{"empty": false, "token": "a"}')
    return {
        "ignore_rules": [
            b"[attr]m -text\n*.o m eol=lf\n*.o\n!/a/**/b?\n[[:alpha:]x-z]\\ \n**/c/\n*a*b*"
            + BREAK
            + b"a/x/b1\nc/d.o"
        ],
        "git_index": indexes,
        "git_objects": [BREAK.join([*packed, loose])],
        "git_refs": [BREAK.join([*refs, table]) for table in tables],
        "diffs": [
            BREAK.join([b"a\nb\na\nc", b"a\r\nb\n\0\xe2\x80\xae", b"@@ -1,2 +1,2 @@\n a\n-b\n+c\n"]),
            BREAK.join([codecs.BOM_UTF16_LE + b"a\0", text, text[7:]]),
        ],
        "frames": [
            protocol.encode(protocol.Kind.DATA, 2, b"abc") + BREAK + reply,
            protocol.record_header(FILE, "a/b", 3) + b"abc",
        ],
        "detection": [path.encode() + BREAK + text for path, text in MANIFESTS.items()],
    }
