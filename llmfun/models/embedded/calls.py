"""How the embedded model writes a tool call: `CALL name`, then a line or a fenced block for each parameter.

Small models write far better code in a fence than inside a JSON string. Values other than text are JSON.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llmfun.chat import ToolCall, ToolSchema, parse_arguments
from llmfun.models.embedded.json_grammar import (
    JsonValues,
    Rules,
    either,
    flattened,
    literal,
    split_properties,
)

MARKER = "CALL "
_START = re.compile(rf"^{MARKER}", re.MULTILINE)
# The parameter with a whole file's text. It is always fenced. No other keeps its final newline.
_FILE_TEXT = "content"
# Within three backticks, an inner block that names its language is kept whole, as Markdown writers expect.
_LINE = r"(?!```).*\n"
_TEXT_VALUE = re.compile(
    rf" (?P<line>.*)|\n````\n(?P<wide>(?:(?!````).*\n)*)````"
    rf"|\n```\n(?P<block>(?:{_LINE}|```[a-z].*\n(?:{_LINE})*```\n)*)```(?![a-z])"
)


@dataclass(frozen=True)
class _Parameter:
    name: str
    schema: Any
    required: bool

    @property
    def is_text(self) -> bool:
        return _is_text(self.schema)


def describe(tool: ToolSchema, *, brief: bool = False) -> str:
    """Returns a tool's entry in the prompt. `brief` hides optional parameters, which stay allowed."""
    parameters = [parameter for parameter in _parameters(tool) if parameter.required or not brief]
    names = ", ".join(parameter.name + "?" * (not parameter.required) for parameter in parameters)
    lines = [f"{tool.name}({names}): {tool.description}"]
    lines += [f"  {parameter.name}: {note}" for parameter in parameters if (note := _note(parameter))]
    if definitions := tool.parameters.get("$defs"):
        lines.append(f"  $defs: {json.dumps(definitions, ensure_ascii=False)}")
    return "\n".join(lines)


def grammar(tools: Sequence[ToolSchema], *, only_call: bool) -> str:
    """Returns GBNF for one call to one of `tools`, or without `only_call`, for prose that may end in one."""
    rules = Rules()
    rules.define("plain", f'{_line_without("```")} "\\n"')
    rules.define("narrow", r'"```\n" (plain | "```" [a-z] [^\n]* "\n" plain* "```\n")* "```"')
    rules.define("wide", f'"````\\n" ({_line_without("````")} "\\n")* "````"')
    rules.define("block", r'"\n" (narrow | wide)')
    call = f'{literal(MARKER)} {either(_call_rule(tool, rules) for tool in tools)} "\\n"?'
    if only_call:
        return rules.text(call)
    # Forbid a line of only the marker, or a model that wants an unknown tool could end its reply there.
    word = MARKER.strip()
    prose = rules.add(rf"{_line_without(word)} | {literal(word)} [^ \n] [^\n]*")
    return rules.text(f'({prose} "\\n")* ({prose} | {call})')


def split(reply: str) -> tuple[str, str]:
    start = match.start() if (match := _START.search(reply)) else len(reply)
    return reply[:start], reply[start:]


def parse(text: str, tools: Sequence[ToolSchema]) -> tuple[str, str]:
    """Returns the name and JSON arguments of a complete call that `grammar` allowed."""
    name, _, _ = text.removeprefix(MARKER).partition("\n")
    rest = text[len(MARKER + name) :]
    arguments = {}
    for parameter in _parameters(next(tool for tool in tools if tool.name == name)):
        if rest.startswith(label := f"\n{parameter.name}:"):
            arguments[parameter.name], rest = _read_value(parameter, rest.removeprefix(label))
    return name, json.dumps(arguments, ensure_ascii=False)


def render(call: ToolCall, tools: Sequence[ToolSchema]) -> str:
    """Writes a past call as the model would have, so that its evaluated tokens can be reused."""
    known = {p.name: p for tool in tools if tool.name == call.name for p in _parameters(tool)}
    lines = [MARKER + call.name]
    for name, value in parse_arguments(call.arguments).items():
        as_text = isinstance(value, str) and (name not in known or known[name].is_text)
        lines.append(
            f"{name}:{_text(name, value) if as_text else ' ' + json.dumps(value, ensure_ascii=False)}"
        )
    return "\n".join(lines)


def fenced(lines: str) -> str:
    runs = re.findall("^`{3,}", lines, re.MULTILINE)
    fence = "`" * (max(map(len, runs), default=2) + 1)
    return f"{fence}\n{lines}{fence}"


def _text(name: str, value: str) -> str:
    if name == _FILE_TEXT:
        return "\n" + fenced(value.removesuffix("\n") + "\n" if value else "")
    return "\n" + fenced(value + "\n") if "\n" in value else f" {value}"


def _read_value(parameter: _Parameter, text: str) -> tuple[Any, str]:
    match = _TEXT_VALUE.match(text)
    assert match, "the grammar allows nothing else"
    value, rest = match[match.lastgroup or 0], text[match.end() :]
    if not parameter.is_text:
        return json.loads(value), rest
    return value if parameter.name == _FILE_TEXT else value.removesuffix("\n"), rest


def _parameters(tool: ToolSchema) -> list[_Parameter]:
    required, optional = split_properties(flattened(tool.parameters, tool.parameters))
    return [_Parameter(name, schema, name in required) for name, schema in {**required, **optional}.items()]


def _is_text(schema: Any) -> bool:
    """Returns True if the schema takes any string. A nullable one stays JSON, so null can be written."""
    if not isinstance(schema, Mapping) or schema.keys() & {"enum", "const"}:
        return False
    choices = schema.get("anyOf", ())
    return schema.get("type") == "string" or ({"type": "null"} not in choices and any(map(_is_text, choices)))


def _note(parameter: _Parameter) -> str:
    schema = dict(parameter.schema) if isinstance(parameter.schema, Mapping) else {}
    description = schema.pop("description", "")
    if parameter.is_text or schema.get("type") in ("integer", "boolean"):
        return str(description)
    return f"{description} JSON: {json.dumps(schema, ensure_ascii=False)}".lstrip()


def _call_rule(tool: ToolSchema, rules: Rules) -> str:
    values, parts = JsonValues(rules, tool.parameters), [literal(tool.name)]
    for parameter in _parameters(tool):
        if not parameter.is_text:
            value = f'" " {values.value(parameter.schema)}'
        else:
            value = "block" if parameter.name == _FILE_TEXT else r'(" " [^\n]* | block)'
        label = literal(f"\n{parameter.name}:")
        parts.append(f"({label} {value}){'' if parameter.required else '?'}")
    return rules.add(" ".join(parts))


def _line_without(start: str) -> str:
    """Returns GBNF for any line that does not begin with `start`."""
    choices = (rf"{literal(start[:at])} ([^{letter}\n] [^\n]*)?" for at, letter in enumerate(start))
    return either(choices)
