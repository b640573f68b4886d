"""A notebook reads as its cells, and an edit of what was read lands in the right cell."""

import json

import pytest

from llmfun.tools import files
from llmfun.tools.edits import edit_file, search_and_replace
from tests.support.tools import call_tool

pytestmark = pytest.mark.asyncio(loop_scope="module")

PLOT = {"output_type": "display_data", "data": {"image/png": "iVBOR" * 4000, "text/plain": ["<Figure>"]}}
STREAM = {"output_type": "stream", "name": "stdout", "text": [f"{n}\n" for n in range(100)]}
ERROR = {"output_type": "error", "ename": "KeyError", "evalue": "'a'", "traceback": ["\x1b[31m..."]}
CELLS = [
    {"cell_type": "markdown", "id": "a", "metadata": {}, "source": "# Café"},
    {"cell_type": "code", "id": "b", "outputs": [PLOT], "source": ["x = 1\n", 'plot("x")']},
    {"cell_type": "code", "id": "c", "outputs": [ERROR], "source": []},
]
VIEW = """# %% cell 1 (markdown)
# Café
# %% cell 2 (code)
x = 1
plot("x")
#>> <Figure>
#>> [image/png not shown]
# %% cell 3 (code)
#>> KeyError: 'a'"""


def stored(cells, **style):
    return json.dumps({"metadata": {"cells": []}, "cells": cells, "nbformat": 4}, **style) + "\n"


@pytest.fixture
def notebook(workarea):
    (workarea / "n.ipynb").write_text(stored(CELLS, indent=1, ensure_ascii=False))
    return workarea / "n.ipynb"


async def read(context):
    return (await call_tool(files.read_file, context, path="n.ipynb", appendLoc=False)).text


async def test_a_notebook_reads_as_its_cells(notebook, in_worker):
    heading, _, view = (await read(in_worker)).partition("\n")
    assert "notebook" in heading and view == VIEW
    notebook.write_text(stored([{**CELLS[2], "outputs": [STREAM]}]))
    assert "#>> 5\n#>> [88 lines cut]\n#>> 94\n" in await read(in_worker)


@pytest.mark.parametrize(
    "text", ["<<<<<<< ours\n{}", "[]", stored([1]), stored([]), stored([{**CELLS[0], "source": "#>> own"}])]
)
async def test_what_cannot_be_shown_exactly_is_shown_as_it_is(notebook, in_worker, text):
    notebook.write_text(text)
    assert await read(in_worker) == text.rstrip("\n")


@pytest.mark.parametrize("style", [{"indent": 1, "ensure_ascii": False}, {"indent": 2}, {"indent": "\t"}, {}])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_an_edit_changes_only_its_own_lines(notebook, in_worker, style, ending):
    notebook.write_text(stored(CELLS, **style), newline=ending)
    await call_tool(search_and_replace, in_worker, path="n.ipynb", search='1\nplot("x")', replace='2\nf("é")')
    edited = [CELLS[0], {**CELLS[1], "source": ["x = 2\n", 'f("é")']}, CELLS[2]]
    assert notebook.read_bytes() == stored(edited, **style).replace("\n", ending).encode()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
async def test_another_encoding_reads_the_same_and_is_kept(notebook, in_worker, encoding):
    text = notebook.read_text()
    notebook.write_text(text, encoding)
    assert (await read(in_worker)).endswith(VIEW)
    await call_tool(search_and_replace, in_worker, path="n.ipynb", search="x = 1", replace="x = 2")
    assert notebook.read_bytes() == text.replace("x = 1", "x = 2").encode(encoding)


async def test_line_numbers_are_those_that_were_read(notebook, in_worker):
    await call_tool(edit_file, in_worker, path="n.ipynb", startLine=4, content="x = 3")
    assert json.loads(notebook.read_text())["cells"][1]["source"] == ["x = 3\n", 'plot("x")']


async def test_cells_can_be_added_removed_and_renumbered(notebook, in_worker):
    content = '# %% cell 1 (code)\nnew()\n# %% cell (raw)\n# %% cell 3 (code)\nx = 1\nplot("x")\n'
    assert (await call_tool(files.write_file, in_worker, path="n.ipynb", content=content)).ok
    first, added, moved = json.loads(notebook.read_text())["cells"]
    assert (first["source"], first["outputs"], first["execution_count"]) == (["new()"], [], None)
    assert (added["cell_type"], sorted(added)) == ("raw", ["cell_type", "id", "metadata", "source"])
    assert moved == CELLS[1]


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        (search_and_replace, {"search": "<Figure>", "replace": "other"}, "when the notebook is run"),
        (search_and_replace, {"search": "2 (code)", "replace": "2 (python)"}, "starts no cell"),
        (files.write_file, {"content": "x = 1\n"}, "starts no cell"),
        (files.write_file, {"content": '{"cells": ['}, "not a notebook's JSON"),
    ],
)
async def test_an_edit_that_would_damage_it_is_refused(notebook, in_worker, tool, arguments, said):
    before = notebook.read_bytes()
    assert said in (await call_tool(tool, in_worker, path="n.ipynb", **arguments)).text
    assert notebook.read_bytes() == before


@pytest.mark.parametrize("old", [None, stored([])])
async def test_cells_written_to_a_new_or_empty_notebook_become_json(workarea, in_worker, old):
    if old:
        (workarea / "n.ipynb").write_text(old)
    await call_tool(files.write_file, in_worker, path="n.ipynb", content=VIEW)
    document = json.loads((workarea / "n.ipynb").read_text())
    assert [cell["source"] for cell in document["cells"]] == [["# Café"], CELLS[1]["source"], []]
    assert document["cells"][1]["outputs"] == [] and document["metadata"] == ({"cells": []} if old else {})


async def test_a_notebook_is_not_replaced_by_what_is_none(notebook, in_worker):
    large = stored([{**CELLS[0], "metadata": {"pad": "x" * (9 << 20)}}])
    for old, content in ((stored(CELLS), '{"cells": 3}'), (large, VIEW)):
        notebook.write_text(old)
        assert not (await call_tool(files.write_file, in_worker, path="n.ipynb", content=content)).ok
        assert notebook.read_text() == old


async def test_breaking_a_notebook_that_is_shown_as_json_draws_a_warning(notebook, in_worker):
    notebook.write_text(stored([]))
    result = await call_tool(search_and_replace, in_worker, path="n.ipynb", search=": 4}", replace=": 4")
    assert "syntax error" in result.text
