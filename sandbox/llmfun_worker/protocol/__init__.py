"""The wire protocol, which is all that the host shares with the worker. Both import its names from here."""

from llmfun_worker.protocol.operations import *  # noqa: F403
from llmfun_worker.protocol.stream import *  # noqa: F403
