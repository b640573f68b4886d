"""A small project with a branch that breaks it, and `llmfun review` with a scripted model."""

import json
from dataclasses import dataclass

from tests.support.model_server import ModelServer, call, results_of, system_of
from tests.support.projects import commit, git

BASE = {"double.sh": "# Doubles a number.\necho $(($1 * 2))\n", "README": "Sums.\n"}
BROKEN = {"double.sh": "# Doubles a number.\necho $(($1 * 3))\n"}
SHOWS_IT = 'echo "got $(sh double.sh 2)"; [ "$(sh double.sh 2)" = 4 ]'
DONE = call("taskDone", answer="I read it all.")


def branch(root, base=BASE, head=BROKEN, message="Speed it up"):
    """Commits `base` on main, and `head` on the branch topic, which stays checked out."""
    git(root, "init", "-q", "-b", "main")
    commit(root, base)
    git(root, "checkout", "-qb", "topic")
    commit(root, head, message)


def finding(**changes):
    usual = {"path": "double.sh", "startLine": 2, "severity": "high", "title": "It triples"}
    return call("reportFinding", **{**usual, "reason": "Two gives six.", **changes})


@dataclass(frozen=True)
class Reviewed:
    stdout: str
    stderr: str
    requests: list

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def results(self):
        """What the model's calls returned, in order."""
        return results_of(self.requests[-1])

    @property
    def system(self):
        return system_of(self.requests[0])

    @property
    def sent(self):
        return json.dumps(self.requests, ensure_ascii=False)

    @property
    def called_out(self):
        return {each["path"]: each["reason"] for each in self.json["calledOut"]}


def review(bench, script, *flags, base="main", format="json", window=None, **options):
    with ModelServer(script, window) as server:
        done = bench.use(server).run("review", "--base", base, "--format", format, *flags, **options)
    assert not server.rejections
    return Reviewed(done.stdout, done.stderr, server.requests)
