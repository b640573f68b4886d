"""Whatever the changes lack is named, and `--apply` does not go on without a path that matters."""

import sys
from dataclasses import replace

import pytest

from llmfun.changes.left_out import IGNORED_FOLDER, IGNORED_SOURCE, UNIGNORED
from llmfun.environments.environment import Setup
from llmfun.errors import ApplyRefused
from tests.support.bench import Bench
from tests.support.model_server import ModelServer, call, say
from tests.support.projects import commit, open_changes, open_workarea, read_tree, step
from tests.support.sandboxes import HOST
from tests.workarea.edits import MAPPER, wait_for


async def test_new_ignored_source_is_listed_and_build_output_is_not(start):
    changes = start({".gitignore": "lib/\nbuild/\nenv/\n*.log\nlocal.*\n", "pkg/a.py": ""})
    async with open_workarea(changes) as workarea:
        await step(
            workarea,
            "mkdir -p src/lib/__pycache__ build/lib/pkg env node_modules/m; touch src/lib/new.py local.yaml "
            "src/lib/__pycache__/new.pyc build/lib/pkg/a.py build/app.js build/gen.c env/pyvenv.cfg env/x.py "
            "node_modules/m/i.js run.log kept",
        )
        wanted = dict.fromkeys(("src/lib/new.py", "local.yaml", "build/gen.c"), IGNORED_SOURCE)
        assert changes.diff().left_out == wanted
        assert [file.path for file in changes.apply(unattended=True)] == ["kept"]
        await step(workarea, "rm -r build local.yaml; mv src/lib/new.py src/lib/moved.py")
        assert set(changes.diff().left_out) == {"src/lib/moved.py"}


async def test_a_file_that_the_changes_unignore_stops_apply_and_joins_them_later(start, root):
    changes = start({".gitignore": "lib/\n"})
    async with open_workarea(changes) as workarea:
        await step(workarea, "mkdir -p src/lib; echo 1 > src/lib/x.dat")
        assert not changes.diff().left_out
        await step(workarea, "echo '!src/lib/' >> .gitignore")
        assert changes.diff().left_out == {"src/lib/x.dat": UNIGNORED}
        with pytest.raises(ApplyRefused, match=r"lack src/lib/x\.dat"):
            changes.apply(unattended=True)
        changes.apply()
        await workarea.checkpoint()
        assert (changes.changed_paths(), changes.diff().left_out) == (("src/lib/x.dat",), {})


async def test_what_setup_made_is_not_listed_in_this_run_or_the_next(start, root, data_dir):
    environment = replace(HOST, setup=Setup(("touch made_local.py",)))
    for changes in (start({".gitignore": "*_local.py\n"}), open_changes(root, data_dir)):
        async with open_workarea(changes, environment) as workarea:
            await step(workarea, "test -e made_local.py && touch own_local.py")
        assert set(changes.diff().left_out) == {"own_local.py"}


async def test_many_ignored_files_neither_hide_a_rejected_path_nor_go_unmentioned(start):
    changes = start({".gitignore": "gen/\n"})
    async with open_workarea(changes) as workarea:
        await step(workarea, "mkdir gen; seq -f gen/%g.py 2500 | xargs touch")
        await step(workarea, "mkfifo pipe")
    left_out = changes.diff().left_out
    assert set(left_out) == {"gen/", "pipe"}
    assert left_out["gen/"] in (IGNORED_SOURCE, IGNORED_FOLDER)


async def test_a_tracked_file_that_becomes_an_outside_link_stops_apply_until_it_is_discarded(
    start, root, data_dir
):
    changes = start({"a": "1", "b": "1"})
    async with open_workarea(changes) as workarea:
        await step(workarea, "ln -sf /tmp a; echo 2 > b")
    with pytest.raises(ApplyRefused, match=r"lack a \(it is a link"):
        changes.apply(unattended=True)
    assert read_tree(root) == {"a": b"1", "b": b"1"}
    changes.discard()
    async with open_workarea(changes := open_changes(root, data_dir)) as workarea:
        assert await step(workarea, "cat a") == "1"
    assert not changes.diff().left_out


async def test_an_ignored_file_that_becomes_a_folder_is_scanned(start):
    changes = start({".gitignore": "*\n!*/\n!*.sh\n!.gitignore\n"})
    async with open_workarea(changes) as workarea:
        await step(workarea, "touch tools")
        await step(workarea, "rm tools; mkdir tools; touch tools/run.sh")
    assert changes.changed_paths() == ("tools/run.sh",)


async def test_the_built_in_list_hides_no_source_folder(start, root):
    commit(root, {"tests/node_modules/a.js": "", "venv/a.py": ""})
    changes = start({})
    async with open_workarea(changes) as workarea:
        await step(
            workarea,
            "mkdir -p pkg/venv tool/venv node_modules; touch tests/node_modules/b.js venv/b.py venv/b.pyc "
            "pkg/venv/c.py tool/venv/pyvenv.cfg tool/venv/d.py node_modules/e.js",
        )
    assert changes.changed_paths() == ("pkg/venv/c.py", "tests/node_modules/b.js", "venv/b.py")


@pytest.mark.parametrize("other_files", [0, 1100])
async def test_the_last_scan_sees_a_second_write_through_a_memory_map(start, other_files):
    others = {f"others/{number}": "" for number in range(other_files)}
    changes = start({".gitignore": "*.log\n", "data": "0", "mapper.py": MAPPER, **others})
    async with open_workarea(changes) as workarea:
        mapper = f"setsid {sys.executable} mapper.py > /dev/null 2>&1 &"
        await step(workarea, f"{mapper} {wait_for('wrote1.log')}; sleep 0.1")
        assert changes.read("data") == b"1"
        await step(workarea, f"touch go1.log; {wait_for('wrote2.log')}; touch go2.log")
        await workarea.end_turn(1)
    assert changes.read("data") == b"2"


async def test_a_tree_deeper_than_any_path_may_be_is_rejected_where_it_gets_too_deep(start):
    changes = start({})
    dig = "import os\nfor _ in range(600): os.mkdir('d'); os.chdir('d')"
    async with open_workarea(changes) as workarea:
        await step(workarea, f'touch kept; {sys.executable} -c "{dig}"')
        assert changes.diff().left_out == {"d/" * 513: "its path is too long"}
        await step(workarea, "rm -r d")
    assert (changes.changed_paths(), changes.diff().left_out) == (("kept",), {})


def test_the_model_the_result_and_diff_all_name_a_left_out_file(tmp_path):
    script = [call("executeCommand", command="mkdir lib; touch lib/x.py a"), say("Done."), say("See lib.")]
    with ModelServer(script) as server:
        bench = Bench(tmp_path).without_container().use(server).write({".gitignore": "lib/\n"})
        result = bench.events("-p", "Add x", "--apply")[-1]
        assert "lib/x.py (it is ignored)" in server.requests[-1]["messages"][-1]["content"]
    assert (result["leftOut"], result["answer"]) == (["lib/x.py"], "See lib.")
    assert (bench.root / "a").exists()
    assert "lib/x.py" in bench.run("diff").stderr


async def test_the_deepest_path_that_is_allowed_is_applied_and_can_give_way_to_a_file(start, root):
    changes, deep = start({}), "d/" * 505
    async with open_workarea(changes) as workarea:
        await step(workarea, f"mkdir -p {deep}; printf x > {deep}f")
        changes.apply()
        assert (root / deep / "f").read_text() == "x"
        await step(workarea, "rm -r d; printf y > d")
        changes.apply()
    assert (root / "d").read_text() == "y"
