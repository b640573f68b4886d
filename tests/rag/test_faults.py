import random
import resource
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from llmfun.errors import StoreError
from llmfun.rag.records import Query
from llmfun.rag.sync import Sync
from tests.support.files import write_files
from tests.support.knowledge import add_files, found_in, names_in

CHECKOUT = Path(__file__).parents[2]
FILES = {f"{number}.md": f"# One\nword{number}\n# Two\n{'filler ' * 50}" for number in range(150)}


def llmfun_rag(folder, *arguments, **options):
    (folder / "config.yaml").write_text(f"dataDir: {folder / 'data'}\nembedConfig: {{type: none}}")
    command = [sys.executable, "-m", "llmfun", "rag", *arguments, "-c", str(folder / "config.yaml")]
    return subprocess.Popen(command, cwd=folder / "project", text=True, stderr=subprocess.PIPE, **options)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"garbage " * 500, lambda data: data[: len(data) // 2 + 7], lambda data: data[:50]],
    ids=["overwritten", "torn", "torn header"],
)
def test_a_damaged_database_is_kept_aside_and_the_next_add_works(rag, damage):
    knowledge = rag()
    add_files(knowledge, FILES)
    knowledge.close()
    path = knowledge.primary.database.path
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)

    assert len(add_files(rag(), {}).added) == len(FILES)
    assert path.with_name("rag.sqlite3.corrupt").read_bytes() == damaged


def test_damage_to_any_page_gives_an_answer_or_a_clear_error_and_then_heals(rag):
    knowledge = rag()
    add_files(knowledge, dict(list(FILES.items())[:3]))
    knowledge.close()
    path = knowledge.primary.database.path
    healthy, errors = path.read_bytes(), []
    for start in range(16384, len(healthy), 16384):
        path.write_bytes(healthy[:start] + random.Random(start).randbytes(16384) + healthy[start + 16384 :])
        try:
            assert found_in(knowledge, "word1")[0] == "1.md"
        except StoreError as error:
            errors.append(str(error))
            knowledge.put_topic("after", "healed")
            assert found_in(knowledge, "healed") == ["after"]
        knowledge.close()
    assert errors
    assert all("damaged" in error for error in errors)


@pytest.mark.parametrize(
    ("change", "message"),
    [("PRAGMA user_version = 99", "newer llmfun"), ("PRAGMA application_id = 0", "another program")],
)
def test_a_database_that_is_not_ours_to_change_is_refused_untouched(rag, change, message):
    knowledge = rag()
    knowledge.put_topic("notes", "text")
    knowledge.close()
    path = knowledge.primary.database.path
    with closing(apsw.Connection(str(path))) as connection:
        connection.execute(change)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        knowledge.put_topic("more", "text")
    assert path.read_bytes() == before


def test_a_named_file_that_is_no_database_stays_as_it_is(rag, tmp_path):
    write_files(tmp_path, {"mine/thesis.md": "My thesis. " * 100})
    with pytest.raises(StoreError, match="not a database"):
        rag(ragPrimary=tmp_path / "mine/thesis.md").put_topic("notes", "text")
    assert {path.name: path.read_text() for path in (tmp_path / "mine").iterdir()} == {
        "thesis.md": "My thesis. " * 100
    }


def test_a_query_is_not_held_up_by_a_writer_and_sees_only_finished_work(rag):
    writer = rag()
    writer.put_topic("old", "text")
    with writer.primary.database.writing():
        writer.put_topic("new", "text")
        assert found_in(rag(), "text") == ["old"]
    assert len(found_in(rag(), "text")) == 2


def test_processes_index_at_once_while_another_queries(rag, tmp_path):
    knowledge = rag()
    write_files(knowledge.project.root, FILES)
    writers = [llmfun_rag(tmp_path, "add") for _ in range(2)]
    while any(writer.poll() is None for writer in writers):
        assert all(hit.chunk.text.startswith("# Two") for hit in knowledge.search(Query("filler")).hits)
        time.sleep(0.005)
    assert [(writer.communicate()[0], writer.returncode) for writer in writers] == [(None, 0)] * 2
    assert knowledge.primary.chunk_count() == 2 * len(FILES)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(rag, tmp_path):
    knowledge = rag()
    knowledge.put_topic("notes", "kept")
    knowledge.close()
    write_files(knowledge.project.root, FILES)
    full = llmfun_rag(
        tmp_path, "add", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000,) * 2)
    )
    errors = full.communicate()[1]
    assert (full.returncode, "free disk space" in errors, "Traceback" in errors) == (1, True, False)
    assert found_in(knowledge, "kept") == ["notes"]
    Sync(knowledge).sync([])
    assert len(names_in(knowledge)) == len(FILES) + 1


@pytest.mark.slow
def test_indexing_survives_a_kill_at_100_seeded_writes(tmp_path):
    command = [sys.executable, "-m", "tests.rag.kill_points", str(tmp_path)]
    run = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "100 kills survived\n"), run.stderr
