"""Whatever a server lists, the model gets names and schemas that providers accept."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from mcp_types import Tool

from llmfun.agent.broker import Broker
from llmfun.config.schema import Config
from llmfun.config.sections.mcp import McpServerConfig
from llmfun.sessions.history import History
from llmfun.tools.mcp_client.definitions import ServerDefinition
from llmfun.tools.mcp_client.schemas import offers_of
from llmfun.tools.registry import Parameters, ShapedTool

TEXT = {"type": "string"}


def offers(tools, **entry):
    server = ServerDefinition.of(
        "my.server", McpServerConfig(command="a", **entry), Path("/a"), is_projects=False
    )
    listed = [Tool.model_validate({"inputSchema": {"type": "object"}, **each}) for each in tools]
    return offers_of(server, listed, str)


def test_names_are_valid_and_distinct():
    names = ["a.b", "a/b", "a_b", "é", "x" * 100, "x" * 101, ""]
    found, _ = offers([{"name": name} for name in names])
    assert [each.own_name for each in found] == names and found[0].name == "mcp__my_server__a_b"
    assert len({each.name for each in found if re.fullmatch(r"[\w-]{1,64}", each.name, re.ASCII)}) == len(
        names
    )


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"anyOf": [{"properties": {"a": TEXT}, "required": ["a"]}]}, {"properties": {"a": TEXT}}),
        ({"properties": {"a": {"type": "array"}}}, {"properties": {"a": {"type": "array", "items": {}}}}),
        (
            {"properties": {"$top": TEXT}, "required": ["$top", "b"]},
            {"properties": {"_top": TEXT}, "required": ["_top"]},
        ),
        ({"properties": {"a": {**TEXT, "required": True}}}, {"properties": {"a": TEXT}}),
        ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a"}}}, {"properties": {"a": {}}}),
        ({"properties": {"a": {**TEXT, "enum": ["x" * 30_000]}}}, {"properties": {"a": TEXT}}),
        ({"properties": {"a": True}}, {"properties": {"a": {}}}),
        ({"properties": 5, "required": [{}]}, {"properties": {}}),
        (
            {"properties": {"a": {"$ref": "#/definitions/A"}}, "definitions": {"A": TEXT}},
            {"properties": {"a": {"$ref": "#/$defs/d1"}}, "$defs": {"d1": TEXT}},
        ),
    ],
    ids=lambda value: json.dumps(value)[:40],
)
def test_a_schema_is_fitted_or_loosened(given, expected):
    (offer,), _ = offers([{"name": "a", "inputSchema": {"type": "object", **given}}])
    assert offer.schema == {"type": "object", **expected}
    Draft202012Validator.check_schema(offer.schema)


def test_tools_past_the_limits_are_named_and_can_be_chosen():
    many = [{"name": f"t{number}"} for number in range(150)]
    found, warning = offers(many)
    assert len(found) == 100 and "t100" in warning and "includeTools" in warning
    found, warning = offers(many, includeTools=["t149", "t1"], excludeTools=["t1"])
    assert [each.own_name for each in found] == ["t149"] and not warning
    found, warning = offers([{**each, "description": "d" * 50_000} for each in many])
    assert len(found) == 98 and len(found[0].description) == 2000 and warning


@pytest.mark.parametrize("hides", [True, False])
async def test_a_request_never_has_more_tools_than_providers_take(tmp_path, hides):
    def made(name, *tags):
        return ShapedTool(name, "", Parameters, None, "host", tags)

    async def late():
        return [made("toolSearch", "impostor"), *(made(f"t{number}", "many") for number in range(200))]

    config = Config.model_validate({"toolBroker": {"enabled": hides}, "toolFilter": {"exclude": "^t0$"}})
    broker = Broker([made("toolSearch"), made("taskDone")], config, History(tmp_path / "history"), late)
    await broker.load()
    broker.activate(broker.tags["many"])
    names = [each.name for each in broker.visible]
    assert 100 < len(names) <= 128 and "taskDone" in names
    assert list(broker.tags) == ["many"] and "t0" not in broker.tools
