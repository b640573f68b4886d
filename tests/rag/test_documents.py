"""What RAG makes of each format, and where it says that a hit lies."""

import json
from datetime import datetime

import pytest

from llmfun.rag import reading
from llmfun.rag.documents.converter import Converter
from llmfun.rag.files import Root
from llmfun.rag.indexer import Indexer
from llmfun.rag.records import Query, Source, SourceText
from llmfun.rag.sync import Sync
from tests.support import documents
from tests.support.documents import notebook, page, paragraph, pdf, rewritten, slides, word, workbook
from tests.support.files import write_files
from tests.support.knowledge import add_files

PROSE = "<p>Quinces ripen late in the autumn.</p>"


def best(knowledge, words):
    (hit,) = knowledge.search(Query(words, limit=1)).hits
    return hit.stored.source.title, hit.location, hit.chunk.text


def texts(knowledge):
    return {each.source.title: knowledge.primary.text(each.source) for each in knowledge.primary.sources()}


@pytest.fixture
def conversions(monkeypatch):
    """Lists the formats of the documents that reach the converting process."""
    seen, convert = [], Converter.convert
    monkeypatch.setattr(Converter, "convert", lambda *call: seen.append(call[1]) or convert(*call))
    return seen


def test_a_hit_names_its_page_slide_cell_or_section(rag):
    knowledge = rag()
    row = f"<w:tr><w:tc>{paragraph('Lemon')}</w:tc><w:tc>{paragraph('7')}</w:tc></w:tr>"
    deck = slides(("Intro", "Hello", ""), ("Plan", "Plant figs", "Mention mulch"))
    picture = {"data": {"image/png": "QUJD" * 500, "text/plain": ["42 melons"]}}
    files = {
        "a.PDF": pdf("Apples", "", "Pears are hyphen-\nated here\n[page 9]\nPlums"),
        "copy-protected.pdf": pdf("Dates", password=""),
        "a.docx": word(paragraph("Foreword"), paragraph("Citrus", "Heading1"), f"<w:tbl>{row}</w:tbl>"),
        "b.docx": word(paragraph("Terms", "Heading1"), header="Contract 7", footnote="Ibidem"),
        "a.pptx": deck,
        "a.xlsx": workbook(Empty={}, Costs={"B2": "Kiwi", "C2": 0.1 + 0.2, "D9": datetime(2024, 5, 6)}),
        "a.ipynb": notebook(("markdown", "# Count"), ("code", ["# tally\n", "count()"], picture)),
        "a.html": page(f"<nav>Menu</nav><h1>Fruit</h1><h2>Late<a href='#late'>¶</a></h2>{PROSE}"),
    }
    report = add_files(knowledge, files)

    assert report.skips == {}
    assert report.warnings == {"a.PDF": "No text was found on 1 of its 3 pages (2)."}
    assert best(knowledge, "plums") == ("a.PDF", "page 3", "Pears are hyphenated\nhere\n [page 9]\nPlums")
    assert best(knowledge, "dates") == ("copy-protected.pdf", "page 1", "Dates")
    assert best(knowledge, "foreword") == ("a.docx", "", "Foreword")
    assert best(knowledge, "lemon") == (
        "a.docx",
        "section Citrus",
        "# Citrus\n\n| Lemon | 7 |\n| --- | --- |",
    )
    assert best(knowledge, "contract") == ("b.docx", "", "Contract 7")
    assert best(knowledge, "ibidem")[:2] == ("b.docx", "section Notes and comments")
    assert best(knowledge, "mulch") == ("a.pptx", "slide 2", "# Plan\nPlant figs\nNotes: Mention mulch")
    cells = "B2: Kiwi\tC2: 0.3\nD9: 2024-05-06"
    assert best(knowledge, "kiwi") == ("a.xlsx", "sheet Costs, cells B2 to D9", cells)
    assert best(knowledge, "melons") == ("a.ipynb", "cell 2", "```\n# tally\ncount()\n#>> 42 melons\n```")
    assert best(knowledge, "quinces") == (
        "a.html",
        "section Late",
        "# Fruit\n\n## Late\n\nQuinces ripen late in the autumn.",
    )
    assert not knowledge.search(Query("menu")).hits


def test_every_chunk_of_a_long_sheet_names_the_cells_that_it_holds(rag):
    knowledge = rag()
    add_files(knowledge, {"a.xlsx": workbook(S={f"A{row}": f"item{row}" for row in range(1, 1200)})})
    (stored,) = knowledge.primary.sources()
    hits = knowledge.primary.hits_of(stored, knowledge.primary.chunks(stored.source))
    assert len(hits) > 5 and hits[-1].chunk.text.endswith("item1199")
    for hit in hits:
        lines = hit.chunk.text.split("\n")
        assert hit.location == f"sheet S, cells {lines[0].split(':')[0]} to {lines[-1].split(':')[0]}"


def test_files_as_other_programs_save_them(rag):
    knowledge = rag()
    book, sheet = workbook(S={"A1": "=1+1", "B3": "last"}), "xl/worksheets/sheet1.xml"
    show = ("[Content_Types].xml", "presentation.main", "slideshow.main")
    format_3 = {"worksheets": [{"cells": [{"cell_type": "code", "input": ["old()"]}]}]}
    japanese = "これは日本語で書かれた、とても短い説明のページです。"
    files = {
        "uncomputed.xlsx": book,
        "computed.xlsx": rewritten(book, sheet, "</f><v></v>", "</f><v>2</v>"),
        "wrong-size.xlsx": rewritten(book, sheet, 'ref="A1:B3"', 'ref="A1:A1"'),
        "far.xlsx": workbook(S={"A1": "near", "XFD1048576": "far"}),
        "show.ppsx": rewritten(slides(("Show", "", "")), *show),
        "old.ipynb": json.dumps(format_3).encode("utf-8-sig"),
        "sjis.htm": page(japanese, '<meta charset="shift_jis">').encode("shift_jis"),
        "word.htm": page("<p>“Smörgås” was saved<p>by Windows").encode("cp1252"),
        "wide.htm": page(PROSE, "<title>Wide</title>").encode("utf-16"),
        "notes.doc": "Plain text under an old name.",
    }
    add_files(knowledge, files)
    assert texts(knowledge) == {
        "uncomputed.xlsx": "[sheet S]\nA1: =1+1\nB3: last\n\n",
        "computed.xlsx": "[sheet S]\nA1: 2\nB3: last\n\n",
        "wrong-size.xlsx": "[sheet S]\nA1: =1+1\nB3: last\n\n",
        "far.xlsx": "[sheet S]\nA1: near\nXFD1048576: far\n\n",
        "show.ppsx": "[slide 1]\n# Show\n\n",
        "old.ipynb": "[cell 1]\n```\nold()\n```\n\n",
        "sjis.htm": f"{japanese}\n",
        "word.htm": "“Smörgås” was saved\n\nby Windows\n",
        "wide.htm": "# Wide\n\nQuinces ripen late in the autumn.\n",
        "notes.doc": "Plain text under an old name.",
    }


def test_a_pdfs_words_are_whole_where_a_line_wraps_or_changes_direction(rag):
    knowledge = rag()
    wrapped = "说明\n从购买之日开始计算，本产品的保\n修期为两年。"
    add_files(knowledge, {"a.pdf": pdf(wrapped, "Python" + "שלום"[::-1])})
    assert best(knowledge, "保修")[1] == "page 1"
    assert "说明\n" in texts(knowledge)["a.pdf"]
    assert [best(knowledge, word)[1] for word in ("python", "שלום")] == ["page 2"] * 2


def test_html_that_is_source_code_is_indexed_as_it_is_written(rag, conversions):
    knowledge = rag()
    code = {
        "jinja.html": page(f"{PROSE}{{% block body %}}"),
        "attribute.html": page(f"{PROSE}<a href='{{{{ url }}}}'>x</a>"),
        "erb.html": page(f"{PROSE}<%= name %>"),
        "thymeleaf.html": page(f"{PROSE}<p th:text='name'></p>"),
        "fragment.html": f"<div class='card'>{PROSE}</div>",
        "shell.html": page("<div id='root'></div><script src='main.js'></script>"),
        "game.html": page(f"{PROSE}<script>\n{'function move() { step(); } ' * 5}\n</script>"),
    }
    manual = page(f"{PROSE}<pre><span>{{{{ name }}}}</span> &lt;% x %&gt;</pre>")
    add_files(
        knowledge, code | {"manual.html": manual, "book.html": f"<!-- Generated -->{code['game.html']}"}
    )
    indexed = texts(knowledge)
    assert indexed.pop("book.html") == "Quinces ripen late in the autumn.\n"
    assert indexed.pop("manual.html").endswith("autumn.\n\n```\n{{ name }} <% x %>\n```\n")
    assert indexed == code
    conversions.clear()
    assert (Sync(knowledge).sync([]).unchanged, conversions) == (9, [])


def test_each_skipped_document_has_its_reason_and_is_not_converted_again(rag, conversions):
    knowledge = rag(ragConfig={"maxFileBytes": 100, "maxDocumentBytes": 50_000})
    pointer = f"version https://git-lfs.example.org/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    bad = {
        "locked.pdf": (pdf("Secret", password="x"), "encrypted"),
        "locked.docx": (documents.COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        "scan.pdf": (pdf(""), "no text"),
        "old.doc": (documents.COMPOUND_FILE, "old format"),
        "renamed.xlsx": (documents.COMPOUND_FILE, "old format"),
        "open.odt": (documents.zipped({"content.xml": "<a/>"}), "unsupported format"),
        "big.pdf": (pdf("Big") + bytes(50_000), "too large"),
        "cut.docx": (word(paragraph("Cut"))[:-30], "damaged"),
        "cut.pdf": (pdf("Cut")[:100], "damaged"),
        "login.pdf": (page("Please sign in"), "damaged"),
        "list.ipynb": ("[]", "damaged"),
        "stub.pptx": (pointer, "LFS pointer"),
        "~$open.docx": (b"\x05Alice", "lock file"),
        "new.docx": (b"", "empty"),
    }
    first = add_files(knowledge, {name: data for name, (data, _) in bad.items()} | {"z.pdf": pdf("Fine")})
    assert {name: skip.reason for name, skip in first.skips.items()} == {
        n: why for n, (_, why) in bad.items()
    }
    assert (first.added, first.failed) == (["z.pdf"], [])

    conversions.clear()
    again = Sync(knowledge).sync([])
    assert (again.skips, again.unchanged, conversions) == (first.skips, 1, [])

    named = Sync(knowledge).add([Root(knowledge.project.root / name) for name in ("scan.pdf", "new.docx")])
    assert (named.failed, conversions) == (["scan.pdf"], ["pdf"])
    assert Sync(knowledge).sync([]).failed == []
    assert add_files(knowledge, {"scan.pdf": pdf("Recognised")}).added == ["scan.pdf"]


def test_a_document_is_stale_when_its_bytes_change_and_keeps_its_pages_when_embedded(
    rag, server, monkeypatch
):
    add_files(rag(ragConfig={"maxFileBytes": 10}), {"a.pdf": pdf("A car", "A dog")})
    knowledge = rag(server.settings(), ragConfig={"maxFileBytes": 10})
    assert Sync(knowledge).sync([]).embedded_chunks == 2
    hit = knowledge.search(Query(meaning="puppy")).hits[0]
    assert (hit.location, knowledge.differs_on_disk(hit.stored, hit.database)) == ("page 2", False)

    monkeypatch.setattr(reading, "VERSION", reading.VERSION + 1)
    assert not knowledge.differs_on_disk(hit.stored, hit.database)
    assert Sync(knowledge).sync([]).updated == ["a.pdf"]

    write_files(knowledge.project.root, {"a.pdf": pdf("A car", "A doctor")})
    assert knowledge.differs_on_disk(hit.stored, hit.database)
    assert Sync(knowledge).sync([]).embedded_chunks == 1


def test_what_an_earlier_release_indexed_raw_is_searched_as_it_is_until_a_sync(rag, tmp_path):
    files = {"a.html": page(PROSE), "a.ipynb": notebook(("markdown", "Medlars")).decode()}
    old = rag(ragPrimary=tmp_path / "old.db")
    write_files(old.project.root, files)
    raw = [SourceText(Source("file", f"{old.project.root}/{name}", name), files[name]) for name in files]
    Indexer(old.primary, None, old.config).put(raw)

    reader = rag(ragSecondary={"old": tmp_path / "old.db"})
    (hit,) = reader.search(Query("quinces")).hits
    assert ("<p>" in hit.chunk.text, hit.location) == (True, "")
    assert not reader.differs_on_disk(hit.stored, hit.database)

    assert Sync(old).sync([Root(old.project.root)]).updated == ["a.html", "a.ipynb"]
    assert best(reader, "medlars") == ("a.ipynb", "cell 1", "Medlars")


def test_a_file_that_was_indexed_raw_and_does_not_convert_stays_until_it_changes(rag):
    knowledge, cut = rag(), '{"cells": [{"source": "Medlars'
    root = knowledge.project.root
    write_files(root, {"a.ipynb": cut})
    raw = SourceText(Source("file", f"{root}/a.ipynb", "a.ipynb"), cut)
    Indexer(knowledge.primary, None, knowledge.config).put([raw])
    assert Sync(knowledge).sync([Root(root)]).skipped == {"damaged": 1}
    assert texts(knowledge) == {"a.ipynb": cut}

    write_files(root, {"a.ipynb": "{"})
    assert Sync(knowledge).sync([]).removed == ["a.ipynb"]
