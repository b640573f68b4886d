"""Small conversions that models get wrong by hand."""

from llmfun.tools.registry import Parameters, ToolContext, ToolResult, tool
from llmfun.tools.worker_calls import ask_worker
from llmfun_worker.protocol import Base64DecodeRequest, Base64EncodeRequest, Md5HashRequest


class Data(Parameters):
    data: str


@tool("Encode text as Base64.", side="sandbox", tags=("encoding",))
async def base64_encode(params: Data, context: ToolContext) -> ToolResult:
    return await ask_worker(context, Base64EncodeRequest(data=params.data))


@tool("Decode Base64 into text.", side="sandbox", tags=("encoding",))
async def base64_decode(params: Data, context: ToolContext) -> ToolResult:
    return await ask_worker(context, Base64DecodeRequest(data=params.data))


@tool("Give the MD5 hash of a text.", side="sandbox", tags=("encoding",))
async def md5_hash(params: Data, context: ToolContext) -> ToolResult:
    return await ask_worker(context, Md5HashRequest(data=params.data))
