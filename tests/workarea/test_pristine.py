import asyncio
import os
import random
from contextlib import asynccontextmanager, closing
from dataclasses import replace

import pytest

from llmfun.check.clean import clean_workarea
from llmfun.config.schema import Config
from llmfun.environments.environment import ContainerOptions
from llmfun.errors import ToolError
from llmfun.sandbox.base import Command, WorkareaId
from llmfun.sandbox.docker import layers
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.pristine import DockerPristineStore
from llmfun.sandbox.docker.volumes import list_volumes
from llmfun.sandbox.launcher import Backends
from llmfun.sandbox.owner import DATA_FOLDER_LABEL, KIND_LABEL, ResourceOwner
from llmfun.workarea import pristine, pristine_copy, sync
from llmfun.workarea.pristine_copy import PristineCopy
from llmfun.workarea.pristine_git import git_origins, is_in_scope
from tests.support.projects import Link, Script, commit, git, open_changes, open_workarea, step, write_tree
from tests.support.sandboxes import BASE, base_image
from tests.workarea.edits import become, random_tree

TREE = {f"src/{number}.txt": b"file %d\n" % number for number in range(40)} | {
    "run": Script(b"true\n"),
    "link": Link("run"),
}
LIST = (
    "find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 sha256sum; find . -maxdepth 1 -type l"
)


class LargeCheckout:
    """A checkout that counts as large, and what its chat sessions leave on the engine."""

    def __init__(self, root, data_dir, engine):
        self.root, self.data_dir, self.engine = root, data_dir, engine
        self.sent = []  # The paths that were written into workareas.

    @asynccontextmanager
    async def session(self, name, environment=BASE, **settings):
        self.sent.clear()
        changes = open_changes(self.root, self.data_dir, name, **settings)
        async with open_workarea(changes, environment, name=name) as workarea:
            yield workarea

    async def run(self, name, line, environment=BASE, **settings):
        async with self.session(name, environment, **settings) as workarea:
            output = await step(workarea, line)
            with workarea.changes.state() as state:
                self.changed = set(state.changed)
        return output

    def volumes(self, kind):
        with closing(ResourceOwner(self.data_dir)) as owner:
            found = list_volumes(self.engine, f"{DATA_FOLDER_LABEL}={owner.folder_id}")
        return sorted(name for name, labels in found.items() if labels[KIND_LABEL] == kind)

    def sweep(self, days):
        config = open_changes(self.root, self.data_dir).config
        with closing(ResourceOwner(self.data_dir)) as owner, closing(Backends(config, print)) as backends:
            backends["container"].sweep(owner, days)

    def as_root(self, volume, line):
        options = {"volumes": [f"{volume}:/v"], "user": "0", "network_mode": "none", "remove": True}
        self.engine.client.containers.run(base_image(self.engine), ["sh", "-c", line], **options)

    async def on_host(self):
        shell = await asyncio.create_subprocess_shell(LIST, cwd=self.root, stdout=-1, env={"LC_ALL": "C"})
        return (await shell.communicate())[0].decode()


@pytest.fixture
def large(root, data_dir, no_leftovers, monkeypatch):
    git(root, "init", "-b", "main")
    commit(root, TREE)
    monkeypatch.setattr(pristine, "MIN_FILES", 10)
    records = sync.delta_records
    with closing(Engine()) as engine:
        large = LargeCheckout(root, data_dir, engine)
        monkeypatch.setattr(
            sync, "delta_records", lambda delta, *rest: large.sent.extend(delta) or records(delta, *rest)
        )
        yield large


async def test_a_new_chat_session_is_sent_only_what_changed_and_gets_nothing_of_the_last(large, root):
    wreck = """set -e; ln src/1.txt hard; echo x >> hard; chmod +x src/2.txt; rm src/3.txt
        python3 -c 'import os; os.rename("src", "moved")'
        git -c user.name=a -c user.email=a@b commit -qam x"""
    await large.run("one", wreck)
    assert large.sent == []
    copies = large.volumes("pristine")

    commit(root, {"src/5.txt": b"new\n", "src/6.txt": None, "added": b"a\n"}, "Later")
    os.utime(root / "src/7.txt", (1e9, 1e9))
    output = await large.run("two", f"{LIST}; git status -s; git log --format=%s; stat -c %Y src/7.txt")

    assert output == await large.on_host() + "Later\nWork\n1000000000\n"
    assert sorted(large.sent) == ["added", "src/5.txt", "src/6.txt", "src/7.txt"]
    assert (large.changed, large.volumes("pristine")) == (set(), copies)
    assert await large.run("one", "cat moved/1.txt") == "file 1\nx\n"


async def test_no_command_can_reach_the_layers_and_a_clean_workarea_holds_exactly_base_and_the_patch(
    large, tmp_path
):
    async with large.session("one", replace(BASE, options=ContainerOptions("0:0"))) as workarea:
        sandbox = await workarea.sandbox()
        folder = (await step(workarea, "echo /.llmfun-*")).strip()
        assert f" {folder}/0 " in await step(workarea, "cat /proc/mounts")
        for line in (f"ls {folder}/0", f"chmod 755 {folder}", f"umount {folder}"):
            assert (await sandbox.run(Command(line))).exit_code
        for name in large.volumes("pristine") + large.volumes("layer"):
            with pytest.raises(Exception, match="in use"):
                large.engine.client.api.remove_volume(name)

        edits = "echo new > src/1.txt; rm src/2.txt; echo b > b; chmod -x run"
        expected = await step(workarea, f"{edits}; {LIST}")
        await step(workarea, "mkdir __pycache__; echo x > __pycache__/a.pyc; echo x > .git/planted")
        with workarea.changes.state() as state:
            base, head = dict(state.base), dict(state.head)
        clean = await clean_workarea(workarea, tmp_path / "clean", base, head, print)
        try:
            assert await step(clean, f"{LIST}; test ! -e .git/planted -a ! -x run") == expected
        finally:
            await clean.close()

    assert sorted(large.sent) == ["b", "run", "src/1.txt", "src/2.txt"]
    assert len(large.volumes("layer")) == 2


async def test_any_change_of_the_project_gives_the_files_of_a_plain_copy(large, tmp_path, monkeypatch):
    monkeypatch.setattr(pristine, "MIN_FILES", 1)
    monkeypatch.setattr(pristine, "_MAX_DRIFT", 99)
    pick, tree, copies = random.Random(3), {}, set()
    large.root = write_tree(tmp_path / "folder", {})
    listing = "find . -mindepth 1 -printf '%p %y %m %l' ! -type d -printf ' %T@' , -printf '\\0' | sort -z"
    line = f"({listing}; {LIST}) | od -c"
    for number in range(2):
        for _ in range(3):
            become(large.root, tree := random_tree(pick, tree))
        laid = await large.run(f"laid-{number}", line)
        copies.update(large.volumes("pristine"))
    assert laid == await large.run("plain", line, sandbox_config={"pristine_limit_mb": 0})
    assert len(copies) == 1


async def test_a_copy_that_holds_what_no_longer_goes_in_is_replaced(large, root):
    commit(root, {"notes": b"a secret\n"})
    blob = git(root, "hash-object", "notes").strip()
    await large.run("one", "grep secret notes")
    old = large.volumes("pristine")
    git(root, "reset", "--hard", "HEAD^")

    await large.run("two", f"test ! -e notes && ! git cat-file -e {blob}")

    assert len(large.volumes("pristine")) == 2  # The first chat session still lies over the old one.
    for name in large.volumes("workarea"):
        large.engine.client.api.remove_volume(name)
    large.sweep(14)
    (kept,) = large.volumes("pristine")
    assert [kept] != old


async def test_a_damaged_or_removed_copy_ends_in_a_right_workarea(large):
    await large.run("one", "echo mine > src/1.txt")
    (first,) = large.volumes("pristine")
    large.as_root(first, "cd /v/src; printf F | dd of=2.txt conv=notrunc; touch -r 3.txt 2.txt")
    assert await large.run("two", LIST) == await large.on_host()

    for name in large.volumes("pristine"):
        large.engine.client.api.remove_volume(name)
    assert await large.run("one", "cat src/1.txt src/2.txt") == "mine\nfile 2\n"
    assert large.changed == {"src/1.txt"}

    assert await asyncio.gather(*(large.run(name, LIST) for name in "ab")) == [await large.on_host()] * 2
    assert len(large.volumes("pristine")) == 1  # Runs that start together make one copy.


async def test_damaged_records_of_the_copy_and_the_history_are_made_again(large, data_dir):
    await large.run("first", "true")
    patterns = ("projects/*/pristine-*.cache", "projects/*/git-history-*.cache")
    caches = [next(data_dir.glob(pattern)) for pattern in patterns]
    for number, files in enumerate((caches, list(data_dir.glob("sandboxes/pristine/llmfun-*")))):
        assert files
        for file in files:
            file.write_bytes(file.read_bytes()[:-5])
        assert await large.run(f"after{number}", f"git fsck --no-progress && {LIST}") == await large.on_host()
    await large.run("last", "true")
    assert large.sent == [] and all(file.exists() for file in caches)


async def test_a_workarea_whose_run_died_before_the_copy_was_checked_is_not_used(large, root, monkeypatch):
    write_tree(root, {"notes": b"a secret\n"})
    await large.run("one", "true")
    write_tree(root, {".gitignore": b"notes\n"})
    before = set(large.volumes("workarea"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DockerPristineStore, "discard", lambda _: 1 / 0)
        await large.run("two", "true")
    with closing(ResourceOwner(large.data_dir)) as dead:  # Its container was never started.
        (name,) = set(large.volumes("workarea")) - before
        labels = dead.labels("worker", owned=True)
        large.engine.create_container(
            base_image(large.engine), command=["true"], volumes=[f"{name}:/v"], labels=labels
        )

    await large.run("two", "test ! -e notes", sandbox_config={"pristine_limit_mb": 1})

    assert "src/1.txt" in large.sent  # No new copy fits in that limit.


@pytest.mark.parametrize("fault", ["full disk", "no overlay"])
async def test_a_workarea_is_a_plain_copy_if_it_cannot_have_a_pristine_one(large, monkeypatch, fault):
    async def full(*_):
        raise ToolError("No space left on device.")

    if fault == "full disk":
        monkeypatch.setattr(pristine_copy, "upload", full)
    else:
        monkeypatch.setattr(layers, "_FLAGS", "redirect_dir=unknown")

    assert await large.run("one", LIST) == await large.on_host()
    assert sorted(large.sent) == sorted(TREE)
    assert large.volumes("pristine") + large.volumes("layer") == []


async def test_projects_share_no_copy_and_the_least_used_makes_room(large, tmp_path):
    settings = {"sandbox_config": {"pristine_limit_mb": 3}}
    names = []
    for number in range(2):  # They are plain folders, with equal files.
        large.root = write_tree(tmp_path / str(number), TREE | {"big": random.Random(0).randbytes(2 << 20)})
        await large.run("one", "true", **settings)
        names += large.volumes("pristine")
        large.engine.client.api.remove_volume(*large.volumes("workarea"))

    assert len(names) == len(set(names)) == 2
    large.sweep(0)
    assert large.volumes("pristine") + large.volumes("layer") == []


@pytest.mark.parametrize("cause", ["small project", "new data folder", "capability"])
async def test_no_copy_is_made_for(large, monkeypatch, cause):
    environments = [BASE]
    if cause == "small project":
        monkeypatch.setattr(pristine, "MIN_FILES", len(TREE) + 1)
    elif cause == "capability":  # It shares the workarea, though it never starts.
        environments += [replace(BASE, tag="other", options=ContainerOptions(added_capabilities=("CHOWN",)))]
    changes = open_changes(large.root, large.data_dir)
    async with open_workarea(changes, *environments, throwaway=cause == "new data folder") as workarea:
        await workarea.sandbox()

    assert large.volumes("pristine") + large.volumes("layer") == []


def test_a_throwaway_workarea_may_make_a_copy_once_the_data_folder_has_lasted(large):
    workarea = WorkareaId("project", "main", throwaway=True)
    with closing(ResourceOwner(large.data_dir)) as owner:
        store = DockerPristineStore(large.engine, owner, Config().sandbox_config, BASE, workarea)
        assert not store.may_make()
        os.utime(owner.folder / "scope", (1e9, 1e9))
        assert store.may_make()


@pytest.mark.parametrize(
    ("edits", "settings", "is_kept"),
    [
        ({"notes/a": None}, {}, True),
        ({".gitignore": b"notes\n"}, {}, False),
        ({}, {"hide": ["notes/"]}, False),
        ({}, {"include": []}, False),
    ],
    ids=["deleted", "ignored", "hidden", "withheld"],
)
def test_a_copy_is_kept_only_while_each_of_its_files_may_go_in(root, data_dir, edits, settings, is_kept):
    def taken(session, settings):
        changes = open_changes(root, data_dir, session, workarea_config={"include": [".env"]} | settings)
        changes.begin_work()
        return changes

    write_tree(root, {"a": b"a\n", "notes/a": b"n\n", ".env": b"KEY=1\n"})
    with taken("one", {}).state() as state:
        copy = PristineCopy("copy", "seal", {}, False, dict(state.head), [])
    write_tree(root, edits)

    assert copy.holds_too_much(taken("two", settings)) != is_kept


@pytest.mark.parametrize(
    ("words", "is_kept"),
    [
        ("commit --allow-empty -m Next", True),
        ("tag another", True),
        ("commit --amend -m Other", False),
        ("tag -d v1", False),
        ("switch -c topic", False),
        ("rm --cached staged", False),
    ],
)
def test_a_copys_git_is_kept_only_while_the_checkout_reaches_all_of_it(root, start, words, is_kept):
    git(root, "init", "-b", "main")
    commit(root, {"a": b"a\n"})
    git(root, "tag", "v1")
    changes = start({"staged": b"s\n"})
    git(root, "add", "staged")
    then = git_origins(changes)
    if "staged" not in words:
        then = {"": then[""]._replace(index_status="")}

    git(root, *words.split())

    assert is_in_scope(changes, then) == is_kept


@pytest.mark.parametrize("settings", [{"max_history_mb": 1}, {"hide": ["gone"]}])
def test_a_copys_git_is_not_kept_once_the_settings_let_less_in(root, data_dir, settings):
    commit(root, {"a": b"a\n"})
    then = git_origins(open_changes(root, data_dir))

    assert is_in_scope(open_changes(root, data_dir), then)
    assert not is_in_scope(open_changes(root, data_dir, workarea_config=settings), then)
