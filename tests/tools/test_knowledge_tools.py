from contextlib import closing
from dataclasses import replace

import pytest

from llmfun.events import Notice
from llmfun.memory.store import Memory
from llmfun.rag.dialogue import Dialogue
from llmfun.rag.knowledge import Knowledge
from llmfun.tools import history, memory, rag
from llmfun.tools.registry import tools_in
from tests.support.documents import pdf
from tests.support.files import write_files
from tests.support.knowledge import EmbeddingServer, add_files, open_knowledge, turn
from tests.support.sandboxes import host_sandbox
from tests.support.tools import OneSandbox, call_tool, tool_context

TOOLS = {tool.name: tool for tool in tools_in(rag, history, memory)}
FILES = {"docs/a.md": "# Cars\nA car.\n\n# Dogs\nA dog.\n", "src/a.md": "A doctor.\n"}


class Agent:
    """Calls tools by name, over real stores."""

    def __init__(self, knowledge):
        self.knowledge, self.events = knowledge, []
        self.dialogue = Dialogue(knowledge.config, knowledge.project, print, knowledge.embeddings)
        notes = Memory(knowledge.config, knowledge.project)
        services = {Knowledge: lambda: knowledge, Dialogue: lambda: self.dialogue, Memory: lambda: notes}
        self.context = tool_context(
            config=knowledge.config, services=services, emit=self.events.append, turn=5
        )

    async def gets(self, name, ok=True, **arguments):
        result = await call_tool(TOOLS[name], self.context, **arguments)
        assert result.ok is ok, result.text
        return result.text


@pytest.fixture
def agent(tmp_path):
    with EmbeddingServer() as server, closing(open_knowledge(tmp_path, server.settings())) as knowledge:
        yield Agent(knowledge)


@pytest.fixture
async def workarea(agent, tmp_path):
    """A real worker on a copy of an indexed project."""
    add_files(agent.knowledge, FILES)
    write_files(tmp_path / "workarea", FILES)
    async with host_sandbox(tmp_path / "workarea") as sandbox:
        agent.context = replace(agent.context, workarea=OneSandbox(sandbox))
        yield tmp_path / "workarea"


async def test_searches_name_their_lines_and_mark_what_the_agent_has_changed(agent, workarea):
    hit = "[1] docs/a.md:4-5 (database rag)\n# Dogs\nA dog."
    assert await agent.gets("queryTextSearch", textQuery="dog") == hit
    assert await agent.gets("querySemantic", vectorQuery="puppy", topK=1) == hit
    assert await agent.gets("queryBestMatch", textQuery="puppy", topK=1) == hit
    assert "Nothing matches" in await agent.gets("queryTextSearch", textQuery='"zebra AND (')
    (workarea / "docs/a.md").write_text("edited")
    (workarea / "src/a.md").unlink()
    assert (await agent.gets("queryTextSearch", textQuery="dog doctor")).count("[stale") == 2


async def test_sources_are_listed_and_read_by_the_end_of_their_path(agent, workarea):
    assert await agent.gets("listRAGDatabases") == "rag (primary, 3 chunks)"
    assert await agent.gets("listRAGSources", filter="DOCS") == "rag: docs/a.md (file, 2 chunks)"
    assert (await agent.gets("readRAGSource", filePath="./docs/a.md")).endswith(FILES["docs/a.md"])
    assert (await agent.gets("queryReadFile", filePath="docs/a.md", lineNumber=5)).endswith(
        "4→# Dogs\n5→A dog."
    )
    assert "ends at line 5" in await agent.gets("queryReadFile", False, filePath="docs/a.md", lineNumber=9)
    assert "docs/a.md, src/a.md" in await agent.gets("readRAGSource", False, filePath="a.md")
    assert "one of: rag" in await agent.gets("listRAGSources", False, database="other")


async def test_a_loaded_file_comes_from_the_workarea_and_never_from_the_host(agent, workarea, tmp_path):
    write_files(tmp_path, {"project/new.md": "canary", "project/host.md": "canary"})
    write_files(workarea, {"new.md": "zebra", "a.bin": b"\0"})
    assert await agent.gets("loadFileToRAG", path="/workarea/new.md") == "Indexed 1 chunks."
    for path in ("host.md", "../project/host.md", str(tmp_path / "project/host.md"), "a.bin"):
        await agent.gets("loadFileToRAG", False, path=path)
    assert "not indexed" in await agent.gets(
        "readRAGSource", False, filePath=str(tmp_path / "project/host.md")
    )
    assert (
        await agent.gets("queryTextSearch", textQuery="zebra canary")
        == "[1] new.md:1-1 (database rag)\nzebra"
    )


async def test_topics_are_loaded_replaced_and_removed(agent):
    assert "Nothing is indexed" in await agent.gets("queryBestMatch", textQuery="car")
    for content in ("a dog", "a car"):
        await agent.gets("loadContentToRAG", topic="notes", content=content)
    assert await agent.gets("querySemantic", vectorQuery="puppy") == "[1] notes:1-1 (database rag)\na car"
    await agent.gets("removeTopicFromRAG", topic="notes")
    await agent.gets("removeTopicFromRAG", False, topic="notes")
    await agent.gets("loadContentToRAG", topic="agent_md_1", content="No prefix is reserved.")
    await agent.gets("loadContentToRAG", False, topic="../a", content="x")
    await agent.gets("loadContentToRAG", False, topic="big", content="x" * (1 << 20) + "x")
    assert await agent.gets("listRAGSources") == "rag: agent_md_1 (topic, 1 chunks)"


async def test_hits_that_do_not_fit_are_left_out_whole(agent):
    agent.knowledge.put_topic("notes", f"# Part\n{'word ' * 60}\n" * 5)
    agent.context = replace(agent.context, result_bytes=900)
    text = await agent.gets("queryTextSearch", textQuery="word")
    assert (text.count("# Part"), text.endswith("[3 more did not fit.]")) == (2, True)


async def test_history_is_searched_by_kind_and_age(agent):
    session = agent.context.session_id
    assert "Nothing matches" in await agent.gets("queryDialogueHistory", textQuery="port")
    agent.dialogue.index_later(session, turn(1, "use port 80", "ok") + turn(4, "use port 8080", "ok"))
    agent.dialogue.add_reasoning(session, 2, 4, "The low port needs root.")
    assert (await agent.gets("queryDialogueHistory", vectorQuery="port")).count("user: use port") == 2
    recent = await agent.gets("queryDialogueHistory", textQuery="port", maxTurnAge=1)
    assert ("turn 4" in recent, "turn 1" in recent) == (True, False)
    reasons = await agent.gets("queryReasoningHistory", textQuery="port")
    assert ("not facts" in reasons, "turns 2-4" in reasons, "user:" in reasons) == (True, True, False)
    assert "Nothing" in await agent.gets(
        "queryDialogueHistory", textQuery="x", sessionId="other", maxTurnAge=1
    )
    await agent.gets("queryDialogueHistory", False)
    await agent.gets("queryDialogueHistory", False, textQuery="port", sessionId="../rag")


async def test_memory_is_written_listed_read_and_removed(agent):
    assert await agent.gets("getMemoryTopics") == "Memory is empty."
    assert await agent.gets("writeMemory", topic="build_tips", content="# Build\nUse ninja.") == "OK"
    assert (await agent.gets("getMemoryTopics", query="ninja")).endswith("by main): # Build")
    assert await agent.gets("readMemory", topic="build_tips") == "# Build\nUse ninja."
    assert "Similar topics: build_tips" in await agent.gets("readMemory", False, topic="build")
    await agent.gets("removeMemory", topic="build_tips")
    await agent.gets("removeMemory", False, topic="build_tips")


async def test_no_memory_neither_reads_nor_writes(tmp_path):
    agent = Agent(open_knowledge(tmp_path, noMemory=True))
    assert "turned off" in await agent.gets("writeMemory", False, topic="a", content="b")
    await agent.gets("getMemoryTopics", False)
    assert not list(tmp_path.rglob("*.md"))


async def test_a_broken_store_warns_the_user_and_fails_only_that_call(agent):
    store = agent.knowledge.project.store_dir
    (store / "rag.sqlite3").mkdir()
    write_files(store, {"memory": "in the way", "dialogue": "in the way"})
    assert "Go on without it" in await agent.gets("queryTextSearch", False, textQuery="a")
    assert "Go on without it" in await agent.gets("writeMemory", False, topic="a", content="b")
    assert "Go on without it" in await agent.gets("queryDialogueHistory", False, textQuery="a")
    assert [event.level for event in agent.events if isinstance(event, Notice)] == ["warning"] * 3


async def test_a_document_is_loaded_from_the_workarea_and_its_hits_name_their_page(agent, workarea):
    larger_than_any_text = pdf("Apples", "Pears").replace(b"startxref", b" " * (3 << 20) + b"\nstartxref")
    write_files(workarea, {"a.pdf": larger_than_any_text, "locked.pdf": pdf("Plums", password="x")})
    assert await agent.gets("loadFileToRAG", path="a.pdf") == "Indexed 2 chunks."
    heading = "[1] a.pdf:5-5, page 2 (database rag)"
    assert await agent.gets("queryTextSearch", textQuery="pears") == f"{heading}\nPears"
    assert await agent.gets("queryReadFile", filePath="a.pdf", lineNumber=4) == f"{heading}\n5→Pears"
    assert "[page 2]\nPears" in await agent.gets("readRAGSource", filePath="a.pdf")
    assert "encrypted" in await agent.gets("loadFileToRAG", ok=False, path="locked.pdf")
    write_files(workarea, {"a.pdf": pdf("Figs")})
    assert "stale" in await agent.gets("queryTextSearch", textQuery="pears")
