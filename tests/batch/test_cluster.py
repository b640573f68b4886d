import subprocess
import sys
from pathlib import Path

import pytest

# Even with usage reporting off, Ray asks cloud metadata addresses where it is, and reports that it is off.
# So the cluster gets a network with nothing but loopback, and processes that cannot outlive the test.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_batches_on_a_real_two_node_cluster(tmp_path):
    cases = Path(__file__).with_name("on_a_cluster.py")
    pytest_there = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        "--basetemp",
        tmp_path / "t",
    ]
    # The shell stays as process 1, to reap what a killed node orphans.
    command = [*ISOLATED, "sh", "-c", '"$@"; exit $?', "sh", *pytest_there, cases]
    run = subprocess.run(command, capture_output=True, text=True, cwd=cases.parents[2])
    assert run.returncode == 0, run.stdout + run.stderr
