"""The variants that differ by more than a name: in a unit, a range, or which of our tools does the job."""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from llmfun.tools.variants.names import EDITOR, folded

# Agents give these tools' `timeout` in milliseconds or in seconds, so its size has to tell which.
_MIXED_UNITS = ("bash", "shell", "localshell", "exec")
_MOST_SECONDS = 3600  # In doubt it is seconds, since too long a limit does less harm than too short a one.
_SUFFIXES = {"rust": "rs", "python": "py", "ruby": "rb", "markdown": "md", "yaml": "yaml,yml", "c": "c,h"}
_SUFFIXES |= {"js": "js,jsx,mjs,cjs", "ts": "ts,tsx,mts,cts", "cpp": "cpp,cc,cxx,hpp,hh,h", "py": "py,pyi"}
_BLOCK_MARK = re.compile(r"^(?:[-<]{3,} SEARCH>?|(={7})|[+>]{3,} REPLACE>?)\r?$\n?", re.MULTILINE)
_LINE_HINT = re.compile(r"\A(?::(?:start|end)_line: *\d+\n)+-{7}\n")


@dataclass
class Draft:
    """A call while it is being rewritten."""

    name: str
    arguments: dict[str, Any]
    spoken: str  # The name that the model used, folded.
    is_foreign: bool
    accepted: frozenset[str] = frozenset()  # Our tool's parameters, once they have been renamed.

    def take(self, kind: type | tuple[type, ...], *keys: str) -> Any:
        """Removes and returns the first argument of that type and one of those folded names, or None."""
        kinds = kind if isinstance(kind, tuple) else (kind,)
        for key, given in self.arguments.items():
            value = given if str in kinds else as_scalar(given)
            if type(value) in kinds and key not in self.accepted and folded(key) in keys:
                del self.arguments[key]
                return value
        return None

    def drop(self, *keys: str, values: Sequence[object] | None = None) -> None:
        """Removes arguments that we have no use for, or only if they have one of `values`."""
        for key, value in list(self.arguments.items()):
            if key not in self.accepted and folded(key) in keys and (values is None or value in values):
                del self.arguments[key]


Rename = Callable[[Draft], None]


def reshape(draft: Draft, rename: Rename) -> None:
    """Rewrites `draft` in place. `rename` gives a draft's arguments the names that its tool has for them."""
    _choose_tool(draft)
    if draft.name == "searchAndReplace":
        _replacements(draft, rename)
        return
    rename(draft)
    if rule := _RULES.get(draft.name):
        rule(draft)


def as_scalar(value: object) -> object:
    """Reads a number or a boolean that came as text, as a server sends a parameter of no known type."""
    is_scalar = isinstance(value, str) and re.fullmatch(r"true|false|0|-?[1-9][0-9]{0,15}", value)
    return json.loads(str(value)) if is_scalar else value


def command_line(words: Sequence[str]) -> str:
    """Returns the line of shell for a program's arguments."""
    script = script_in(words)
    return shlex.join(words) if script is None else script


def script_in(words: Sequence[str]) -> str | None:
    """Returns the script of `bash -lc SCRIPT`. It is run without that shell, whose login would reset PATH."""
    match words:
        case [shell, "-c" | "-lc", script] if PurePosixPath(shell).name in ("bash", "sh", "zsh"):
            return script
    return None


def _choose_tool(draft: Draft) -> None:
    arguments, keys = draft.arguments, set(map(folded, draft.arguments))
    if draft.name == EDITOR:
        _editor_command(draft)
    elif draft.name == "executeCommand":
        draft.drop("runinbackground", "isbackground", values=(False, "false"))
        if draft.take(bool, "runinbackground", "isbackground"):
            draft.name = "startJob"
            draft.drop("timeout", "timeoutms", "delayms")
    elif draft.name in ("searchAndReplace", "applyDiff") and isinstance(diff := arguments.get("diff"), str):
        if diff.lstrip().startswith("*** Begin Patch"):
            draft.name, draft.arguments = "applyPatch", {k: v for k, v in arguments.items() if k != "path"}
        elif blocks := _blocks(diff):
            draft.name, arguments["edits"] = "searchAndReplace", blocks
            del arguments["diff"]
    elif draft.name == "editFile" and keys & {"oldstring", "oldstr", "oldtext", "edits"}:
        draft.name = "searchAndReplace"
    elif draft.name == "search_files" and "regex" in keys:
        draft.name = "grepFiles"  # With `pattern`, other agents' tool of this name looks for file names.


def _editor_command(draft: Draft) -> None:
    arguments = draft.arguments
    match arguments.get("command"):
        case "view":
            draft.name = "readFile"
        case "create":
            draft.name = "writeFile"
        case "str_replace":
            draft.name = "searchAndReplace"
            if arguments.get("new_str") is None:
                arguments["new_str"] = ""
        case "insert":
            draft.name = "editFile"
            line, text = draft.take(int, "insertline"), draft.take(str, "newstr", "inserttext")
            arguments |= {"mode": "insert_after", "startLine": line, "content": text}
        case _:
            return
    del arguments["command"]


def _blocks(diff: str) -> list[dict[str, str]]:
    """Reads Cline's SEARCH and REPLACE blocks. Returns none unless the whole text consists of them."""
    marks = list(_BLOCK_MARK.finditer(diff))
    blocks, position = [], 0
    for at in range(0, len(marks) - 2, 3):
        start, middle, end = marks[at : at + 3]
        if diff[position : start.start()].strip() or not (
            "SEARCH" in start[0] and middle[1] and "REP" in end[0]
        ):
            return []
        search, new = _LINE_HINT.sub("", diff[start.end() : middle.start()]), diff[middle.end() : end.start()]
        if new:  # So that the last line of a file with no final newline matches too.
            search, new = search.removesuffix("\n"), new.removesuffix("\n")
        blocks.append({"search": search, "replace": new})
        position = end.end()
    return [] if diff[position:].strip() else blocks


def _replacements(draft: Draft, rename: Rename) -> None:
    """Makes a list of edits into the first one and `more`."""
    rename(draft)
    draft.drop("expectedreplacements", values=(1,))
    arguments = draft.arguments
    edits = arguments.get("edits")
    if isinstance(edits, str):
        edits = _list_in(edits)
    is_list = isinstance(edits, list) and all(isinstance(each, dict) for each in edits)
    if is_list and edits and "more" not in arguments:
        del arguments["edits"]
        arguments["more"] = edits
    if not isinstance(more := arguments.get("more"), list) or not all(isinstance(e, dict) for e in more):
        return
    parts = [replace(draft, arguments={k: v for k, v in each.items() if v is not None}) for each in more]
    for part in parts:
        rename(part)
    arguments["more"] = [part.arguments for part in parts]
    if parts and arguments.get("search") is None and arguments.get("replace") is None:
        shared = {key: arguments.pop(key) for key in ("path", "replaceAll") if arguments.get(key)}
        first, *rest = (shared | each for each in arguments["more"])
        arguments |= {**first, "more": rest}


def _list_in(text: str) -> object:
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return None


def _read(draft: Draft) -> None:
    arguments = draft.arguments
    if "startLine" not in arguments and (offset := draft.take(int, "offset")) is not None:
        arguments["startLine"] = offset or 1
        # For read_file, Gemini CLI counts from 0 and Codex from 1. One more line serves both.
        if draft.spoken == "readfile" and offset > 0 and type(arguments.get("count")) is int:
            arguments["count"] += 1
    if not arguments.keys() & {"startLine", "count"}:
        for key, value in list(arguments.items()):
            if (
                folded(key) == "viewrange"
                and isinstance(value, list)
                and list(map(type, value)) == [int, int]
            ):
                arguments["startLine"], arguments["endLine"] = arguments.pop(key)
    start = arguments.get("startLine") or 1
    if "count" not in arguments and type(start) is int and start > 0:
        end = draft.take(int, "endline", "lineend")
        if end is not None and end >= start:
            arguments["count"] = end - start + 1
        elif end not in (None, -1):
            arguments["endLine"] = end


def _write(draft: Draft) -> None:
    """Takes a JSON file's content as a value. A list of strings may also mean lines, so the name decides."""
    draft.drop("linecount")
    content, path = draft.arguments.get("content"), str(draft.arguments.get("path"))
    is_lines = isinstance(content, list) and all(isinstance(each, str) for each in content)
    if isinstance(content, dict | list) and (not is_lines or path.lower().endswith(".json")):
        draft.arguments["content"] = json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _grep(draft: Draft) -> None:
    """Matching lines with their numbers also answer a request for names or counts."""
    arguments = draft.arguments
    draft.drop("outputmode", "-n", "namesonly")
    draft.drop("multiline", "fixedstrings", "literal", values=(False,))
    if (is_sensitive := draft.take(bool, "casesensitive")) is not None:
        arguments["ignoreCase"] = not is_sensitive
    if isinstance(arguments.get("pattern"), str) and draft.take(bool, "fixedstrings", "literal"):
        arguments["pattern"] = re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", arguments["pattern"])
    if not arguments.get("glob") and (language := draft.take(str, "type")):  # One of ripgrep's types.
        arguments["glob"] = " ".join(f"*.{each}" for each in _SUFFIXES.get(language, language).split(","))


def _list(draft: Draft) -> None:
    if (depth := draft.take(int, "depth")) is not None:
        draft.arguments["recursive"] = depth > 1


def _command(draft: Draft) -> None:
    arguments = draft.arguments
    draft.drop("yieldtimems", "maxoutputtokens", "login")
    draft.drop("isinput", "tty", "withescalatedpermissions", values=(False, "false"))
    draft.drop("sandboxpermissions", values=("use_default",))
    timeout = arguments.get("timeout")
    if timeout is None and (milliseconds := draft.take((int, float), "timeoutms")) is not None:
        arguments["timeout"] = min(milliseconds, 10**12) / 1000
    elif draft.spoken in _MIXED_UNITS and isinstance(timeout, int | float) and timeout > _MOST_SECONDS:
        arguments["timeout"] = min(timeout, 10**12) / 1000
    folder = draft.take(str, "workdir", "cwd", "dirpath", "directory", "workingdirectory")
    command = arguments.get("command")
    is_words = isinstance(command, list) and all(isinstance(word, str) for word in command)
    if is_words and command and (draft.is_foreign or folder):
        command = arguments["command"] = command[0] if len(command) == 1 else command_line(command)
    if folder not in (None, "", ".") and isinstance(command, str) and command.strip():
        arguments["command"] = f"cd {shlex.quote(folder)} || exit; {command}"


_RULES = {
    "readFile": _read,
    "writeFile": _write,
    "grepFiles": _grep,
    "listDirectory": _list,
    "executeCommand": _command,
    "startJob": _command,
}
