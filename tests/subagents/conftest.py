from tests.support.casts import cast, define, docker_bench, project, run  # noqa: F401
