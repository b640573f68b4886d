"""Ray nodes as users start them, each with its own key and data folder, in a network of loopback alone."""

import fcntl
import itertools
import json
import os
import secrets
import signal
import socket
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.sandboxes import remove_leftovers
from tests.support.waiting import wait_until

HOST = "127.0.0.2"  # Ray would swap 127.0.0.1 for an outside address.
ADDRESS = f"{HOST}:6379"
SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_enable_worker_prestart": "0",
}
# A node gives its agents only 15 seconds to report ports that they choose, too little on a busy machine.
_AGENT_PORTS = ("dashboard-agent-listen", "dashboard-agent-grpc", "runtime-env-agent", "metrics-export")
_free_ports = itertools.count(7000)
_SET_FLAGS, _UP = 0x8914, 1


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == [], "run test_cluster.py instead"
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _is_up(name):
    with socket.socket() as handle:
        reply = fcntl.ioctl(handle, _SET_FLAGS - 1, struct.pack("16s24x", name.encode()))
    return struct.unpack("16sH22x", reply)[1] & _UP


class Node:
    def __init__(self, folder, name, *options):
        self.key, self.data_dir = f"key-of-{name}", folder / name
        self.data_dir.mkdir()
        config, log = folder / f"{name}.yaml", folder / f"{name}.log"
        self._environments = folder / f"{name}-environments.yaml"
        self.offer()
        sandbox = {"userExecutionEnvironmentsFile": str(self._environments)}
        config.write_text(json.dumps({"dataDir": str(self.data_dir), "sandboxConfig": sandbox}))
        own = {"LLMFUN_API_KEY": self.key, "LLMFUN_SYSTEM_CONFIG": str(config), "PYTHONUNBUFFERED": "1"}
        own |= {"HOME": str(self.data_dir), "TMPDIR": str(folder)}
        sizes = ["--num-cpus=2", "--num-gpus=0", f"--object-store-memory={100 << 20}"]
        ports = [f"--{agent}-port={next(_free_ports)}" for agent in _AGENT_PORTS]
        start = [Path(sys.executable).with_name("ray"), "start", "--block", f"--node-ip-address={HOST}"]
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [*start, "--disable-usage-stats", "--include-log-monitor=false", *sizes, *ports, *options],
                env={**os.environ, **SETTINGS, **own},
                stdout=file,
                stderr=file,
                cwd=folder,
                start_new_session=True,
            )
        wait_until(lambda: "Ray runtime started" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def offer(self, *environments):
        """Defines environments that only this node knows."""
        self._environments.write_text(json.dumps({"version": 1, "environments": environments}))

    def kill_task(self, name):
        self._kill(f"ray::{name}".encode())

    def kill(self):
        """All at once, as a power cut would."""
        self._kill(b"")
        self.process.wait()

    def _kill(self, title):
        """Workers have process groups of their own, but this session."""
        for process_id in (int(name) for name in os.listdir("/proc") if name.isdigit()):
            with suppress(ProcessLookupError, FileNotFoundError):
                is_ours = os.getsid(process_id) == self.process.pid
                if is_ours and Path(f"/proc/{process_id}/cmdline").read_bytes().startswith(title):
                    os.kill(process_id, signal.SIGKILL)

    def close(self):
        self.kill()
        remove_leftovers(self.data_dir)
