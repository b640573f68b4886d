"""A stored trust covers a project's `.mcp.json` only if it pinned that file."""

import shutil
from pathlib import Path

import pytest

from llmfun.tools.mcp_client.definitions import defined_servers

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize(("sample", "expected"), [("0.1", []), ("0.4/mcp-trust", ["time"])])
def test_only_a_trust_that_pinned_the_file_covers_it(bench, monkeypatch, sample, expected):
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(bench.config_file))
    shutil.copy(SAMPLES / "0.4/mcp-trust/mcp.json", bench.root / ".mcp.json")
    trust = (SAMPLES / sample / "trust.json").read_text().replace("@PROJECT@", str(bench.root))
    bench.data_dir.mkdir()
    (bench.data_dir / "trust.json").write_text(trust)
    assert [each.name for each in defined_servers(bench.invocation(), lambda _: None)] == expected
    assert (bench.data_dir / "trust.json").read_text() == trust
