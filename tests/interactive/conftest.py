from tests.support.chat_fixtures import project  # noqa: F401
