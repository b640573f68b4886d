from tests.support.project_fixtures import data_dir, no_leftovers, root, start  # noqa: F401
