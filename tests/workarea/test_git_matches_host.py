"""Asks the host's git and the workarea's the same questions, over a matrix of checkouts."""

import random
import subprocess

import pytest

from tests.support.checkouts import CLEAN, DIRTY, WEIGHTS, age
from tests.support.projects import git, open_changes, open_workarea, step
from tests.support.sandboxes import BASE, HOST

QUESTIONS = """
    status --porcelain=v2 --branch; diff --cached; diff; ls-files --stage -v; log --format='%H %P %s'; tag -n
    describe; describe --tags --long --dirty; rev-parse origin/HEAD MERGE_HEAD; submodule status
    diff --raw main...HEAD; diff --raw origin/main...HEAD; diff --raw origin/HEAD
"""
SCRIPT = "".join(
    f"echo '# {number}'; git {question} 2>/dev/null || echo failed\n"
    for number, question in enumerate(QUESTIONS.strip().replace("\n", ";").split(";"))
)
SLIP = """git ls-files -v | sed -n 's/^[Hh] //p' | while read -r file; do
    [ -L "$file" ] || [ -d "$file" ] || echo slips >>"$file"
done"""
UNDOING = [
    "git checkout -q -- . && git stash -q && git reset -q --hard && git clean -qfdx",
    f"{SLIP}; git checkout -q -- .",
    f"{SLIP}; git reset -q --hard",
    f"{SLIP}; git -c core.safecrlf=false stash -q",
    "git add -A 2>/dev/null && git commit -qm Agent --allow-empty && git gc -q && git reset -q --hard HEAD~",
]
# An image adds its own git and programs, and takes away the host's paths. These checkouts could tell.
IN_THE_IMAGE = [
    *("reftable_and_sha256", "partial_and_sparse", "split_index", "stopped_merge", "attributes"),
    *("lfs", "custom_filter", "submodules", "worktree"),
]
CASES = [
    *(pytest.param(name, HOST, id=f"{name}-host") for name in CLEAN | DIRTY),
    *(pytest.param(name, BASE, id=f"{name}-image", marks=pytest.mark.slow) for name in IN_THE_IMAGE),
]


@pytest.mark.parametrize(("name", "where"), CASES)
async def test_git_gives_the_hosts_answers_and_undoes_without_a_trace(name, where, tmp_path, data_dir):
    root = (CLEAN | DIRTY)[name](tmp_path / "checkout") or tmp_path / "checkout"
    if len(name) % 2:  # Git trusts the status of an older file, and reads a newer one.
        age(root)
    changes, events = open_changes(root, data_dir), []
    async with open_workarea(changes, where, events=events, throwaway=True) as workarea:
        answers = await step(workarea, SCRIPT)
        on_host = subprocess.run(["sh", "-c", SCRIPT], cwd=root, capture_output=True, text=True)
        assert answers == on_host.stdout, events
        assert (name in CLEAN) == ("\n1 " not in answers and "\nu " not in answers)
        for line in UNDOING if name in CLEAN else ():
            assert await step(workarea, f"{line} 2>&1 && git status --short") == ""
            assert changes.changed_paths() == (), line


async def test_a_stash_of_an_edited_lfs_file_gives_its_committed_contents_not_a_pointer(tmp_path, data_dir):
    DIRTY["edited_lfs_file"](root := tmp_path / "checkout")
    changes = open_changes(root, data_dir)
    async with open_workarea(changes) as workarea:
        await step(workarea, "git stash")
        assert changes.read("my weights.bin") == WEIGHTS
        await step(workarea, "git stash pop")
        assert changes.changed_paths() == ()


EDIT = 'for file in a x.rot dos "my weights.bin"; do [ -f "$file" ] && echo $$ >>"$file"; done; true'
COMMIT = "git add -A && git commit -q --allow-empty -m Work"
USER_MOVES = [
    f"{EDIT}; {COMMIT}",
    f"{EDIT}; {COMMIT} --amend",
    f"if [ -d it ]; then rm -r it; echo 1 >it; else rm -f it; mkdir it; echo 2 >it/x; fi; {COMMIT}",
    f"chmod +x a; ln -sfn dos$$ link; {COMMIT}; git tag -am Tag v$$",
    f"{EDIT}; {COMMIT}; git reset -q --hard HEAD~",
    f"git checkout -qb topic$$; {EDIT}; {COMMIT}",
    "git checkout -q main",
    "git checkout -q --detach",
    "git checkout -q - || true",
    "[ $(git rev-list --count HEAD) -lt 6 ] || git reset -q --hard HEAD~",
    "git merge -q -X theirs --no-edit main || git reset -q --hard",
    f"{EDIT}; git stash -q; git gc -q",
]
AGENT_WORK = [EDIT, f"{EDIT}; git add -A", f"{EDIT}; {COMMIT}", f"{EDIT}; {COMMIT}; {EDIT}"]
FOLLOWED = ["packed_refs_and_tags", "autocrlf_with_both_line_ends", "lfs", "custom_filter", "no_file_modes"]
SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 0)) for seed in range(10)]


def as_user(root, line):
    git(root, "-c", f"alias.move=!{line}", "move")


@pytest.mark.parametrize("seed", SEEDS)
async def test_git_keeps_up_with_a_user_who_works_between_turns(seed, tmp_path, data_dir):
    chance, name = random.Random(seed), FOLLOWED[seed % len(FOLLOWED)]
    CLEAN[name](root := tmp_path / "checkout")
    script = SCRIPT.replace("tag -n", "tag -n --merged")  # Tags that the user has left behind stay out.
    changes, moves = open_changes(root, data_dir), []
    async with open_workarea(changes) as workarea:
        for turn in range(1, 9):
            await workarea.begin_turn(turn)
            on_host = subprocess.run(["sh", "-c", script], cwd=root, capture_output=True, text=True)
            assert (await step(workarea, script)).split("\n") == on_host.stdout.split("\n"), "\n".join(moves)
            moves.append(chance.choice(UNDOING[:4]))
            await step(workarea, moves[-1])
            assert changes.changed_paths() == (), "\n".join(moves)
            if chance.random() < 0.4:
                moves.append(chance.choice(AGENT_WORK))
                await step(workarea, moves[-1])
                changes.apply()
                as_user(root, f"{COMMIT} -m Applied")
            for move in chance.sample(USER_MOVES, chance.randint(1, 2)):
                moves.append(move)
                as_user(root, move)
