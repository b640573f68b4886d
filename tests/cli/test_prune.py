"""`llmfun prune` keeps recent workareas unless it is told otherwise, and needs no project."""

import json
import os
import subprocess
import sys
from contextlib import closing

from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.volumes import Volume, create_volume
from llmfun.sandbox.local import HostWorkarea
from llmfun.sandbox.owner import ResourceOwner
from tests.support.sandboxes import owned_by, remove_leftovers


def prune(data, *flags):
    variables = {**os.environ, "LLMFUN_DATA_DIR": str(data)}
    command = [sys.executable, "-m", "llmfun", "prune", "--json", *flags]
    return json.loads(subprocess.check_output(command, cwd="/", env=variables))


async def test_recent_workareas_go_only_with_all_and_busy_ones_never(tmp_path):
    with closing(ResourceOwner(tmp_path)) as owner, closing(Engine()) as engine:
        recent, old = (Volume(owner.name(name), owner.labels("workarea", owned=False)) for name in "ab")
        idle, busy = HostWorkarea(owner, "idle"), HostWorkarea(owner, "busy")
        try:
            for volume in (recent, old):
                create_volume(engine, volume)
                owner.note_use(volume.name)
            os.utime(owner.folder / "used" / old.name, (0, 0))
            idle.claim()
            await idle.release()
            busy.claim()
            assert prune(tmp_path) == {"containers": 0, "volumes": 1, "hostWorkareas": 0, "freedBytes": 0}
            assert owned_by(tmp_path)[1] == [recent.name]
            assert prune(tmp_path, "--all") == {
                "containers": 0,
                "volumes": 1,
                "hostWorkareas": 1,
                "freedBytes": 0,
            }
            assert busy.root.exists() and not idle.root.exists()
        finally:
            await busy.release()
            remove_leftovers(tmp_path)
