from tests.support.project_fixtures import data_dir, root, start  # noqa: F401
