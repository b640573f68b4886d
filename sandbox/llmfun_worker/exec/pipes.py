"""Tells a command that failed inside a pipe from one that was only cut short by its reader."""

import re
from typing import NamedTuple

from llmfun_worker.exec.output import CUT_MARK

_LOGGED_CHARACTERS = 300  # Of each command.
_SIGPIPE = 141
_PYTHON_COULD_NOT_FLUSH = 120
_MOST_NOTES = 3
_SHOWN_COMMAND = 60
_HEADER = re.compile(r"(\d{1,9}) (\d{1,9}) (step|inner|last)((?: \d{1,3}){2,99})", re.ASCII)
_BROKEN_PIPE = re.compile(r"(?i:broken ?pipe)|\bEPIPE\b|signal 13")
# For these, exit code 1 is an answer, such as "no match" or "they differ". xargs passes it on as 123.
_ANSWERS = re.compile(
    r"(\w+=\S* +)*((env|timeout|xargs|git)( +(-\S+( +[^-\s]\S*)?|\d\S*|\{\}))* +|find .* -exec +)?"
    r"(\S*/)?([efz]?grep|rg|pgrep|diff|cmp)( |$)"
)
_STOPS_EARLY = re.compile(
    r"(\S*/)?(head\b|read\b|true$|:$|sed\b.*[\d/;{ ][qQ]\b|[gm]?awk\b.*\bexit\b"
    r"|([ef]?grep|rg)\b.* (-[a-zA-Z]*[qml]|--(quiet|silent|max-count)))"
)
_READS_ALL = re.compile(r"(\S*/)?(tail|tee|cat|sort|uniq|wc|cut|tr|[ef]?grep|rg|sed|[gm]?awk)\b")
_HEAD = re.compile(r"head(?: +-(?:n *|-lines[= ])?(\d{1,9}))?")

# Bash logs a command in its own spelling. That differs from the line's by these, or from one of these on.
_RESPELLED = re.compile(r"[\s\\]+|2>&1|\b1(?=>)|(?<=\|)&")
_REWRITTEN = re.compile(r"""\$[('"]|[<>]\(|<<|\Z""")
_GAP = "\0"
_AFTER_GROUP = r"(?:[)}]|done|fi|esac)(?:[\d&]?[<>][^|;]{0,80})?\|"
_BEFORE_GROUP = r"\|(?:[({]|while|until|for|if|case)"
_AT_START = r"(?<![^|]\|)"
_IN_FOREGROUND = r"(?!\|(?!\|)|&(?!&))"  # The pipe goes no further, and no `&` follows it.


class PipeReport(NamedTuple):
    exit_code: int
    notes: tuple[str, ...] = ()


class _Pipe(NamedTuple):
    codes: list[int]
    commands: list[str]  # Each is empty if it is unknown. Bash names no loop or group.
    is_last: bool  # The shell's exit code is this pipe's.


def judge_pipes(log: str, line: str, exit_code: int, stdout: str, stderr: str) -> PipeReport:
    """Reads the log that `shell.py` has bash write. A failure in the last pipe replaces an exit code of 0."""
    notes, line = [], _RESPELLED.sub("", line)
    for pipe in _pipes(log, line):
        for index, code in enumerate(pipe.codes[:-1]):
            command = pipe.commands[index]
            if code in (0, _SIGPIPE) or (code in (1, 123) and _ANSWERS.match(command)):
                continue
            note = f"{_named(command, index)} exited with {code}"
            if not _may_be_cut_short(pipe, index, stdout, stderr):
                notes.append(f"In a pipe, {note}.")
                is_tested = pipe.codes[-1] != exit_code  # By `!`, `if` or `while`.
                is_loop = not command and "done|" in line  # Its code is only that of its last round.
                if pipe.is_last and not (exit_code or is_tested or is_loop):
                    exit_code = code
            elif code != _PYTHON_COULD_NOT_FLUSH and not _BROKEN_PIPE.search(stderr + stdout):
                notes.append(f"In a pipe, {note}, perhaps only because its reader stopped early.")
    return PipeReport(exit_code, tuple(dict.fromkeys(notes))[-_MOST_NOTES:])


def _pipes(log: str, line: str) -> list[_Pipe]:
    """Returns the pipes in the order in which they ended.

    PIPESTATUS stays that of the pipe before while bash starts another's commands, and after `&`, `case` or
    `exit`. Such a repeat lies inside the next pipe's commands, or has commands that form no pipe.
    """
    records: list[tuple[str, _Pipe]] = []
    starts: dict[str, int] = {}  # For each shell, the number of the first command of its following pipe.
    for record in reversed(log.split("\0\0")[:-1]):
        first, *seen = record.split("\0")
        if not (header := _HEADER.fullmatch(first)):
            continue
        shell, count, codes = header[1], int(header[2]), [int(code) for code in header[4].split()]
        if count <= starts.get(shell, count):
            commands = _members(seen[-len(codes) :], len(codes), line)
            starts[shell] = count - sum(map(bool, commands))
            records.append((shell, _Pipe(codes, commands, header[3] == "last")))
    pipes: list[_Pipe] = []
    latest: dict[str, list[int]] = {}
    for shell, pipe in reversed(records):
        if pipe.commands[-1] or pipe.codes not in latest.values():  # A subshell inherits its parent's.
            pipes.append(pipe)
        latest[shell] = pipe.codes
    return pipes


def _members(seen: list[str], size: int, line: str) -> list[str]:
    """Returns the commands of the pipe that has just ended, given those that the shell started last."""
    if len(seen) == size and _is_in(line, _AT_START, seen, _IN_FOREGROUND):
        return seen
    simple = seen[1 - size :]
    for place in range(size) if len(simple) == size - 1 else ():  # One of them may be a group.
        left, right = simple[:place], simple[place:]
        if (not left or _is_in(line, _AT_START, left, _BEFORE_GROUP)) and (
            not right or _is_in(line, _AFTER_GROUP, right, _IN_FOREGROUND)
        ):
            return [*left, "", *right]
    return [""] * size


def _is_in(line: str, before: str, commands: list[str], after: str) -> bool:
    """Returns True if the line joins the commands with pipes, between two patterns."""
    parts = [re.escape(part) for part in "|".join(map(_as_written, commands)).split(_GAP)]
    parts[0], position = before + parts[0], 0
    parts[-1] += after
    for part in parts:
        if not (found := re.compile(part).search(line, position)):
            return False
        position = found.end()
    return True


def _as_written(command: str) -> str:
    """Returns as much of a logged command as must be in the line. A gap stands for the rest."""
    known = _REWRITTEN.split(command, maxsplit=1)[0]
    if len(known) >= _LOGGED_CHARACTERS:
        known = known[:-3]  # The cut may have split a `2>&1`.
    return _RESPELLED.sub("", known) + _GAP * (known != command)


def _may_be_cut_short(pipe: _Pipe, index: int, stdout: str, stderr: str) -> bool:
    """Returns True if the command's exit code may be its answer to a closed pipe."""
    if pipe.codes[index] in (126, 127):  # It never started.
        return False
    readers = pipe.commands[index + 1 :]
    if (head := _HEAD.fullmatch(readers[-1])) and stdout.count("\n") < int(head[1] or 10):
        was_cut = CUT_MARK in stdout
        readers = readers if was_cut or not pipe.is_last else readers[:-1]  # It never got all that it wanted.
    if _BROKEN_PIPE.search(stderr) and not all(map(_READS_ALL.match, readers)):
        return True
    return any(not reader or _STOPS_EARLY.match(reader) for reader in readers)


def _named(command: str, index: int) -> str:
    text = " ".join(command.split()).removesuffix(" 2>&1")
    if not text:
        return f"command {index + 1}"
    return f"`{text}`" if len(text) <= _SHOWN_COMMAND else f"`{text[:_SHOWN_COMMAND]}...`"
