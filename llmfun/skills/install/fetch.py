"""Gets the skills out of a source. Archives and repositories are read in a child process, under limits."""

import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from llmfun.environments.hosts import Rule
from llmfun.errors import LlmfunError, UnsafeFile
from llmfun.project.ignore import looks_secret
from llmfun.project.patterns import levels
from llmfun.project.secrets import Withheld
from llmfun.skills.install.source import Source
from llmfun.skills.install.tree import FoundSkill, Node, Tree, first_notes, folder_node
from llmfun.text import last_line, shorten

MAX_SECONDS = 300
MAX_MEMORY = 2 << 30
_CHILD = "from llmfun.skills.install.fetch import serve; serve()"


@dataclass(frozen=True)
class Query:
    """Asks for the skills in a folder of the source: all of them, or those with the given names."""

    folder: str = ""
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    source: Source
    queries: tuple[Query, ...]
    commit: str | None = None  # Instead of the source's ref.
    allowed: Sequence[Rule] = ()  # The private hosts that may be reached.


@dataclass(frozen=True)
class Fetched:
    source: Source
    commit: str | None
    answers: tuple[list[FoundSkill] | LlmfunError, ...]  # One for each query.
    skipped: tuple[str, ...]


def fetch(request: Request, withheld: Withheld | None = None) -> Fetched:
    """Reads a source. `withheld` guards the project's own files, if the source is a folder."""
    try:
        if request.source.kind == "local" and os.path.isdir(request.source.location):
            return _answer(request, None, guarded_folder(Path(request.source.location), withheld))
        return _in_child(request)
    except OSError as error:
        raise LlmfunError(f"{error.filename} cannot be read: {error.strerror}.") from None


def guarded_folder(folder: Path, withheld: Withheld | None) -> Node:
    """Returns the tree of a folder, in which secret files cannot be read, even through a link."""

    def check(path: Path) -> None:
        if any(map(looks_secret, levels(path.relative_to(folder).as_posix()))):
            raise UnsafeFile("its name is that of a secret.")
        if withheld:
            withheld.check(path)

    return folder_node(folder, check)


def _in_child(request: Request) -> Fetched:
    with tempfile.TemporaryDirectory(prefix="llmfun-skills-") as scratch:
        try:
            # The child starts outside the project, so that neither Python nor ssh finds a file of it.
            child = subprocess.run(
                [sys.executable, "-P", "-c", _CHILD],
                input=pickle.dumps((request, MAX_SECONDS, MAX_MEMORY)),
                capture_output=True,
                cwd=scratch,
                timeout=MAX_SECONDS,
            )
        except subprocess.TimeoutExpired:
            child = None
    if child is None or child.returncode == -signal.SIGALRM:
        raise LlmfunError(f"It was not read in {MAX_SECONDS} seconds. Fetch it yourself, and add the folder.")
    if child.returncode:
        last = last_line(child.stderr.decode(errors="replace"))
        raise LlmfunError(f"Reading it failed with status {child.returncode}. {shorten(last, 300)}")
    result: Fetched | LlmfunError = pickle.loads(child.stdout)
    if isinstance(result, LlmfunError):
        raise result
    return result


def serve() -> None:
    """Runs in the child: answers the request on standard input."""
    request, seconds, memory = pickle.load(sys.stdin.buffer)
    signal.alarm(seconds)  # It ends even if its parent was killed.
    with suppress(ValueError):  # macOS has no such limit, and the user's own may be lower.
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    result: Fetched | LlmfunError
    try:
        result = read_source(request, Path.cwd())
    except LlmfunError as error:
        result = error
    except MemoryError:
        result = LlmfunError(
            f"Reading it takes more than {memory >> 20:,} MiB of memory, which is the limit."
        )
    except Exception as error:  # Each format's library has errors of its own for damaged input.
        result = LlmfunError(f"It cannot be read: {shorten(str(error) or type(error).__name__, 300)}")
    pickle.dump(result, sys.stdout.buffer)


def read_source(request: Request, scratch: Path) -> Fetched:
    """Reads an archive or a repository in this process, with no limit on time or memory."""
    from llmfun.skills.install.archives import archive_node
    from llmfun.skills.install.git import Repository
    from llmfun.skills.install.web import Web, check_download

    source = request.source
    web = (
        None
        if source.kind == "local" or source.is_ssh
        else Web(source.location, request.allowed, source.login)
    )
    with ExitStack() as stack:
        if source.kind == "git":
            repository = stack.enter_context(closing(Repository(source, web, scratch)))
            source, commit, root = repository.fetch(request.commit)
            return _answer(replace(request, source=source), commit, root)
        if web:
            file = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            web.request(source.download_address, file)
            file.seek(0)
            return _answer(request, None, archive_node(file))
        if not os.path.isfile(source.location):
            raise LlmfunError("It is neither a folder nor a regular file.")
        check_download(os.path.getsize(source.location))
        return _answer(request, None, archive_node(stack.enter_context(open(source.location, "rb"))))


def _answer(request: Request, commit: str | None, root: Node) -> Fetched:
    tree = Tree(root)
    answers: list[list[FoundSkill] | LlmfunError] = []
    for query in request.queries:
        try:
            answers.append(
                tree.skills("/".join(filter(None, (request.source.path, query.folder))), query.names)
            )
        except LlmfunError as error:
            answers.append(error)
    return Fetched(request.source, commit, tuple(answers), tuple(first_notes(tree.skipped)))
