"""A document cannot use up the host, reach beyond itself, or cost more than its own place in the index."""

import json
import select
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from subprocess import PIPE

import pytest

from llmfun.rag.documents.converter import Converter
from llmfun.rag.documents.messages import Limits
from llmfun.rag.sync import Sync
from tests.support.archives import zipped
from tests.support.documents import notebook, page, paragraph, pdf, word, workbook
from tests.support.files import write_files
from tests.support.knowledge import add_files, found_in, names_in

FINE = notebook(("markdown", "Fine"))
LIMITS = Limits(seconds=60, memory_mb=512, text_bytes=1000, unpacked_bytes=1000)


def test_bombs_and_entities_are_refused_and_the_next_file_is_read(rag, tmp_path):
    limits = {"maxDocumentBytes": 100_000, "maxDocumentTextBytes": 1000}
    knowledge = rag(ragConfig=limits)
    write_files(tmp_path, {"canary.txt": "canary"})
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    external = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{(tmp_path / "canary.txt").as_uri()}">]>'
    files = {
        "bomb.pptx": zipped({"ppt/presentation.xml": " " * 1_000_000}),
        "bomb.pdf": pdf(" " * 1_000_000, repeat=80),
        "laughs.docx": word(paragraph("&e9;"), prolog=f'<!DOCTYPE d [<!ENTITY e0 "ha">{laughs}]>'),
        "external.docx": word(paragraph("&e;"), prolog=external),
        "external.xhtml": f'<?xml version="1.0"?>{external}<html><body>Many more words by &e;</body></html>',
        "long.xlsx": workbook(S={f"A{row}": "word" for row in range(1, 200)}),
        "z.ipynb": FINE,
    }
    skips = add_files(knowledge, files).skips
    assert {name: skip.advice.split(".")[0] for name, skip in skips.items()} == {
        "bomb.pptx": "It unpacks to over 800,000 bytes",
        "bomb.pdf": "A page unpacks to more than the PDF reader allows",
        "laughs.docx": "Its XML declares entities, which Office files may not do",
        "external.docx": "Its XML declares entities, which Office files may not do",
        "long.xlsx": "Its text is over 1,000 bytes",
    }
    assert (names_in(knowledge), found_in(knowledge, "canary")) == (["external.xhtml", "z.ipynb"], [])
    assert add_files(rag(), {}).added == ["long.xlsx"]  # A higher limit gives another try.


def test_a_slow_document_is_stopped_once(rag, monkeypatch):
    knowledge = rag(ragConfig={"maxDocumentSeconds": 0.3})
    report = add_files(knowledge, {"slow.pdf": pdf("word", repeat=300_000), "z.ipynb": FINE})
    assert (report.skipped, report.added) == ({"too slow": 1}, ["z.ipynb"])
    monkeypatch.delattr(Converter, "convert")
    assert Sync(knowledge).sync([]).skips == report.skips


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS has no limit on a process's memory")
def test_a_greedy_document_is_stopped(rag):
    knowledge = rag(ragConfig={"maxDocumentMemoryMb": 256})
    report = add_files(knowledge, {"greedy.ipynb": f"[{'{},' * 5_000_000}0]", "z.ipynb": FINE})
    assert ("maxDocumentMemoryMb" in report.skips["greedy.ipynb"].advice, report.added) == (True, ["z.ipynb"])


def test_html_that_is_too_deep_to_convert_loses_no_text(rag):
    knowledge = rag()
    add_files(knowledge, {"deep.html": page(f"<p>Some words at the top.</p>{'<div>' * 3000}bottom")})
    assert found_in(knowledge, "bottom") == ["deep.html"]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
def test_the_process_has_no_keys_imports_nothing_of_the_project_and_is_replaced(tmp_path, monkeypatch):
    planted = "raise SystemExit(9)"
    write_files(tmp_path, dict.fromkeys(["sitecustomize.py", "json.py", "llmfun/__init__.py"], planted))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f".:{tmp_path}::/usr/share/empty")
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    with closing(Converter(LIMITS, tmp_path)) as converter:
        assert converter.convert("notebook", FINE).text == "[cell 1]\nFine\n\n"
        child = converter._child
        variables = Path(f"/proc/{child.pid}/environ").read_text().split("\0")
        assert "PYTHONPATH=/usr/share/empty" in variables
        assert all(each.startswith(("PYTHON", "LD_LIBRARY_PATH")) for each in filter(None, variables))

        child.kill()
        assert not converter.convert("notebook", FINE).is_lasting
        assert converter.convert("notebook", FINE).text


def test_the_process_ends_with_its_parent_in_the_middle_of_a_document():
    # The parent's standard error is the child's too, so it closes only when both have ended.
    code = """
import subprocess, sys
command = [sys.executable, "-m", "llmfun.rag.documents.child", sys.argv[1]]
subprocess.Popen(command, stdout=subprocess.PIPE).stdout.read(1)
"""
    limits = json.dumps(asdict(LIMITS))
    with subprocess.Popen([sys.executable, "-c", code, limits], stdin=PIPE, stderr=PIPE) as parent:
        parent.stdin.write(b'{"format": "pdf", "size": 100}\n')  # The rest never comes.
        parent.stdin.flush()
        assert select.select([parent.stderr], [], [], 60)[0]
        assert (parent.stderr.read(), parent.wait()) == (b"", 0)


def test_a_reader_cannot_write_start_a_program_or_open_a_socket(tmp_path):
    code = f"""
import socket, subprocess, sys
from llmfun.rag.documents.child import Limits, confine
if sys.argv[1] == "confined":
    confine({LIMITS!r})
for attempt in (lambda: open("file", "w"), lambda: subprocess.run([sys.executable, "-V"]), socket.socket):
    try:
        attempt()
    except PermissionError:
        print("refused")
"""
    for mode, refusals in [("confined", 3), ("free", 0)]:
        output = subprocess.check_output([sys.executable, "-c", code, mode], cwd=tmp_path, text=True)
        assert (output.count("refused"), (tmp_path / "file").exists()) == (refusals, not refusals)


def test_a_converter_that_does_not_start_costs_nothing_that_was_indexed(rag, monkeypatch, tmp_path):
    knowledge = rag()
    add_files(knowledge, {"a.ipynb": FINE})
    write_files(knowledge.project.root, {"a.ipynb": notebook(("markdown", "Changed"))})
    with monkeypatch.context() as broken:
        broken.setattr(sys, "executable", str(tmp_path / "absent"))
        assert Sync(knowledge).sync([]).skipped == {"not converted": 1}
    assert found_in(knowledge, "fine") == ["a.ipynb"]
    assert Sync(knowledge).sync([]).updated == ["a.ipynb"]


def test_the_main_process_imports_no_parser(tmp_path):
    files = {
        "a.pdf": pdf("Text"),
        "a.html": page("Some words that make a page."),
        "a.docx": word(paragraph("A")),
    }
    write_files(tmp_path / "project", files)
    code = f"""
import pathlib, sys
from tests.support.knowledge import add_files, open_knowledge
print(len(add_files(open_knowledge(pathlib.Path({str(tmp_path)!r})), {{}}).added))
print({{"pypdf", "lxml", "bs4", "mammoth", "pptx", "openpyxl"}} & sys.modules.keys())
"""
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "3\nset()\n"
