import asyncio
import errno
import hashlib
import random
from pathlib import Path

import pytest

from llmfun import LlmfunError, open_sandbox
from llmfun.api import sandbox as module
from tests.support.sandboxes import owned_by


async def test_files_go_in_and_out_exactly_and_join_the_patch(bench):
    bench.write({"run.sh": "echo old\n"}).root.joinpath("run.sh").chmod(0o755)
    async with open_sandbox(bench.root) as sandbox:
        assert await sandbox.patch() == b""
        await sandbox.write_file(Path("new/deep/é.txt"), "one\r\n€")
        await sandbox.write_file("/workarea/run.sh", b"echo new\n")
        assert b"+echo new" in (patch := await sandbox.patch()) and "+one\r\n+€".encode() in patch
        assert (await sandbox.run("./run.sh")).stdout == "new\n"
        assert await sandbox.read_file("new/deep/é.txt") == "one\r\n€".encode()
        for path, data in {"/tmp/a/\udcff": bytes(range(256)), "-empty": b""}.items():
            await sandbox.write_file(path, data)
            assert await sandbox.read_file(path) == data
        assert b"root:" in await sandbox.read_file("/etc/passwd")
        assert b"MemTotal" in await sandbox.read_file("/proc/meminfo")  # Its size is given as zero.
    assert [path.name for path in bench.root.iterdir()] == ["run.sh"]
    with pytest.raises(LlmfunError, match="closed"):
        await sandbox.run("true")
    assert owned_by(bench.data_dir)[0] == []


async def test_a_bad_path_raises_pythons_own_error(bench):
    async with open_sandbox(bench.write({"a": "kept", "d/b": ""}).root) as sandbox:
        await sandbox.run("mkdir shut; echo x > secret; chmod 0 shut secret; mkfifo pipe; ln -s loop loop")
        calls = {
            "read": sandbox.read_file,
            "write": lambda path: sandbox.write_file(path, bytes(5 << 20)),
            "cwd": lambda path: sandbox.run("touch /workarea/ran", cwd=path),
        }
        for names, path, kind, number in [
            ("read cwd", "absent", FileNotFoundError, errno.ENOENT),
            ("read write cwd", "", FileNotFoundError, errno.ENOENT),
            ("read write", "d", IsADirectoryError, errno.EISDIR),
            ("read write cwd", "a/b", NotADirectoryError, errno.ENOTDIR),
            ("write", "a/b/c", NotADirectoryError, errno.ENOTDIR),
            ("cwd", "a", NotADirectoryError, errno.ENOTDIR),
            ("read write", "secret", PermissionError, errno.EACCES),
            ("read write", "shut/b", PermissionError, errno.EACCES),
            ("cwd", "shut", PermissionError, errno.EACCES),
            ("read write", "pipe", OSError, errno.ENXIO),
            ("read write", "/dev/zero", OSError, errno.ENXIO),
            ("read write cwd", "loop", OSError, errno.ELOOP),
            ("read write cwd", "n" * 300, OSError, errno.ENAMETOOLONG),
        ]:
            for name in names.split():
                with pytest.raises(OSError) as caught:
                    await calls[name](path)
                assert (caught.type, caught.value.errno, caught.value.filename) == (kind, number, path), name
        for path in ("/etc/passwd", "/usr/new/file"):
            with pytest.raises(PermissionError):
                await sandbox.write_file(path, "")
        with pytest.raises(ValueError, match="null byte"):
            await sandbox.read_file("a\0")
        with pytest.raises(TypeError, match="not int"):
            await sandbox.write_file("a", 3)
        assert (await sandbox.run("cat a; test ! -e ran && echo ' alone'")).stdout == "kept alone\n"


async def test_a_command_gets_input_variables_and_a_folder_for_itself_alone(bench):
    async with open_sandbox(bench.write({"-it's here/a": ""}).root) as sandbox:

        async def output(command, **options):
            return (await sandbox.run(command, timeout=60, **options)).stdout

        line, odd = 'pwd; echo "$A"; cat', "$(id) 'x'\n€"
        assert await output(line, cwd="-it's here", env={"A": odd}, input="é") == (
            f"/workarea/-it's here\n{odd}\né"
        )
        assert await output(line) == await output(line, input="") == "/workarea\n\n"
        assert await output(["ls", Path("/workarea/-it's here")], cwd=Path("/tmp")) == "a\n"
        assert await output("echo $PATH $HOME", env={"PATH": "/none", "HOME": "/tmp"}) == "/none /tmp\n"
        assert (await sandbox.run(["absent-program"], cwd="/tmp")).exit_code == 127
        assert await asyncio.gather(*(output("cat", input=str(n)) for n in range(8))) == list("01234567")


async def test_input_that_is_not_read_holds_nothing_up(bench):
    data = bytes(8 << 20)
    async with open_sandbox(bench.root) as sandbox:
        count = "ls /proc/1/task | wc -l"
        assert (await sandbox.run("head -c 3 | wc -c", input=data)).stdout == "3\n"
        assert (await sandbox.run("sleep 100", input=data, timeout=0.2)).ending == "timeout"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sandbox.run("sleep 100", input=data), 0.2)
        threads = int((await sandbox.run(count)).stdout)
        for _ in range(12):  # A child that lives on holds the pipe, but no thread waits for it.
            assert (await sandbox.run("exec 3<&0; sleep 100 <&3 >&- 2>&- &", input=data)).exit_code == 0
        assert int((await sandbox.run(count)).stdout) < threads + 8


async def test_writes_to_one_file_do_not_mix_and_a_cancelled_transfer_holds_nothing_up(bench):
    large, small = b"a" * (8 << 20), b"b" * (2 << 20)
    async with open_sandbox(bench.root) as sandbox:
        await asyncio.gather(sandbox.write_file("a", large), sandbox.write_file("./a", small))
        assert hashlib.md5(await sandbox.read_file("a")).digest() == hashlib.md5(small).digest()
        for transfer in (sandbox.write_file("b", large), sandbox.read_file("a")):
            task = asyncio.create_task(transfer)
            await sandbox.run("true")
            task.cancel()
            await asyncio.wait([task])
        await sandbox.write_file("b", "new")
        assert await sandbox.read_file("b") == b"new"


async def test_50_mb_of_data_and_1_mb_of_arguments_work(bench):
    data = random.Random(1).randbytes(50 << 20)
    digest = hashlib.md5(data).hexdigest()
    async with open_sandbox(bench.root) as sandbox:
        await sandbox.write_file("/tmp/big", data)
        done = await sandbox.run("tee /tmp/copy | md5sum; md5sum < /tmp/big", input=data)
        assert done.stdout == f"{digest}  -\n" * 2
        assert await sandbox.read_file("/tmp/copy") == data
        for words in (["x"] * 500_000, ["it's $a\n" * 16_000] * 9):
            program = ["sh", "-c", '{ printf %s "$@" "$A" "$PWD"; cat; } | md5sum', "sh"]
            done = await sandbox.run([*program, *words], env={"A": "a"}, cwd="/tmp", input="in")
            assert done.stdout[:32] == hashlib.md5(f"{''.join(words)}a/tmpin".encode()).hexdigest(), done
        assert (await sandbox.run(f"echo {'a' * (1 << 20)} | wc -c")).stdout == f"{(1 << 20) + 1}\n"
        assert (await sandbox.run("ls /tmp")).stdout == "big\ncopy\n"


async def test_what_is_past_a_limit_is_refused_and_the_sandbox_goes_on(bench, monkeypatch):
    async with open_sandbox(bench.root) as sandbox:
        await sandbox.run("truncate -s 257M /tmp/big")
        for call, words in [
            (sandbox.read_file("/tmp/big"), "limit of 256 MB"),
            (sandbox.write_file("a", bytes(257 << 20)), "limit of 256 MB"),
            (sandbox.run("cat", input=bytes(257 << 20)), "limit of 256 MB"),
            (sandbox.run(["echo", "a" * (128 << 10)]), "at most 131,071"),
            (sandbox.run(["echo", *["a" * 100_000] * 53]), "limit of 5 MB"),
            (sandbox.run("true", env={f"A{n}": "a" * 100_000 for n in range(6)}), "limit of 512 KB"),
            (sandbox.run("true", env={"A=B": ""}), "no variable named"),
            (sandbox.run("true", env={"A": "\0"}), "NUL"),
            (sandbox.run(["echo", "\0"]), "NUL"),
            (sandbox.run([], cwd="/tmp"), "empty"),
        ]:
            with pytest.raises(LlmfunError, match=words):
                await call
        largest = ["env", "true", "a" * 131_071, *["a" * 100_000] * 51]
        assert (await sandbox.run(largest, env={f"A{n}": "a" * 100_000 for n in range(5)})).exit_code == 0
        monkeypatch.setattr(module, "MAX_DATA_BYTES", 10)
        with pytest.raises(LlmfunError, match="larger than"):  # The worker cannot tell its size.
            await sandbox.read_file("/proc/meminfo")
        assert await sandbox.patch() == b""
