"""Tells a command that failed inside a pipe from one that was only cut short by its reader."""

import re
from typing import NamedTuple

_SIGPIPE = 141
_PYTHON_COULD_NOT_FLUSH = 120
_MOST_NOTES = 3
_SHOWN_COMMAND = 60
_HEADER = re.compile(r"(\d{1,9}) (\d{1,9}) (step|inner|last)((?: \d{1,3}){2,99})", re.ASCII)
_BROKEN_PIPE = re.compile(r"(?i)broken ?pipe|EPIPE|signal 13")
_SEARCH = re.compile(r"(\S*/)?(git +)?([efz]?grep|rg|pgrep)\b")
_STOPS_EARLY = re.compile(
    r"(\S*/)?(head\b|read\b|true$|:$|sed\b.*[\d/;{ ][qQ]\b|[gm]?awk\b.*\bexit\b"
    r"|([ef]?grep|rg)\b.* (-[a-zA-Z]*[qml]|--(quiet|silent|max-count)))"
)
_HEAD = re.compile(r"head(?: +-(?:n *|-lines[= ])?(\d{1,9}))?")


class PipeReport(NamedTuple):
    exit_code: int
    notes: tuple[str, ...] = ()


class _Pipe(NamedTuple):
    codes: list[int]
    commands: list[str]  # Each is empty if the pipe holds a loop or a group, which bash does not name.
    is_last: bool  # The shell's exit code is this pipe's.


def judge_pipes(log: str, line: str, exit_code: int, stdout: str, stderr: str) -> PipeReport:
    """Reads the log that `shell.py` has bash write. A failure in the last pipe replaces an exit code of 0."""
    notes = []
    for pipe in _pipes(log, line):
        for index, code in enumerate(pipe.codes[:-1]):
            command = pipe.commands[index]
            if code in (0, _SIGPIPE) or (code == 1 and _SEARCH.match(command)):
                continue
            note = f"{_named(command, index)} exited with {code}"
            if not _may_be_cut_short(pipe, index, stdout):
                notes.append(f"In a pipe, {note}.")
                if pipe.is_last and not exit_code:
                    exit_code = code
            elif code != _PYTHON_COULD_NOT_FLUSH and not _BROKEN_PIPE.search(stderr + stdout):
                notes.append(f"In a pipe, {note}, perhaps only because its reader stopped early.")
    return PipeReport(exit_code, tuple(dict.fromkeys(notes))[-_MOST_NOTES:])


def _pipes(log: str, line: str) -> list[_Pipe]:
    """Returns the pipes in the order in which they ended.

    While bash starts one pipe's commands, PIPESTATUS is still that of the pipe before. Reading the log
    backwards tells which records are such repeats.
    """
    pipes: list[_Pipe] = []
    starts: dict[str, int] = {}  # For each shell, the number of the first command of its following pipe.
    for record in reversed(log.split("\0\0")[:-1]):
        first, *commands = record.split("\0")
        if not (header := _HEADER.fullmatch(first)):
            continue
        shell, count, codes = header[1], int(header[2]), [int(code) for code in header[4].split()]
        if count > starts.get(shell, count) or (commands and commands[-1].split()[:1] == ["exit"]):
            continue  # `exit` leaves PIPESTATUS as it is, too.
        if len(commands) == len(codes) and _form_a_pipe(commands, line):
            starts[shell] = count - len(codes)
        else:
            commands = [""] * len(codes)
        pipe = _Pipe(codes, commands, header[3] == "last")
        if any(commands) or not pipes or pipes[-1].codes != codes:
            pipes.append(pipe)
    return pipes[::-1]


def _form_a_pipe(commands: list[str], line: str) -> bool:
    """Checks by their first words that the line joins these commands with pipes. Bash respaces the rest."""
    first, *readers = ("".join(command.split()[:1]) for command in commands)
    position = line.find(first)
    for reader in readers:
        piped = re.compile(rf"(?<!\|)\|&?[\s\\]*{re.escape(reader)}")
        if position < 0 or not (found := piped.search(line, position)):
            return False
        position = found.end()
    return True


def _may_be_cut_short(pipe: _Pipe, index: int, stdout: str) -> bool:
    """Returns True if the command's exit code may be its answer to a closed pipe."""
    if pipe.codes[index] in (126, 127):  # It never started.
        return False
    readers = pipe.commands[index + 1 :]
    if (head := _HEAD.fullmatch(readers[-1])) and stdout.count("\n") < int(head[1] or 10):
        was_cut = "bytes were cut here" in stdout
        readers = readers if was_cut or not pipe.is_last else readers[:-1]  # It never got all that it wanted.
    return any(not reader or _STOPS_EARLY.match(reader) for reader in readers)


def _named(command: str, index: int) -> str:
    text = " ".join(command.split()).removesuffix(" 2>&1")
    if not text:
        return f"command {index + 1}"
    return f"`{text}`" if len(text) <= _SHOWN_COMMAND else f"`{text[:_SHOWN_COMMAND]}...`"
