"""Container engines of the tests' own: empty, with their own state, and with no bridge or firewall rules."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from llmfun.sandbox.docker.engine import Engine
from tests.support.sandboxes import base_image

BASE_IMAGE = "base-for-tests:latest"
_LOW_LIMITS = '["nofile=1024:1024", "nproc=4096:4096"]'
# Told to use no bridge, dockerd deletes the one that it finds. In an empty network namespace it finds none.
_NO_NETWORK = ("unshare", "--net")
# Hands over standard input as systemd hands over a socket: the port lies outside that namespace.
_ACTIVATED = ("sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh")


class Daemon:
    """An engine's process. `variables` point a client at it."""

    def __init__(self, folder, command, variables, listener=None):
        self.variables = variables
        self._folder = folder
        self._command = command
        self._listener = listener
        self._process = None

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                self._command, stdin=self._listener, stdout=log, stderr=log, start_new_session=True
            )
        deadline = time.monotonic() + 120
        while self.docker("version", check=False).returncode:
            assert self._process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.1)

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait(120)

    def log(self):
        return (self._folder / "log").read_text()[-3000:]

    def docker(self, *arguments, check=True, **options):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DOCKER_")}
        variables = {**inherited, **self.variables}
        return subprocess.run(
            ["docker", *arguments], env=variables, capture_output=True, check=check, **options
        )

    def take_over(self, monkeypatch):
        """Makes this the engine that llmfun finds."""
        for name, value in self.variables.items():
            monkeypatch.setenv(name, value)

    def load_base_image(self):
        """Copies the outer engine's base image in, as `BASE_IMAGE`. Call it before setting `variables`."""
        engine = Engine()
        image = base_image(engine)
        with tempfile.TemporaryFile() as archive:
            archive.writelines(engine.client.api.get_image(image))
            archive.seek(0)
            self.docker("load", stdin=archive)
        self.docker("tag", image, BASE_IMAGE)
        engine.close()


@contextmanager
def own_daemon(tls=False, **settings):
    """Runs `dockerd` on a Unix socket, or with `tls` on a loopback port that wants a client certificate.

    `settings` go into its daemon.json.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="engine-")))
        (folder / "daemon.json").write_text(json.dumps(settings))
        if tls:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            variables = {
                "DOCKER_HOST": f"tcp://127.0.0.1:{listener.getsockname()[1]}",
                "DOCKER_TLS_VERIFY": "1",
                "DOCKER_CERT_PATH": str(folder),
            }
            command = [*_NO_NETWORK, *_ACTIVATED, *_dockerd(folder), "--host=fd://", *_certify(folder)]
        else:
            listener, variables = None, {"DOCKER_HOST": f"unix://{folder}/docker.sock"}
            command = [*_NO_NETWORK, *_dockerd(folder), f"--host={variables['DOCKER_HOST']}"]
        yield from _running(Daemon(folder, command, variables, listener))


@contextmanager
def own_podman():
    """Runs Podman's Docker-compatible service."""
    with tempfile.TemporaryDirectory(prefix="engine-") as name:
        fuse = shutil.which("fuse-overlayfs")
        # Podman's default limits on files and processes are higher than some machines allow.
        Path(name, "containers.conf").write_text("[containers]\ndefault_ulimits = " + _LOW_LIMITS)
        command = [
            *("env", f"CONTAINERS_CONF={name}/containers.conf"),
            *("podman", f"--root={name}/data", f"--runroot={name}/run", f"--tmpdir={name}/tmp"),
            *(f"--network-config-dir={name}/networks", "--cgroup-manager=cgroupfs", "--events-backend=none"),
            *("--storage-driver=overlay", "--storage-opt=overlay.skip_mount_home=true"),
            *([f"--storage-opt=overlay.mount_program={fuse}"] if fuse else []),
            *("system", "service", "--time=0", f"unix://{name}/podman.sock"),
        ]
        yield from _running(Daemon(Path(name), command, {"DOCKER_HOST": command[-1]}))


def _running(daemon):
    try:
        daemon.start()
        yield daemon
    finally:
        daemon.stop()


def _dockerd(folder):
    driver = subprocess.check_output(["docker", "info", "--format", "{{.Driver}}"], text=True).strip()
    namespace = folder.name.encode().hex()  # containerd refuses some random names, such as those with `__`.
    return [
        *("dockerd", f"--config-file={folder}/daemon.json", f"--storage-driver={driver}"),
        *(f"--data-root={folder}/data", f"--exec-root={folder}/exec", f"--pidfile={folder}/pid"),
        *(f"--containerd-namespace={namespace}", f"--containerd-plugins-namespace={namespace}-plugins"),
        *("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
    ]


def _certify(folder):
    """Makes an authority, and one certificate that serves both the daemon and its client."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for arguments in (
        "-subj /CN=authority -keyout ca-key.pem -out ca.pem",
        "-subj /CN=engine -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{request} {arguments}".split(), cwd=folder, check=True, capture_output=True)
    files = {"tlscacert": "ca.pem", "tlscert": "cert.pem", "tlskey": "key.pem"}
    return ["--tlsverify", *(f"--{option}={folder / name}" for option, name in files.items())]
