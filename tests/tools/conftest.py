"""One real worker for each module of tests, on a folder that is emptied between them."""

import shutil

import pytest
import pytest_asyncio

from tests.support.sandboxes import host_sandbox
from tests.support.tools import tool_context


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workarea")
    async with host_sandbox(folder) as sandbox:
        yield folder, sandbox


@pytest.fixture
def workarea(shared_worker):
    folder, _ = shared_worker
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    return folder


@pytest.fixture
def in_worker(shared_worker, workarea):
    """The context for calling tools on `workarea`."""
    return tool_context(shared_worker[1])
