"""No damaged file in any store, and no full disk, keeps the next run from working."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.model_server import (
    ModelServer,
    call,
    calls,
    say,
    system_of,
)

SAMPLE = Path(__file__).with_name("samples") / "0.1"
STORED = sorted(
    str(path.relative_to(SAMPLE / "store")) for path in (SAMPLE / "store").rglob("*") if path.is_file()
)
DAMAGE = {
    "torn": lambda data: data[: len(data) * 2 // 3],
    "corrupt": lambda data: b"\xff{\n" * 40 + data[120:],
}
USE_EVERY_STORE = calls(
    call("queryTextSearch", textQuery="quince"),
    call("queryDialogueHistory", textQuery="marmalade"),
    call("getMemoryTopics"),
    call("getMetrics"),
    call("writeFile", path="later.txt", content="later\n"),
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", STORED)
async def test_a_run_works_after_any_stored_file_is_damaged(bench, name, damage):
    bench.without_container().configure(embedConfig={"type": "none"}, toolBroker={"enabled": False})
    shutil.copytree(SAMPLE / "project", bench.root, dirs_exist_ok=True)
    store = bench.invocation().project.store_dir
    shutil.copytree(SAMPLE / "store", store, dirs_exist_ok=True)
    (store / name).write_bytes(DAMAGE[damage]((store / name).read_bytes()))
    with ModelServer(
        lambda body: say("Done") if body["messages"][-1]["role"] == "tool" else USE_EVERY_STORE
    ) as server:
        async with bench.use(server).runner() as runner:
            if (name, damage) == ("contents/pack", "torn"):
                # The only copy of an unapplied file is gone, and only the user may give it up.
                assert "discard" in (await runner.run_turn("Go on")).error
                runner.changes.discard()
            result = await runner.run_turn("Go on")
            assert (result.status, result.error) == ("finished", None)
            assert b"+later" in runner.changes.patch()
    assert server.rejections == []
    assert (bench.root / "calc.txt").read_text() == "one\n"


def test_a_damaged_cache_is_made_again(bench):
    bench.without_container().configure(embedConfig={"type": "none"})
    bench.write({"go.mod": "module shop\n", "a_test.go": "", "docs/a.pdf": "%PDF-1.4 and no more"})
    store = bench.invocation().project.store_dir
    store.mkdir(parents=True, exist_ok=True)
    for name in ("test_command.json", "documents.cache"):
        (store / name).write_text("[" * 100_000)
    assert "1 damaged" in bench.run("rag", "add", "docs").stdout
    with ModelServer([say("Done")]) as server:
        bench.use(server).run("-p", "Go on")
    assert "go test" in system_of(server.requests[0])


@pytest.fixture
def small_disk(bench):
    bench.data_dir.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", bench.data_dir], check=True)
    yield bench.data_dir
    bench.clean_up()
    subprocess.run(["umount", "--lazy", bench.data_dir], check=True)


def test_a_full_disk_is_a_clear_error_that_loses_no_earlier_work(bench, small_disk):
    bench.write({"a.txt": "one\n"}).run("-p", "!echo two > a.txt")
    big = call("executeCommand", command="head -c 300000 /dev/urandom > big.bin")
    for spare in (0, 4096, 16_384, 100_000):
        room = os.statvfs(small_disk)
        (small_disk / "ballast").write_bytes(bytes(room.f_bavail * room.f_frsize - spare))
        with ModelServer([big, say("Done")]) as server, bench.use(server).start("-p", "Go") as process:
            errors = process.communicate()[1]
        assert process.returncode, errors
        assert ("space" in errors, "Traceback" in errors) == (True, False), errors
        (small_disk / "ballast").unlink()
        bench.run("-p", "!rm -f big.bin; grep two a.txt")
    bench.run("apply")
    assert [path.read_text() for path in bench.root.iterdir()] == ["two\n"]
