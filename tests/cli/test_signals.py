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


def test_one_signal_that_arrives_twice_counts_once():
    code = """
import asyncio, signal
from llmfun.cli import signals
from llmfun.cli.stopping import on_stop_signal

async def main():
    signals._SAME_REQUEST_SECONDS = 1000
    codes = asyncio.Queue()
    on_stop_signal(codes.put_nowait)
    signal.raise_signal(signal.SIGTERM)
    signal.raise_signal(signal.SIGTERM)
    first = await codes.get()
    signal.raise_signal(signal.SIGTERM)
    print(first, codes.qsize(), flush=True)
    signals._SAME_REQUEST_SECONDS = -1
    signal.raise_signal(signal.SIGTERM)
    print("alive")

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.stdout, done.returncode) == ("143 0\n", -signal.SIGTERM)
