import signal
import subprocess
import sys
from contextlib import suppress

BUSY = """
from llmfun.cli.stopping import run

async def work():
    print("busy", flush=True)
    while True:
        pass

run(work())
"""


def test_a_second_signal_ends_a_process_whose_event_loop_is_busy():
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            for _ in range(30):
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.6)
            assert process.returncode == -signal.SIGTERM
        finally:
            process.kill()
