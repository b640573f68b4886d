"""Packs the worker's code and settings into the bytes that a new worker reads from its standard input."""

import marshal
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from llmfun_worker import protocol
from llmfun_worker.protocol import WorkerSettings

WORKER_FOLDER = Path(protocol.__file__).parents[1]
TOOLBOX_SCRIPT = WORKER_FOLDER / "fill_toolbox.py"
_BOOTSTRAP = WORKER_FOLDER / "bootstrap.py"
_LOAD = "import marshal,sys;bundle=marshal.load(sys.stdin.buffer);exec(bundle['bootstrap']);start(bundle)"
# Isolated, so that no file of the workarea and no variable of the image can put code into the worker.
PYTHON_ARGUMENTS = ("-ISB", "-X", "utf8", "-c", _LOAD)
_MARSHAL_VERSION = 4  # Every Python 3 reads it.


def pack(settings: WorkerSettings) -> bytes:
    return marshal.dumps({**_code(), "settings": settings._asdict()}, _MARSHAL_VERSION)


@cache
def _code() -> dict[str, object]:
    sources, bytecode = {}, {}
    for path in sorted(set(WORKER_FOLDER.rglob("*.py")) - {_BOOTSTRAP, TOOLBOX_SCRIPT}):
        parts = path.relative_to(WORKER_FOLDER.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        sources[name] = path.read_bytes()
        bytecode[name] = marshal.dumps(SourceFileLoader(name, str(path)).get_code(name))
    return {
        "bootstrap": _BOOTSTRAP.read_bytes(),
        "sources": sources,
        "bytecode": bytecode,
        "magic": MAGIC_NUMBER,
    }
