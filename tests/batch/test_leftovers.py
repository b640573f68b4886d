import gc
import signal

import pytest

from tests.batch.support import open_files, run_here, write_tasks
from tests.support.sandboxes import owned_by
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_many_tasks_leave_no_container_volume_or_open_file(bench, server):
    prompts = {f"t{number}": "touch x" if number % 4 else "true\n!HTTP 400" for number in range(16)}
    gc.collect()
    gc.disable()  # What only the collector would close counts as left open.
    try:
        before = open_files()
        results = run_here(bench, prompts, jobs=8)
        after = open_files()
    finally:
        gc.enable()
    assert sorted(result.status for result in results) == ["error"] * 4 + ["finished"] * 12
    assert after <= before
    assert owned_by(bench.data_dir) == ([], [])


def test_the_rerun_removes_what_a_killed_batch_left(bench, server, model):
    command = write_tasks(bench, dict.fromkeys("ab", "touch x\n!hold"))
    with bench.start(*command) as process:
        wait_until(lambda: len(model.held) == 2, process)
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: owned_by(bench.data_dir)[0] == [])
    assert owned_by(bench.data_dir)[1]

    model.release.set()
    bench.run(*command)
    assert owned_by(bench.data_dir) == ([], [])
