"""The container's end of the network tunnel: it listens on loopback and moves bytes. The host decides.

The host asks for each connection, so the number of threads and sockets here is the host's to limit.
"""

import itertools
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llmfun_worker.protocol import MAX_DATA
from llmfun_worker.runtime.operations import Call, Refusal, operation

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)

_listeners: dict[int, socket.socket] = {}
# Each direction is an operation with its own copy of the socket, so either can end before the other.
_ends: dict[tuple[int, str], socket.socket] = {}
_numbers = itertools.count(1)


@operation
def proxy_listen(call: Call) -> dict[str, Any]:
    """Port 0 is any free one."""
    try:
        listener = socket.create_server(("127.0.0.1", call.arguments["port"]), backlog=1024)
    except OSError as error:
        raise Refusal(os.strerror(error.errno or 0)) from None
    port = listener.getsockname()[1]
    _listeners[port] = listener
    return {"port": port}


@operation
def proxy_accept(call: Call) -> dict[str, Any]:
    listener = _listeners[call.arguments["port"]]
    call.on_cancel(_waker(listener))
    connection, _ = listener.accept()
    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        number = next(_numbers)
        _ends.update({(number, "read"): connection.dup(), (number, "write"): connection.dup()})
    return {"connection": number}


@operation
def proxy_read(call: Call) -> dict[str, Any]:
    with _ends.pop((call.arguments["connection"], "read")) as connection:
        call.on_cancel(_waker(connection))
        while data := connection.recv(MAX_DATA):
            call.write(data)
    return {}


@operation
def proxy_write(call: Call) -> dict[str, Any]:
    with _ends.pop((call.arguments["connection"], "write")) as connection:
        call.on_cancel(_waker(connection))
        while data := call.read():
            connection.sendall(data)
        with suppress(OSError):  # The client has hung up already.
            connection.shutdown(socket.SHUT_WR)
    return {}


@operation
def trust_certificates(call: Call) -> dict[str, Any]:
    """Writes the image's certificates and the host's into one file, as most programs take only one."""
    path = f"/tmp/.llmfun-ca-{os.urandom(4).hex()}.pem"
    with open(path, "xb") as bundle:
        if system := next((name for name in _SYSTEM_BUNDLES if os.access(name, os.R_OK)), None):
            with open(system, "rb") as file:
                bundle.write(file.read() + b"\n")
        while data := call.read():
            bundle.write(data)
    return {"path": path}


def _waker(blocked: socket.socket) -> Callable[[], None]:
    def wake() -> None:
        with suppress(OSError):  # It has closed already, so nothing waits on it.
            blocked.shutdown(socket.SHUT_RDWR)

    return wake
