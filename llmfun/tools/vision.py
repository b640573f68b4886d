"""Images for the model: from the workarea by tool call, or from the user by `--attach`."""

import asyncio
import base64
from dataclasses import dataclass

from pydantic import Field

from llmfun import logs
from llmfun.chat import Image, Message, Usage
from llmfun.errors import ModelError, UsageError
from llmfun.events import AttemptDiscarded, Event
from llmfun.models.base import Model, Request
from llmfun.tools.registry import Parameters, ToolContext, ToolResult, tool
from llmfun.tools.worker_calls import read_bytes

MAX_IMAGE_BYTES = 20 << 20
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
}
_BMP_HEADER_SIZES = (12, 40, 52, 56, 64, 108, 124)


@dataclass(frozen=True)
class Vision:
    """The `visionModel`, which puts images into words for a main model that cannot see."""

    model: Model
    system: str
    timeout: float

    async def describe(self, image: Image, query: str) -> tuple[str, Usage]:
        if kind := (await self.model.info()).unreadable([image]):
            raise UsageError(f"{self.model.name} reads no image of type {kind}. Convert it to PNG or JPEG.")
        request = Request(self.system, [Message("user", query or "Describe the image.", images=(image,))])
        try:
            async with asyncio.timeout(self.timeout):
                reply = await self.model.complete(request, _log_retry)
        except TimeoutError:
            raise ModelError(
                f"{self.model.name} described no image in {self.timeout:g} s. Raise visionModel.timeoutSecs."
            ) from None
        return reply.message.content, reply.usage


def _log_retry(event: Event) -> None:
    if isinstance(event, AttemptDiscarded):
        logs.warning(f"An image's description is delayed. {event.reason}")


def parse_image(name: str, data: bytes) -> Image:
    media_type = next((kind for mark, kind in _SIGNATURES.items() if data.startswith(mark)), None)
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        media_type = "image/webp"
    if data[:2] == b"BM" and int.from_bytes(data[14:18], "little") in _BMP_HEADER_SIZES:
        media_type = "image/bmp"
    if not media_type:
        raise UsageError(f"{name} is not a PNG, JPEG, GIF, WebP or BMP image. Convert it to one of those.")
    return Image(media_type, base64.b64encode(data).decode())


class LoadImage(Parameters):
    path: str
    query: str = Field("", description="What you want to know about it.")


@tool("Look at an image file in the workarea.", side="host", tags=("vision",))
async def load_image_api(params: LoadImage, context: ToolContext) -> ToolResult:
    image = parse_image(params.path, await read_bytes(context, params.path, MAX_IMAGE_BYTES))
    if Vision not in context.services:
        return ToolResult(f"The image {params.path} follows.", images=(image,))
    description, usage = await context.service(Vision).describe(image, params.query)
    return ToolResult(description, usage=usage)
