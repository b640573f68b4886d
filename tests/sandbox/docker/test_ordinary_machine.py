"""Programs find an ordinary Linux machine: who and where they are, scratch space, and their own servers."""

import pytest
import pytest_asyncio

from llmfun.environments.environment import ContainerOptions, Environment, Mount
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.docker.accounts import with_group, with_user
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.volumes import remove_volume
from tests.support.busybox import busybox_image
from tests.support.loopback import serving_folder
from tests.support.sandboxes import BASE, docker_sandbox, open_launcher, output_of, owned_by, remove_leftovers

WHO = "echo $(whoami) $(id -gn) ~llmfun"
SERVE = """
import http.server, socket
class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6
Server(("::", 8231), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
OWN_HOSTS = "localhost 127.0.0.1 0.0.0.0 127.0.0.2 127.9.8.7 [::1] $(hostname) app.localhost a.b.localhost"
URLLIB = (
    "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end=\"\")'"
)
shared = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def sandbox():
    async with docker_sandbox() as sandbox:
        start = 'printf own, > page; python3 -c "$SERVE" >/dev/null 2>&1 &'
        wait = "until curl -so /dev/null 127.0.0.1:8231; do sleep 0.05; done"
        await output_of(sandbox, f"{start} {wait}", variables={"SERVE": SERVE})
        yield sandbox


@shared
@pytest.mark.parametrize("client", ["curl -fsS", URLLIB, "curl -fsS --noproxy ''", "curl -fsSp --noproxy ''"])
async def test_a_server_answers_at_each_of_the_sandboxs_names_even_through_the_proxy(sandbox, client):
    result = await sandbox.run(
        Command(f"set -f; for h in {OWN_HOSTS}; do {client} http://$h:8231/page; done")
    )
    assert (result.stdout, result.stderr) == ("own," * 9, "")
    assert "blocked" not in str(result.notes)
    assert await output_of(sandbox, f"{client} http://$(hostname -s):8231/page") == "own,"


@shared
async def test_a_closed_port_and_a_dummy_proxy_refuse_the_connection(sandbox):
    closed = f'set -f; for h in {OWN_HOSTS}; do curl -s http://$h:1/; printf "$? "; done'
    assert await output_of(sandbox, closed) == "7 " * 9
    for line in (
        f"{URLLIB} http://127.0.0.2:1",
        f"no_proxy= http_proxy=http://0.0.0.0:1 {URLLIB} http://localhost",
    ):
        assert "Connection refused" in (await sandbox.run(Command(line))).stderr


@shared
async def test_its_own_names_resolve_and_localhost_in_both_families(sandbox):
    program = """
import socket as s
print(s.gethostbyname(s.gethostname()))
for name in "localhost", "App.LocalHost":
    print(*(s.getaddrinfo(name, 1, family)[0][4][0] for family in (s.AF_INET, s.AF_INET6)))
"""
    found = await output_of(sandbox, 'python3 -c "$P"', variables={"P": program})
    assert found == "127.0.0.1\n127.0.0.1 ::1\n127.0.0.1 ::1\n"


@shared
async def test_no_other_name_resolves_by_way_of_the_host_names_domain(sandbox):
    """Only the worker is asked, on loopback, as the container has no network."""
    line = 'for name in postgres db.invalid; do getent hosts $name; printf "$? "; done'
    assert await output_of(sandbox, line) == "2 2 "


@shared
async def test_the_usual_english_locale_sorts_by_the_alphabet(sandbox):
    line = "for name in C.UTF-8 en_US.UTF-8; do printf 'a\\nZ\\n' | LC_ALL=$name sort; done"
    assert (await output_of(sandbox, line)).split() == ["Z", "a", "a", "Z"]


@shared
async def test_shared_memory_is_half_of_the_memory_limit(sandbox):
    assert (await output_of(sandbox, "df -m --output=size /dev/shm")).split()[-1] == "2048"


async def test_a_loopback_address_that_the_user_allowed_still_leads_to_the_host(tmp_path):
    (tmp_path / "page").write_text("host")
    with serving_folder(tmp_path) as port:
        async with docker_sandbox(allow_net=[f"127.0.0.0/30:{port}"]) as sandbox:
            exempt = (await output_of(sandbox, "printf $no_proxy")).split(",")
            assert "127.0.0.4" in exempt and not {"127.0.0.2", "127.0.0.0/8"} & {*exempt}
            assert await output_of(sandbox, f"curl -s --noproxy '' 127.0.0.1:{port}/page") == "host"


async def test_any_user_of_an_image_with_no_accounts_has_a_name_and_scratch_folders(tmp_path):
    (tmp_path / "given").write_text("mounted\n")
    mounts = {**BASE.options.mounts, "/etc/new/given": Mount(str(tmp_path / "given"), "/etc/new/given", True)}
    runs = "for d in /tmp /var/tmp; do cp /bin/busybox $d/echo && $d/echo ran; done"
    cases = [
        (ContainerOptions(tmpfs={"/tmp": "size=9m"}), runs, "llmfun llmfun /home/llmfun\nran\nran\n"),
        (
            ContainerOptions(user="4321:99", mounts=mounts),
            "cat /etc/new/given",
            "llmfun llmfun /home/llmfun\nmounted\n",
        ),
        (ContainerOptions(user="0:0", read_only=False), "touch /etc/new", "root root /home/llmfun\n"),
    ]
    with busybox_image() as image:
        for options, line, expected in cases:
            async with docker_sandbox(Environment("odd", image, options=options)) as sandbox:
                assert await output_of(sandbox, f"{WHO} && {line}") == expected


async def test_in_place_the_owner_has_a_name_beside_the_images_own_files_even_after_a_prune(tmp_path):
    (project := tmp_path / "project").mkdir()
    line = 'python3 -c "import os, pwd; print(pwd.getpwuid(os.getuid()).pw_dir)"; id -un daemon; ls /etc/apt'
    try:
        for _ in range(2):
            async with open_launcher(tmp_path / "data") as launcher:
                sandbox = await launcher.open(BASE, WorkareaId("test", "main", True, project))
                assert (await output_of(sandbox, line)).startswith("/home/llmfun\ndaemon\napt.conf.d\n")
                assert "Read-only" in (await sandbox.run(Command("touch /etc/passwd"))).stderr
            for name in owned_by(tmp_path / "data")[1]:
                assert remove_volume(Engine(), name)
    finally:
        remove_leftovers(tmp_path / "data")


def test_our_entry_wins_over_the_images_for_the_same_number_or_name():
    theirs = b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh\nllmfun:x:7:7::/:/bin/sh"
    assert with_user(theirs, b"1000", b"5").splitlines() == [
        b"llmfun:x:1000:5:llmfun:/home/llmfun:/bin/sh",
        *theirs.splitlines()[:2],
    ]
    assert with_group(b"root:x:0:\nllmfun:x:7:", b"5") == b"root:x:0:\nllmfun:x:5:\n"
