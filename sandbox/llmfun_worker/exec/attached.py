"""What a terminal and a stdio server share: a program that lives as long as its channel, with no deadline."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from llmfun_worker.runtime.calls import Call
from llmfun_worker.runtime.processes import Process, Wiring

DRAIN_READS = 64  # After the program's exit, as one of its children may keep writing.


@contextmanager
def attached(
    call: Call, argv: Sequence[str], variables: Mapping[str, str], wiring: Wiring
) -> Iterator[Process]:
    """Starts a program, and kills it when the block ends or the host cancels."""
    process = call.supervisor.spawn(argv, variables, wiring)
    call.on_cancel(process.kill)
    try:
        yield process
    finally:
        process.kill()
        process.close()
