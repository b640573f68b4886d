"""Turns a server's result into masked text and images for the model."""

import base64
import json
from collections.abc import Callable
from typing import Any

from mcp_types import (
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from llmfun.chat import Image, Usage
from llmfun.errors import ModelError, UsageError
from llmfun.tools.registry import ToolContext, ToolResult
from llmfun.tools.vision import Vision, parse_image

MAX_IMAGES = 4
MAX_IMAGE_CHARACTERS = 5_000_000  # In base64. Anthropic refuses a request with a larger one.


async def result_of(
    reply: CallToolResult, heading: str, mask: Callable[[str], str], context: ToolContext
) -> ToolResult:
    """The dispatcher cuts the text to size, after it has been masked here."""
    texts, images, usage = list[str](), list[Image](), Usage()
    shown = 0
    for block in reply.content:
        if not isinstance(block, ImageContent):
            texts.append(_text_of(block))
        elif (shown := shown + 1) > MAX_IMAGES or len(block.data) > MAX_IMAGE_CHARACTERS:
            texts.append(f"[An image was left out, as a result may have {MAX_IMAGES} of up to 5 MB.]")
        else:
            try:
                image = parse_image("It", base64.b64decode(block.data))
                if Vision in context.services:
                    description, spent = await context.service(Vision).describe(image, "")
                    texts.append(f"[An image: {description}]")
                    usage += spent
                else:
                    texts.append("[An image, which follows.]")
                    images.append(image)
            except (ValueError, UsageError, ModelError) as error:  # The call itself has been carried out.
                texts.append(f"[An image was left out. {error}]")
    has_text = any(isinstance(block, TextContent) and block.text.strip() for block in reply.content)
    if reply.structured_content is not None and not has_text:  # The text usually repeats it.
        texts.append(json.dumps(reply.structured_content, ensure_ascii=False))
    text = mask("\n".join(texts)) or "[It is empty.]"
    return ToolResult(f"{heading}\n{text}", ok=not reply.is_error, images=tuple(images), usage=usage)


def _text_of(block: Any) -> str:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return f"[A link to {block.uri}: {block.description or block.name}]"
    if not isinstance(block, EmbeddedResource):
        return f"[Content of the type {block.type} was left out.]"
    if isinstance(block.resource, TextResourceContents):
        return f"[{block.resource.uri}]\n{block.resource.text}"
    return f"[The binary content of {block.resource.uri} was left out.]"
