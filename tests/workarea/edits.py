"""Ways to change a tree: at random, and through a memory map."""

from llmfun.workarea.wire import file_records
from tests.support.projects import Link, Script, read_tree, write_tree

NAMES = ["a", "b", "c d", " e ", "é", "\udcff", 'q"\\', "new\nline", "tab\t", "-f", "*", "\x1b[1m"]
LINES = [b"\n", b"one\n", b"two\r\n", b"\xfc\n", b"-- x\n", b"\\ y\n", b"@@ -1 +1 @@\n", b"\x0c\n", b"no end"]

MAPPER = """
import mmap, os, time
view = mmap.mmap(os.open("data", os.O_RDWR), 0)
for number in "12":
    view[:1] = number.encode()
    open(f"wrote{number}.log", "w").close()
    while not os.path.exists(f"go{number}.log"):
        time.sleep(0.01)
"""


def wait_for(name):
    return f"until [ -e {name} ]; do sleep 0.01; done"


def random_tree(pick, start):
    """Renames, mode changes, and files that become folders or links all come up."""
    tree = {path: value for path, value in start.items() if pick.random() < 0.7}
    for _ in range(pick.randrange(1, 12)):
        fresh = "/".join(pick.choices(NAMES[: pick.choice([2, len(NAMES)])], k=pick.randint(1, 3)))
        path = pick.choice([fresh, *pick.sample(sorted(start), min(1, len(start)))])
        old = tree.get(path) if isinstance(tree.get(path), bytes) else b""
        cut = pick.randint(0, len(old))
        text = old[:cut] + b"".join(pick.choices(LINES, k=pick.randrange(20))) + old[cut:]
        large = pick.randbytes(2_200_000 if pick.random() < 0.02 else 300)
        tree = {
            p: v for p, v in tree.items() if not (f"{p}/".startswith(f"{path}/") or path.startswith(f"{p}/"))
        }
        tree[path] = pick.choice([text, text, text, b"", Script(old), large, Link(pick.choice(NAMES))])
    return tree


def become(folder, tree):
    present = read_tree(folder)
    write_tree(folder, dict.fromkeys(present.keys() - tree.keys()))
    write_tree(folder, {path: value for path, value in tree.items() if present.get(path) != value})


def sent(path, *chunks, kind="f"):
    """Returns a file's records, as a worker that was taken over could send them."""
    return b"".join(file_records(kind, path, chunks or [b"x"]))
