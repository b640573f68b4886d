"""The child process that reads archives and repositories, and its limits."""

import gzip
import socket
import sys
import tarfile

import pytest

from llmfun.environments.hosts import Rule
from llmfun.errors import LlmfunError
from llmfun.skills.install import fetch
from llmfun.skills.install.source import Source


def read(source, allowed=()):
    return fetch.fetch(fetch.Request(source, (fetch.Query(),), allowed=allowed))


def test_a_server_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(fetch, "MAX_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(LlmfunError, match="in 1 seconds"):
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        read(Source("git", f"http://{host}/r"), [Rule.parse(host)])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's memory.")
def test_a_header_that_expands_past_the_memory_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "MAX_MEMORY", 200 << 20)
    (header := tarfile.TarInfo("name")).type, header.size = tarfile.GNUTYPE_LONGNAME, 400 << 20
    (tmp_path / "x.tgz").write_bytes(gzip.compress(header.tobuf()) + gzip.compress(bytes(1 << 20)) * 400)
    with pytest.raises(LlmfunError, match="more than 200 MiB of memory"):
        read(Source("local", str(tmp_path / "x.tgz")))


def test_a_damaged_archive_gives_a_message(tmp_path):
    (tmp_path / "x.zip").write_bytes(b"PK\x03\x04 and then the download broke off")
    with pytest.raises(LlmfunError, match="It cannot be read: File is not a zip file"):
        read(Source("local", str(tmp_path / "x.zip")))
