"""docs/skills.md can be followed as written: each of its files is saved, and each command is run."""

import json
import re
import shlex
import subprocess

from llmfun.config.resources import RESOURCES
from tests.support.model_server import ModelServer, call, say

STEP = re.compile(r"(?:[Ww]rite\s`([^`]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.M | re.S)


def model(request):
    """Follows the skill if it is offered, and answers with what its script printed. Otherwise it guesses."""
    messages = request["messages"]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if "word-count" not in json.dumps(messages[0]):
        return say("10")
    steps = [
        call("loadSkill", skillName="word-count"),
        call("runSkillScript", skillName="word-count", script="scripts/count.py", args=["post.md"]),
    ]
    return steps[len(results)] if len(results) < 2 else say(re.search(r"(\d+) words", results[1])[1])


def run_command(bench, line, shown):
    program, *arguments = shlex.split(line)
    if program != "llmfun":
        subprocess.run([program, *arguments], cwd=bench.root, check=True)
        return
    done = bench.run(*arguments)
    for expected in shown:
        pattern = ".*".join(map(re.escape, expected.split("...")))
        assert re.search(f"^{pattern}$", done.stdout + done.stderr, re.M), (expected, done)


def test_one_skill_goes_from_new_to_pack(bench):
    with ModelServer(model) as server:
        bench.use(server)
        for path, language, text in STEP.findall((RESOURCES / "docs/skills.md").read_text()):
            if path:
                bench.write({path: text})
                continue
            assert language == "console", "Each block is a file to write, or commands to run."
            for command in re.split(r"^\$ ", text, flags=re.M)[1:]:
                line, *shown = command.splitlines()
                run_command(bench, line, shown)
    report = json.loads((bench.root / "results/evaluation.json").read_text())
    assert {side: each["passRate"]["value"] for side, each in report["sides"].items()} == {
        "skill": 1,
        "baseline": 0,
    }
    assert (bench.root / "results/evaluation.html").exists()
    script = ".agents/skills/word-count/scripts/count.py"
    assert (bench.folder / "other" / script).read_text() == (bench.root / script).read_text()
