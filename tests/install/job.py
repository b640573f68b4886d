"""The job that every kind of installation must be able to do."""

import json
from pathlib import Path

from tests.support.model_server import call
from tests.support.projects import commit, git

REPOSITORY = Path(__file__).parents[2]
SOURCE = {"calc.py": "def add(a, b):\n    return a - b\n", "pyproject.toml": "[project]\nname = 'calc'\n"}
CHECK = "python3 -B -c 'import calc; assert calc.add(1, 2) == 3'"
JOB = ("-p", "Fix add", "--json", "--verify", CHECK, "--patch", "fix.patch")
FIX = call("searchAndReplace", path="calc.py", search="a - b", replace="a + b")
DONE = call("taskDone", answer="Fixed.")


def shallow_detached_clone(target, tree):
    origin = target.with_name("origin")
    commit(origin, {"old.txt": "Not fetched\n"}, "First")
    commit(origin, {**tree, "old.txt": None}, "Second")
    git(origin, "clone", "-q", "--depth=1", origin.as_uri(), target)
    git(target, "checkout", "-q", "--detach")


def events_in(output):
    return [json.loads(line) for line in output.splitlines()]


def tool_results(events):
    return [event["text"] for event in events if event["type"] == "tool_finished"]


def assert_fixes(patch, root):
    """The run left the checkout alone, and git makes the fix from its patch."""
    assert (root / "calc.py").read_text() == SOURCE["calc.py"]
    git(root, "apply", stdin=patch)
    assert git(root, "diff", "--name-only") == "calc.py\n"
    assert "a + b" in (root / "calc.py").read_text()
