"""The converting process. It confines itself, and then converts documents until its input closes."""

import gc
import json
import os
import resource
import signal
import sys
from collections.abc import Iterable
from dataclasses import asdict
from importlib import import_module
from typing import Any

from llmfun.rag.documents.formats import Unreadable, too_large
from llmfun.rag.documents.layout import Part, written
from llmfun.rag.documents.messages import Limits, Reply, Request
from llmfun.rag.documents.package import check_package
from llmfun.text import shorten, size_of

_FORBIDDEN = ("socket.", "subprocess.", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_PAGES_NAMED = 10


def confine(limits: Limits) -> None:
    """Limits memory, and keeps Python code from writing files, starting programs and using the network."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    if sys.platform != "darwin":  # macOS does not enforce this limit, and may refuse it.
        allowed = resource.getrlimit(resource.RLIMIT_AS)[1]
        most = min(size for size in (limits.memory_mb << 20, allowed) if size != resource.RLIM_INFINITY)
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    # openpyxl imports numpy if it can, whose threads reserve address space for every core.
    sys.modules["numpy"] = None  # type: ignore[assignment]
    sys.addaudithook(_audit)


def _end_with(parent: int) -> None:
    """Ends this process within a second of its parent, which may exit or be killed during a conversion."""
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == parent or os._exit(1))
    signal.setitimer(signal.ITIMER_REAL, 1, 1)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event.startswith(_FORBIDDEN) or (event == "open" and arguments[2] & _WRITING):
        raise PermissionError(f"{event} is not allowed while a document is converted")


def _convert(request: Request, data: bytes, limits: Limits) -> Reply:
    try:
        reader = import_module(f"llmfun.rag.documents.readers.{request.format}")
    except ImportError as error:
        advice = f"Its reader did not load ({shorten(str(error), 200)}). Install llmfun again."
        return Reply(reason="not converted", advice=advice, is_lasting=False)
    # The signal has no handler, so the kernel ends this process, in native code too and with no parent.
    signal.setitimer(signal.ITIMER_PROF, limits.seconds)
    try:
        if request.format in ("word", "slides", "sheets"):
            check_package(data, limits.unpacked_bytes)
        return _joined(reader.read(data), limits)
    except Unreadable as error:
        return Reply(reason=error.reason, advice=error.advice)
    except MemoryError:
        advice = f"It needs over {limits.memory_mb:,} MB to convert. Raise ragConfig.maxDocumentMemoryMb."
        return Reply(reason="too large", advice=advice)
    except Exception as error:  # On a damaged file, a parser can raise anything.
        cause = shorten(f"{type(error).__name__}: {error}", 200).rstrip(".")
        return Reply(reason="damaged", advice=f"{cause}. Open it, and save it again.")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _joined(parts: Iterable[Part], limits: Limits) -> Reply:
    texts, size, blank = [], 0, []
    for part in parts:
        texts.append(written(part))
        size += size_of(texts[-1])
        if size > limits.text_bytes:
            raise too_large("Its text is", limits.text_bytes, "maxDocumentTextBytes")
        if not texts[-1] and part.place.startswith("page "):
            blank.append(part.place.removeprefix("page "))
    if not size:
        raise Unreadable("no text", "If it is a scan or holds only pictures, run OCR on it first.")
    pages = ", ".join(blank[:_PAGES_NAMED]) + (", …" if len(blank) > _PAGES_NAMED else "")
    warning = f"No text was found on {len(blank):,} of its {len(texts):,} pages ({pages})."
    return Reply("".join(texts), advice=warning if blank else "")


def _main() -> None:
    limits = Limits(**json.loads(sys.argv[1]))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _end_with(os.getppid())
    confine(limits)
    replies.write(b"\n")  # Ready. From here on, a crash is the document's doing.
    replies.flush()
    while line := sys.stdin.buffer.readline():
        request = Request(**json.loads(line))
        reply = _convert(request, sys.stdin.buffer.read(request.size), limits)
        gc.collect()
        replies.write(json.dumps(asdict(reply), ensure_ascii=False).encode(errors="replace") + b"\n")
        replies.flush()


if __name__ == "__main__":
    _main()
