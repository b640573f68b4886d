"""The merge base is one that git finds, whatever the clocks said, unless the clone is too shallow."""

import random
import subprocess
from itertools import combinations

import pytest

from llmfun.errors import UsageError
from llmfun.project.git import merge_base as git_merge_base
from llmfun.project.git.checkout import checkout_at
from llmfun.project.git.files import UnreadableGit
from llmfun.project.git.merge_base import HistoryCutOff, best_common_commit
from llmfun.project.git.revisions import merge_base
from llmfun.project.git.store import ObjectReader
from tests.support.checkouts import begin
from tests.support.git_objects import commit_of, tree

CLOCKS = {
    "right": lambda number, dice: number,
    "stopped": lambda number, dice: 5,
    "backwards": lambda number, dice: 1000 - number,
    "random": lambda number, dice: dice.randrange(1000),
}


def history(root, clock, dice, size=24):
    """Makes a tangle with several roots and criss-cross merges. Returns what each commit reaches."""
    ancestors = {}
    for number in range(size):
        recent = list(ancestors)[-5:]
        parents = dice.sample(recent, min(len(recent), dice.choices((0, 1, 2, 3), (1, 9, 9, 1))[0]))
        top = tree(root, (0o160000, b"%d" % number, "1" * 40))
        made = commit_of(root, top, parents, CLOCKS[clock](number, dice))
        ancestors[made] = {made}.union(*map(ancestors.get, parents))
    return ancestors


def best(ancestors, left, right):
    common = ancestors[left] & ancestors[right]
    return common - {older for each in common for older in ancestors[each] - {each}}


def found(reader, shallow, *tips):
    answer = best_common_commit(reader, set(map(bytes.fromhex, shallow)), *map(bytes.fromhex, tips))
    return answer and answer.hex()


@pytest.mark.parametrize("clock", CLOCKS)
def test_the_answer_is_a_best_common_ancestor_as_git_sees_them(root, clock):
    dice, counts = random.Random(clock), set()
    begin(root)
    for _ in range(4):
        ancestors = history(root, clock, dice)
        pairs = list(combinations(ancestors, 2))
        with ObjectReader(root / ".git") as reader:
            for pair in pairs:
                expected = best(ancestors, *pair)
                counts.add(min(len(expected), 2))
                assert found(reader, (), *pair) in (expected or {None})
        for pair in sorted(pairs, key=lambda pair: len(best(ancestors, *pair)))[::-60]:
            done = subprocess.run(
                ["git", "merge-base", "--all", *pair], cwd=root, capture_output=True, text=True
            )
            assert set(done.stdout.split()) == best(ancestors, *pair)
    assert counts == {0, 1, 2}


def test_of_several_the_one_that_git_prints_is_chosen(root):
    top = tree(begin(root))
    first = commit_of(root, top, time=1)
    older, newer = (commit_of(root, top, [first], time) for time in (2, 3))
    tips = commit_of(root, top, [older, newer], 4), commit_of(root, top, [newer, older], 5)
    printed = subprocess.check_output(["git", "merge-base", *tips], cwd=root, text=True).strip()
    assert merge_base(checkout_at(root), *tips) == printed == newer


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_shallow_clone_gives_the_whole_historys_answer_or_none(root, clock):
    dice, outcomes = random.Random(clock), set()
    begin(root)
    for _ in range(4):
        ancestors = history(root, clock, dice)
        with ObjectReader(root / ".git") as reader:
            for pair in combinations(ancestors, 2):
                shallow = dice.sample(list(ancestors), dice.randrange(1, 8))
                try:
                    assert found(reader, shallow, *pair) in (best(ancestors, *pair) or {None})
                    outcomes.add("answered")
                except HistoryCutOff:
                    outcomes.add("cut off")
    assert outcomes == {"answered", "cut off"}


def test_unrelated_histories_are_named_as_such(root):
    tips = [commit_of(root, tree(begin(root)), time=time) for time in (1, 2)]
    with pytest.raises(UsageError, match="have no commit in common"):
        merge_base(checkout_at(root), *tips)


def test_commits_in_a_circle_end_the_walk(root):
    top, (a, b) = tree(begin(root)), ("a" * 40, "b" * 40)
    commit_of(root, top, [b], name=a), commit_of(root, top, [a], name=b)
    with pytest.raises(UsageError, match="have no commit in common"):
        merge_base(checkout_at(root), a, commit_of(root, top))


def test_a_walk_stops_at_its_limit_and_reads_little_behind_the_answer(root, monkeypatch):
    monkeypatch.setattr(git_merge_base, "MAX_LINKS", 100)
    line = [commit_of(root, top := tree(begin(root)))]
    for time in range(2, 200):
        line.append(commit_of(root, top, line[-1:], time))
    assert merge_base(checkout_at(root), line[-1], commit_of(root, top, [line[-9]], 300)) == line[-9]
    with pytest.raises(UnreadableGit, match="more than 50 commits apart"):
        merge_base(checkout_at(root), line[-1], commit_of(root, top, line[:1], 300))
