"""Searches the workarea with ripgrep, or with the system's grep in a host environment that lacks it."""

import os
import re
from typing import NamedTuple

from llmfun_worker.files.access import BULKY_FOLDERS, WorkareaPath
from llmfun_worker.protocol import GrepFilesRequest, Refusal, TextReply
from llmfun_worker.runtime.calls import Call

_COLUMNS = 300
_MOST_BYTES_READ = 1 << 19
_NOTE_BYTES = 250
_MATCH = re.compile(rb"^(?:\./)?([^\0\n]*)\0(\d+):(.*)\n", re.MULTILINE)


class _Output(NamedTuple):
    data: bytes
    complete: bool
    error: str = ""


@GrepFilesRequest.handler
def grep_files(request: GrepFilesRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path)
    if not request.pattern or "\0" in request.pattern + (request.glob or ""):
        raise Refusal("pattern is empty, or has a NUL character. Give the text to find.")
    if not os.path.isdir(path.real):
        with path.explained():
            path.open().close()
    output, heading = _search(request, call, path, literal=False), []
    if error := output.error:
        output = _search(request, call, path, literal=True)
        if output.error:
            raise Refusal(f"The search failed. Correct pattern or glob; a match cannot span lines.\n{error}")
        heading = ["[pattern is not a valid regular expression, so it was taken as plain text.]"]
    return TextReply(text="\n".join(heading + _listing(output, request.most, request.budget)))


def _search(request: GrepFilesRequest, call: Call, path: WorkareaPath, literal: bool) -> _Output:
    pattern = request.pattern
    argv = _ripgrep(request, path, call.ripgrep) if call.ripgrep else _grep(request, path, literal)
    if literal:
        argv.append("--fixed-strings")
    if request.ignore_case or pattern.startswith("(?i)"):
        argv.append("--ignore-case")
    argv += ["--line-number", "--with-filename", "--null", "--no-messages"]
    return _run(call, [*argv, "-e", pattern.removeprefix("(?i)"), "--", os.path.join(".", path.relative)])


def _ripgrep(request: GrepFilesRequest, path: WorkareaPath, program: str) -> list[str]:
    argv = [program, "--no-config", "--hidden", "--no-ignore-global", "--no-ignore-messages", "--crlf"]
    argv += [f"--max-columns={_COLUMNS}", "--max-columns-preview"]
    if not os.path.exists(os.path.join(path.root, ".git")):
        argv.append("--no-require-git")
    if not request.recursive:
        argv.append("--max-depth=1")
    if (glob := request.glob) and glob != "*":
        argv.append(f"--glob={glob.removeprefix('./')}")
    return argv + [f"--glob=!{name}" for name in BULKY_FOLDERS]


def _grep(request: GrepFilesRequest, path: WorkareaPath, literal: bool) -> list[str]:
    argv = ["grep", "-rI" if literal else "-rIE"]
    if glob := request.glob:
        argv.append(f"--include={os.path.basename(glob)}")
    if not request.recursive:
        raise Refusal("This environment has no ripgrep, so it can only search recursively. Leave that out.")
    return argv + [f"--exclude-dir={name}" for name in BULKY_FOLDERS if name not in path.relative.split("/")]


def _run(call: Call, argv: list[str]) -> _Output:
    child = call.spawn(argv)
    data = bytearray()
    while chunk := os.read(child.stdout, 1 << 16):
        data += chunk
        if len(data) > _MOST_BYTES_READ:
            child.kill()
            return _Output(bytes(data), complete=False)
    error = os.read(child.stderr, 1000).decode(errors="replace").strip()
    status = child.wait()
    if status not in (0, 1, 2):
        raise Refusal(f"The search was killed (status {status}). Search a smaller path. {error}".strip())
    return _Output(bytes(data), complete=True, error=error if status == 2 and not data else "")


def _listing(output: _Output, most: int, budget: int) -> list[str]:
    """Returns the matches that fit, sorted. Asking ripgrep to sort would limit it to one thread."""
    matches = sorted((name, int(number), text) for name, number, text in _MATCH.findall(output.data))
    if not matches:
        return ["No matches. Ignored and binary files were not searched."]
    lines: list[str] = []
    room = budget - _NOTE_BYTES
    for name, number, text in matches[:most]:
        line = f"{name.decode(errors='replace').removeprefix('./')}:{number}:{_clipped(text)}"
        room -= len(line.encode()) + 1
        if room < 0 and lines:
            break
        lines.append(line)
    if len(lines) < len(matches) or not output.complete:
        total = f"{'' if output.complete else 'over '}{len(matches):,}"
        lines.append(f"[{len(lines)} of {total} matches. For the rest, narrow pattern, path or glob.]")
    return lines


def _clipped(data: bytes) -> str:
    text = data.decode(errors="replace").removesuffix("\r")
    return text if len(text) <= _COLUMNS else f"{text[:_COLUMNS]} [line cut]"
