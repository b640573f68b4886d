"""The full-screen app: the real program on a 120x40 pseudo-terminal, timed from a key to the bytes it causes.

- Opening: `/switch` to a chat session of 5,000 messages and to one of 50, until its last message is drawn.
  Launch is the same from the start of the process. The runs alternate, and each has its own process or text.
- Echo: a scripted server streams Markdown with code at 500 tokens a second, and a letter that the stream
  lacks is typed every 60 ms. The baseline is the same typing with nothing streaming.
- Filter: 1,000 chat sessions. A query is typed and rubbed out, and each key is timed until the list is drawn.
"""

import itertools
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.measure import duration, is_quick, report, report_ratio
from tests.support.bench import Bench
from tests.support.chat_drivers import store_session
from tests.support.model_server import ModelServer, stream
from tests.tui.terminal import Terminal, on_terminal

LIMIT_SECONDS = 0.05
TOKENS_PER_SECOND, TOKENS_PER_BURST = 500, 5
LETTERS = [chr(code) for code in range(0x410, 0x450)]
SECTION = """## Step {0}

The **parser** reads each `line` of part {0} and keeps what it has seen, so that a second pass costs little.

- It checks the header first.
- Then it reads the body.

```python
def parse_{0}(lines: list[str]) -> dict[str, int]:
    seen = {{}}
    for number, line in enumerate(lines):
        seen[line.strip()] = number  # The last one wins.
    return seen
```

"""


@contextmanager
def project(server: ModelServer) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory() as folder:
        yield Bench(Path(folder)).without_container().use(server)


def seconds_until(terminal: Terminal, keys: str, text: str) -> float:
    seen, start = len(terminal.output), time.perf_counter()
    terminal.type(keys)
    terminal.until(lambda: text.encode() in terminal.output[seen:])
    return time.perf_counter() - start


def pause(terminal: Terminal, seconds: float) -> None:
    end = time.perf_counter() + seconds
    while (left := end - time.perf_counter()) > 0:
        terminal.read(left)


@contextmanager
def started(bench: Bench, *arguments: str) -> Iterator[Terminal]:
    with on_terminal(bench, *arguments, columns=120, rows=40) as terminal:
        seconds_until(terminal, "", "unapplied")
        pause(terminal, 1)
        yield terminal


def report_latency(name: str, times: list[float], baseline: list[float]) -> None:
    slow = statistics.quantiles(times, n=20, method="inclusive")[-1]
    figures = f"median {duration(statistics.median(times))}, 95th percentile {duration(slow)}"
    figures += f", worst {duration(max(times))}; baseline median {duration(statistics.median(baseline))}"
    report(name, figures, f"95th percentile within {duration(LIMIT_SECONDS)}", slow <= LIMIT_SECONDS)


def opening(runs: int) -> None:
    sizes = (5000, 50)
    launches: dict[int, list[float]] = {size: [] for size in sizes}
    switches: dict[int, list[float]] = {size: [] for size in sizes}
    with ModelServer([]) as server, project(server) as bench:
        for run, size in itertools.product(range(runs), sizes):
            texts = [SECTION.format(f"{run}_{size}_{number}") for number in range(size - 1)]
            store_session(bench, f"s{run}-{size}", [*texts, f"End{run}of{size}."])
        for run, size in itertools.product(range(runs), sizes):
            start = time.perf_counter()
            with on_terminal(bench, "--session", f"s{run}-{size}", columns=120, rows=40) as terminal:
                seconds_until(terminal, "", f"End{run}of{size}.")
                launches[size].append(time.perf_counter() - start)
        with started(bench, "--new") as terminal:
            for run, size in itertools.product(range(runs), sizes):
                terminal.type(f"/switch s{run}-{size}")
                pause(terminal, 0.5)
                switches[size].append(seconds_until(terminal, "\r", f"End{run}of{size}."))
    for name, times in (("Open", switches), ("Launch into", launches)):
        long, short = (statistics.median(times[size]) for size in sizes)
        report_ratio(f"{name} a chat session of 5,000 messages, against 50", long, short, 2)


def token_events(seconds: float) -> Iterator[Any]:
    """A token is four characters. Twice as many are scripted as the typing needs."""
    text = "".join(SECTION.format(number) for number in range(int(seconds * 12)))
    for number, start in enumerate(range(0, len(text), 4)):
        yield {"choices": [{"index": 0, "delta": {"content": text[start : start + 4]}}]}
        if not number % TOKENS_PER_BURST:
            yield TOKENS_PER_BURST / TOKENS_PER_SECOND * 0.9  # Sending and oversleeping take the rest.


def echoes(terminal: Terminal, rounds: int) -> list[float]:
    times = []
    for _ in range(rounds):
        for letter in LETTERS:
            times.append(seconds_until(terminal, letter, letter))
            pause(terminal, 0.06)
        terminal.type("\x15")
        pause(terminal, 0.2)
    return times


def streaming(rounds: int) -> None:
    script = [stream(*token_events(rounds * 10))]
    with ModelServer(script, window=1 << 20) as server, project(server) as bench, started(bench) as terminal:
        idle = echoes(terminal, 1)
        seconds_until(terminal, "Go\r", "parse_0")
        start = time.perf_counter()
        busy = echoes(terminal, rounds)
        seconds = time.perf_counter() - start
        assert "Working" in terminal.text, "the stream ended before the typing did"
        sections = max(int(number) for number in re.findall(r"(?:Step |parse_)(\d+)", terminal.text))
    rate = sections * len(SECTION.format(sections)) / 4 / seconds
    report_latency(f"Echo of a key while {rate:.0f} tokens a second are shown", busy, idle)


def filter_times(count: int, rounds: int) -> list[float]:
    """Each prefix of the query has its own best match, whose preview shows that the list is drawn."""
    query, times = "parser", []
    with ModelServer([]) as server, project(server) as bench:
        for length in range(len(query), 0, -1):
            store_session(bench, query[:length], preview=LETTERS[length] * 3)
        for number in range(count - len(query)):
            store_session(bench, f"Speed up a slow sorter {number}", preview=SECTION.format(number)[:120])
        with started(bench) as terminal:
            seconds_until(terminal, "\x13", "rename")
            for _ in range(rounds):
                for length, letter in enumerate(query, 1):
                    pause(terminal, 0.06)
                    times.append(seconds_until(terminal, letter, LETTERS[length] * 3))
                terminal.type("\x15")
    return times


def main() -> None:
    quick = is_quick()
    opening(1 if quick else 5)
    streaming(1 if quick else 4)
    rounds = 2 if quick else 20
    report_latency(
        "Filter 1,000 chat sessions, against 10", filter_times(1000, rounds), filter_times(10, rounds)
    )


if __name__ == "__main__":
    main()
