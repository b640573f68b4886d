from tests.support.agent_fixtures import bench, serve  # noqa: F401
