"""Hands this process's streams, variables, folder and umask to the fork server, and ends as the fork does."""

import marshal
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as server:
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(marshal.dumps((sys.argv[2:], dict(os.environ), os.getcwd(), os.umask(0))))
        server.shutdown(socket.SHUT_WR)
        sys.exit(int(server.makefile().read()))  # A signal's negative code becomes none of llmfun's own.
