"""Operations for Base64, hashes and the date."""

import binascii
import hashlib

from llmfun_worker.files.access import WorkareaPath
from llmfun_worker.files.text_file import Encoding, TextFile
from llmfun_worker.protocol import (
    Base64DecodeRequest,
    Base64EncodeRequest,
    CurrentDateTimeRequest,
    Md5HashFileRequest,
    Md5HashRequest,
    Refusal,
    TextReply,
)
from llmfun_worker.runtime.calls import Call


@Base64EncodeRequest.handler
def base64_encode(request: Base64EncodeRequest, call: Call) -> TextReply:
    return TextReply(text=binascii.b2a_base64(_encoded(request.data), newline=False).decode())


@Base64DecodeRequest.handler
def base64_decode(request: Base64DecodeRequest, call: Call) -> TextReply:
    """Decodes Base64, also with wrapped lines, the URL-safe alphabet or missing padding."""
    digits = b"".join(_encoded(request.data).split()).translate(bytes.maketrans(b"-_", b"+/"))
    try:
        decoded = binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True)
        return TextReply(text=decoded.decode())
    except binascii.Error as error:
        raise Refusal(f"data is not Base64 ({error}). Check that it was copied whole.") from None
    except UnicodeDecodeError:
        raise Refusal("The decoded data is not text. Use executeCommand with base64 -d.") from None


@Md5HashRequest.handler
def md5_hash(request: Md5HashRequest, call: Call) -> TextReply:
    return TextReply(text=hashlib.md5(_encoded(request.data), usedforsecurity=False).hexdigest().upper())


@Md5HashFileRequest.handler
def md5_hash_file(request: Md5HashFileRequest, call: Call) -> TextReply:
    path = WorkareaPath(call.root, request.path)
    with path.explained(), path.open() as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
    return TextReply(text=digest.hexdigest().upper())


@CurrentDateTimeRequest.handler
def current_date_time(request: CurrentDateTimeRequest, call: Call) -> TextReply:
    from datetime import datetime, timedelta, timezone

    zone = timezone(timedelta(seconds=request.utc_offset))
    return TextReply(text=datetime.now(zone).isoformat(timespec="seconds"))


def _encoded(text: str) -> bytes:
    return TextFile("", Encoding()).encode(text)
