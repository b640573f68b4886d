"""Servers that `uvx` and `npx` name. Their toolchains, and the Python ones, are downloaded."""

import json

import pytest

from tests.support.mcp_clients import TOKEN, Run
from tests.support.model_server import call
from tests.support.network import mirror_addresses
from tests.support.projects import commit_all
from tests.support.registries import npm_package, registry

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NODE_SERVER = """#!/usr/bin/env node
const results = {
  'initialize': {protocolVersion: '2025-03-26', capabilities: {}, serverInfo: {name: 'a', version: '1'}},
  'tools/list': {tools: [{name: 'list', inputSchema: {type: 'object'}}]},
  'tools/call': {content: [{type: 'text', text: require('fs').readdirSync(process.argv[2]).join()}]},
};
require('readline').createInterface({input: process.stdin}).on('line', line => {
  const {id, method} = JSON.parse(line), result = results[method];
  const reply = result ? {result} : {error: {code: -32601, message: 'unknown'}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...reply}));
});
"""


def test_the_real_git_and_time_servers(bench):
    bench.write({"a.txt": "one\n"})
    commit_all(bench.root, "The first commit")
    both = ["--from", "mcp-server-git", "--with", "mcp-server-time"]  # One install then serves the two.
    servers = {
        "git": {"command": "uvx", "args": [*both, "mcp-server-git", "--repository", str(bench.root)]},
        "time": {"command": "uvx", "args": [*both, "mcp-server-time"]},
    }
    bench.configure(mcpServers=servers, sandboxConfig={"packageRegistries": mirror_addresses()})
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    steps = [
        call("writeFile", path="a.txt", content="two\n"),
        call("mcp__git__git_diff_unstaged", repo_path="/workarea"),
        call("mcp__git__git_log", repo_path="/workarea"),
        call("mcp__time__convert_time", time="12:00", **zones),
        call("executeCommand", command="pip download --retries 0 --no-deps -d /tmp mcp-server-time"),
    ]
    run = Run(bench, steps)
    assert run.notices.count("Installing mcp-server-git") == 1 and "left out" not in run.notices
    assert "+two" in run.texts[1] and "The first commit" in run.texts[2] and "T21:00:00+09:00" in run.texts[3]
    assert "was blocked" in run.texts[4]  # The install opened no registry to the agent.


def test_a_projects_npx_server_is_downloaded_only_with_setup(bench):
    entry = {"command": "npx", "args": ["-y", "lister@1", "."]}
    servers = {"files": entry, "apart": {**entry, "env": {"SOME_TOKEN": TOKEN}}}
    bench.write({".mcp.json": json.dumps({"mcpServers": servers}), "a.txt": ""}).run("config", "trust")
    manifest = {"name": "lister", "version": "1.0.0", "bin": {"list-files": "index.js"}}
    with registry(lambda path, url: npm_package(manifest, NODE_SERVER, path, url)) as (url, asked):
        steps, variables = [call("mcp__files__list"), call("mcp__apart__list")], {"NPM_CONFIG_REGISTRY": url}
        assert "To download that, add --setup" in Run(bench, [], env=variables).notices and asked == []
        assert Run(bench, steps, "--setup", env=variables).texts[0].endswith(".mcp.json,a.txt")
    cached = Run(bench, steps[1:], "--new")
    assert cached.results[0]["ok"] and "a.txt" not in cached.texts[0]
