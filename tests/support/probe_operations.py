"""Extra operations that tests ship to a real worker, to exercise its streams and to make it misbehave."""

import hashlib
import os
import threading
import types
from contextlib import contextmanager
from pathlib import Path

from llmfun_worker.protocol import Refusal, WorkerReply, WorkerRequest


class ProbeReply(WorkerReply):
    value: str


def probe(function):
    """Offers `function` as the operation of its name. Returns its request class, which takes any fields."""
    request_type = types.new_class(function.__name__, (WorkerRequest[ProbeReply],))
    request_type.operation = function.__name__
    request_type.handler(lambda request, call: ProbeReply(value=function(call, **vars(request))))
    return request_type


@contextmanager
def shipped():
    """Ships this module to the workers that start inside the block."""
    from llmfun.sandbox.client.bundle import _code

    sources = _code()["sources"]
    sources["llmfun_worker.ops_probe"] = Path(__file__).read_bytes()
    try:
        yield
    finally:
        del sources["llmfun_worker.ops_probe"]


@probe
def echo(call):
    digest = hashlib.sha256()
    while data := call.read():
        digest.update(data)
        call.write(data)
    return digest.hexdigest()


@probe
def flood(call):
    while True:
        call.write(bytes(100_000))


@probe
def give_back(call, value, times=1):
    return value * times


@probe
def fail(call, how):
    raise {"refusal": Refusal, "bug": KeyError}[how]("the reason")


@probe
def hang(call):
    threading.Event().wait()


@probe
def die(call):
    with open("attempts", "a") as file:
        file.write("x")
    os._exit(9)


@probe
def write_raw(call, hex):
    """Puts bytes straight on the stream to the host, as a worker that was taken over could."""
    server = next(c.cell_contents for c in call._send.__closure__ if hasattr(c.cell_contents, "_writer"))
    with open(server._writer, "wb", closefd=False) as stream:
        stream.write(bytes.fromhex(hex))
    threading.Event().wait()


@probe
def run_helper(call, argv):
    child = call.spawn([call.ripgrep if word == "rg" else word for word in argv])
    child.end_input()
    with open(child.stdout, closefd=False) as output:
        return f"{output.read()}status {child.wait()}"


@probe
def mapped_files(call):
    for name in ("bz2", "ctypes", "lzma", "socket", "ssl", "tarfile", "tomllib", "zlib"):
        __import__(name)
    return Path("/proc/self/maps").read_text()
