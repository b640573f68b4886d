"""`make bench`: runs each benchmark in its own process. `BENCH="agent --quick"` picks and shortens."""

import subprocess
import sys

# `rag`, `coding`, `check` and `checkouts` are run by hand, as they need a data set, a model or a folder.
BENCHMARKS = ("sandbox", "agent", "launch", "mcp", "workarea", "real", "changes", "tui", "batch")


def main() -> None:
    options = [word for word in sys.argv[1:] if word.startswith("-")]
    names = [word for word in sys.argv[1:] if word not in options] or BENCHMARKS
    print("| Work | Measured | Target | |\n|---|---|---|---|", flush=True)
    codes = [
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options]).returncode for name in names
    ]
    sys.exit(any(codes))


main()
