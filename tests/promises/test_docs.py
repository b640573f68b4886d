"""The manual is true: its references are current, its links lead somewhere, and its examples work."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
import structlog

from llmfun import events
from llmfun.config.resources import RESOURCES
from llmfun.config.schema import Config
from llmfun.config.yamlfile import parse_yaml
from tests.support.guides import DOCS, FENCE, examples
from tests.support.model_server import ModelServer, call, say
from tests.support.plugins import install_plugin
from tests.support.references import PAGES, commands

ALL_PAGES = [RESOURCES / "README.md", *sorted(DOCS.glob("*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_a_generated_page_is_current(page):
    assert (DOCS / page).read_text() == PAGES[page](), "Run: make docs"


def test_every_link_leads_somewhere():
    broken = []
    for page in ALL_PAGES:
        prose = re.sub("`[^`\n]*`", "", FENCE.sub("", page.read_text()))
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page_and_the_manual_every_event():
    assert [page.name for page in ALL_PAGES[1:] if f"docs/{page.name}" not in ALL_PAGES[0].read_text()] == []
    kinds = [kind.type for kind in vars(events).values() if hasattr(kind, "type")]
    assert [kind for kind in kinds if f"`{kind}`" not in (DOCS / "agent.md").read_text()] == []


def test_every_command_line_in_the_manual_parses():
    parsers = dict(commands())
    blocks = [code.replace("\\\n", " ") for page in ALL_PAGES for code in examples(page, "sh", "console", "")]
    lines = [line for code in blocks for line in re.findall(r"^(?:\$ )?(llmfun\b[^\n|>]*)", code, re.M)]
    assert len(lines) > 20
    for line in lines:
        words = shlex.split(line, comments=True)
        size = next((size for size in (3, 2) if " ".join(words[:size]) in parsers and words[size - 1 :]), 1)
        parser = parsers[" ".join(words[:size]) if size > 1 else "llmfun agent"]
        parser.make_context(line, words[size:])


def test_every_settings_example_loads_without_a_warning():
    keys = {field.alias for field in Config.model_fields.values()}
    documents = [
        parse_yaml(code, page.name)
        for page in ALL_PAGES
        for code in examples(page, "yaml")
        if "---" not in code
    ]
    settings = [
        document for document in documents if isinstance(document.data, dict) and document.data.keys() <= keys
    ]
    assert len(settings) > 3
    with structlog.testing.capture_logs() as logs:
        for document in settings:
            document.validate(Config)
    assert logs == []


def run_python(bench, code):
    variables = {**os.environ, "LLMFUN_SYSTEM_CONFIG": str(bench.config_file)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=bench.root, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_python_examples_run(bench):
    turn, _, _, sandbox = examples(DOCS / "python-api.md", "python")
    with ModelServer([call("writeFile", path="README.md", content="Hi\n"), say("Done")]) as server:
        assert run_python(bench.use(server), turn) == "calling writeFile\nfinished ('README.md',)\n"
    printed = run_python(bench, sandbox)
    assert printed.startswith("0 b'hello\\nworld\\n'\nThere is no report.xml\n") and "+world" in printed
    assert list(bench.root.iterdir()) == []


def test_the_python_examples_of_a_check_and_of_applying_run(bench):
    bench.write({"a.py": "ONE = 0\n", "test_a.py": "import a\n\n\ndef test_one():\n    assert a.ONE == 1\n"})
    _, checking, applying, _ = examples(DOCS / "python-api.md", "python")
    with ModelServer([call("writeFile", path="a.py", content="ONE = 1\n"), say("Done")] * 2) as server:
        assert run_python(bench.use(server), checking) == "1 passed. Green without the patch: False\n"
        assert run_python(bench, applying).endswith("+ONE = 1\n\nWrote ('a.py',)\n")
    assert (bench.root / "a.py").read_text() == "ONE = 1\n"


def test_the_example_tool_works_as_a_plugin(bench, tmp_path):
    source = examples(DOCS / "tool-authoring.md", "python")[0]
    site = install_plugin(tmp_path / "site", "llmfun.tools", {"words": source})
    bench.without_container().write({"a b.txt": "one two three"})
    with ModelServer(
        [call("listToolTags", tag="text"), call("countWords", path="a b.txt"), say("ok")]
    ) as server:
        bench.use(server).run("-p", "Count", env={"PYTHONPATH": str(site)})
    assert server.requests[-1]["messages"][-1]["content"] == "3"


def test_the_mcp_client_entry_is_a_valid_command_line():
    [entry] = json.loads(examples(DOCS / "mcp.md", "json")[0])["mcpServers"].values()
    assert dict(commands())["llmfun mcp"].make_context("mcp", entry["args"][1:]).params["stdio"]
