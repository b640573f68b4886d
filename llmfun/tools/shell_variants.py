"""Takes commands as Codex's models write them: as `["bash", "-lc", SCRIPT]`, or as a call of `apply_patch`.

No such program is in the container. The edit engine applies the patch, and the shell runs what follows it.
"""

import posixpath
import re
import shlex
from dataclasses import dataclass, replace
from typing import Any

from llmfun.errors import ToolError
from llmfun.tools.registry import Tool, ToolContext, ToolResult
from llmfun.tools.variants.shapes import command_line, script_in
from llmfun.tools.worker_calls import ask_worker
from llmfun_worker.protocol import ApplyPatchRequest

_PROGRAM = "apply_?patch"
_LITERAL = r"""(?:'[^']*+'|"[^"$`\\]*+"|[\w./@%+=:,-]++)++"""  # A word in which the shell expands nothing.
_LEADING = re.compile(
    rf"\s*+(?:cd +({_LITERAL}) *(?:&&|(?:\|\| *exit(?: \d+)? *)?[;\n])"
    r"|set -[euxo]+(?: pipefail)? *(?:&&|[;\n]))"
)
_DELIMITER = r"""<<(?P<tabs>-)? *(?P<quote>['"]?)\\?(?P<word>[\w.-]+)(?P=quote)"""
_THEN = r" *(?:(?:&&|;) *(?P<then>[^\n]*))?\n"
_HEREDOCS = [
    re.compile(rf"\s*{head}{_THEN}")
    for head in (rf"{_PROGRAM} *{_DELIMITER}", rf"cat *{_DELIMITER} *\| *{_PROGRAM}")
]
_ARGUMENT = re.compile(rf"\s*{_PROGRAM} +({_LITERAL}) *(?:&&|[;\n]|\Z)")
_NOT_FOUND = re.compile(rf"\b{_PROGRAM}: (?:command )?not found")
_ADVICE = "Note: apply_patch works only at the start of a command, as in apply_patch <<'EOF'. Send it alone."


@dataclass(frozen=True)
class ShellPatch:
    patch: str
    folder: str
    rest: str  # The command without the patch. It is empty if nothing is left to run.


def leading_patch(command: str) -> ShellPatch | None:
    """Returns the patch that a command starts with, if any. Only `cd` and `set` may come before it."""
    position, folder = 0, ""
    while leading := _LEADING.match(command, position):
        position = leading.end()
        folder = posixpath.join(folder, *shlex.split(leading[1] or ""))
    if argument := _ARGUMENT.match(command, position):
        patch, rest = shlex.split(argument[1])[0], command[argument.end() :]
    elif head := next(filter(None, (each.match(command, position) for each in _HEREDOCS)), None):
        body = command[head.end() :]
        indent = "\t*" if head["tabs"] else ""
        end = re.search(rf"(?m)^{indent}{re.escape(head['word'])}[ \r]*$", body)
        patch, rest = (body[: end.start()], body[end.end() :]) if end else (body, "")
        patch = re.sub(r"(?m)^\t+", "", patch) if head["tabs"] else patch
        rest = (head["then"] or "") + rest
    else:
        return None
    return ShellPatch(patch, folder, f"{command[:position]}{rest.lstrip()}" if rest.strip() else "")


def with_variants(tool: Tool, *, patches: bool) -> Tool:
    """Returns a tool whose `command` may also be written in these ways."""

    async def run(params: Any, context: ToolContext) -> str | ToolResult:
        if not context.for_model:
            return await tool.function(params, context)
        command = _as_line(params, context)
        if not patches or not isinstance(command, str):
            return await tool.function(params.model_copy(update={"command": command}), context)
        results: list[ToolResult] = []
        try:
            while found := leading_patch(command):
                request = ApplyPatchRequest(patch=found.patch, folder=found.folder)
                results.append(await ask_worker(context, request))
                if not (command := found.rest):
                    return replace(_joined(results), exit_code=0)
            result = await tool.function(params.model_copy(update={"command": command}), context)
        except ToolError as error:
            if found and found.rest:
                error = ToolError(f"{error}\nThe rest of the command was not run.")
            return _joined([*results, ToolResult(f"error: {error}", ok=False)])
        result = ToolResult(result) if isinstance(result, str) else result
        if _NOT_FOUND.search(result.text):
            result = replace(result, text=f"{result.text}\n{_ADVICE}")
        return _joined([*results, result])

    return replace(tool, function=run)


def _as_line(params: Any, context: ToolContext) -> str | list[str]:
    """Turns a list into a line of shell, unless the environment's `commandJoinMode` gives it a meaning."""
    words: str | list[str] = params.command
    if isinstance(words, str) or len(words) < 2:
        return words
    if re.fullmatch(_PROGRAM, words[0]):
        return shlex.join(words)
    tag, workarea = params.environment_tag, context.workarea
    environment = next((each for each in workarea.catalog.all() if each.tag == tag), workarea.current)
    if environment.join_mode == "single":
        return command_line(words)
    return (environment.join_mode == "whitespace" and script_in(words)) or words


def _joined(results: list[ToolResult]) -> ToolResult:
    text, diff = "\n".join(each.text for each in results), "".join(each.diff for each in results)
    written = tuple(path for each in results for path in each.written)
    return replace(results[-1], text=text, diff=diff, written=written)
