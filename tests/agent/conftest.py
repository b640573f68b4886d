from tests.support.agent_fixtures import bench  # noqa: F401
