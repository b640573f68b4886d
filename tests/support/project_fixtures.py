import pytest

from tests.support.projects import open_changes, write_tree
from tests.support.sandboxes import remove_leftovers


@pytest.fixture
def root(tmp_path):
    return write_tree(tmp_path / "project", {})


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def start(root, data_dir):
    """Writes the project, and returns its changes with the first turn begun."""

    def begin(tree, **options):
        changes = open_changes(write_tree(root, tree), data_dir, **options)
        changes.begin_work(1)
        return changes

    return begin


@pytest.fixture
def no_leftovers(data_dir):
    """Removes the containers and volumes that the test's chat sessions leave on the engine."""
    yield
    remove_leftovers(data_dir)
