"""An image needs `sh` and nothing else, and nothing that it asks for weakens the hardening."""

import pytest

from llmfun.environments.environment import Environment
from llmfun.errors import ToolError
from llmfun.sandbox.base import Command
from tests.support import probe_operations
from tests.support.busybox import busybox_image
from tests.support.sandboxes import docker_sandbox, output_of


async def test_a_root_image_with_an_entrypoint_and_no_python_or_libc_runs_hardened():
    changes = (
        "USER root",
        'ENTRYPOINT ["/bin/false"]',
        'CMD ["unused"]',
        "WORKDIR /elsewhere",
        "ENV FROM_IMAGE=kept PYTHONHOME=/nowhere PYTHONPATH=/workarea HOME=/root",
    )
    with busybox_image(*changes) as image, probe_operations.shipped():
        async with docker_sandbox(Environment("odd", image)) as sandbox:
            line = "echo needle | tee file /tmp/file ~/file >/dev/null && echo $(id -u) $PWD $FROM_IMAGE"
            assert await output_of(sandbox, line) == "1000 /workarea kept\n"
            found = await sandbox.call(probe_operations.run_helper(argv=["rg", "needle", "."]))
            assert found.value == "./file:needle\nstatus 0"
            kinds = await output_of(sandbox, "find /.llmfun -name '*.py' -o -name os.pyc")
            assert kinds.endswith("/os.pyc\n") and kinds.count("\n") == 1, "imports must need no compiling"
            maps = (await sandbox.call(probe_operations.mapped_files())).value
    files = {line.split()[-1] for line in maps.splitlines() if " /" in line}
    assert files and all(file.startswith("/.llmfun/") for file in files)


async def test_an_image_without_sh_names_what_is_missing():
    with busybox_image(without=["sh"]) as image:
        async with docker_sandbox(Environment("bare", image)) as sandbox:
            with pytest.raises(ToolError, match="no program `sh`"):
                await sandbox.run(Command("true"))


async def test_the_toolboxs_shell_stands_in_only_for_an_identical_one():
    line = "readlink /proc/$$/exe; echo $0"
    async with docker_sandbox() as sandbox:
        assert await output_of(sandbox, line) == "/.llmfun/lib/ld.so\n/usr/bin/sh\n"
    with busybox_image() as image:
        async with docker_sandbox(Environment("other", image)) as sandbox:
            assert ".llmfun" not in await output_of(sandbox, line)
