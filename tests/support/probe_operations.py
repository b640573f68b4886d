"""Extra operations that tests ship to a real worker, to exercise its streams and to make it misbehave."""

import hashlib
import os
import threading
from contextlib import contextmanager
from pathlib import Path

from llmfun_worker.runtime.operations import Refusal, operation


@contextmanager
def shipped():
    """Workers that start inside the block have this module."""
    from llmfun.sandbox.client.bundle import _code

    sources = _code()["sources"]
    sources["llmfun_worker.ops_probe"] = Path(__file__).read_bytes()
    try:
        yield
    finally:
        del sources["llmfun_worker.ops_probe"]


@operation
def echo(call):
    digest = hashlib.sha256()
    while data := call.read():
        digest.update(data)
        call.write(data)
    return {"value": digest.hexdigest()}


@operation
def flood(call):
    while True:
        call.write(bytes(100_000))


@operation
def give_back(call):
    return {"value": call.arguments["value"] * call.arguments.get("times", 1)}


@operation
def fail(call):
    raise {"refusal": Refusal, "bug": KeyError}[call.arguments["how"]]("the reason")


@operation
def hang(call):
    threading.Event().wait()


@operation
def die(call):
    with open("attempts", "a") as file:
        file.write("x")
    os._exit(9)


@operation
def write_raw(call):
    """Puts bytes straight on the stream to the host, as a worker that was taken over could."""
    server = next(c.cell_contents for c in call._send.__closure__ if hasattr(c.cell_contents, "_writer"))
    with open(server._writer, "wb", closefd=False) as stream:
        stream.write(bytes.fromhex(call.arguments["hex"]))
    threading.Event().wait()


@operation
def run_helper(call):
    child = call.spawn([call.ripgrep if word == "rg" else word for word in call.arguments["argv"]])
    child.end_input()
    with open(child.stdout, closefd=False) as output:
        return {"value": f"{output.read()}status {child.wait()}"}


@operation
def mapped_files(call):
    for name in ("bz2", "ctypes", "lzma", "socket", "ssl", "tarfile", "tomllib", "zlib"):
        __import__(name)
    return {"value": Path("/proc/self/maps").read_text()}
