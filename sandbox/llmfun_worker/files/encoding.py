"""Operations for Base64, hashes and the date."""

import binascii
from typing import Any

from llmfun_worker.files.access import WorkareaPath
from llmfun_worker.files.text_file import Encoding, TextFile
from llmfun_worker.runtime.operations import Call, Refusal, operation


@operation
def base64_encode(call: Call) -> dict[str, Any]:
    return {"text": binascii.b2a_base64(_data(call), newline=False).decode()}


@operation
def base64_decode(call: Call) -> dict[str, Any]:
    """Also takes wrapped lines, the URL-safe alphabet and missing padding."""
    digits = b"".join(_data(call).split()).translate(bytes.maketrans(b"-_", b"+/"))
    try:
        return {"text": binascii.a2b_base64(digits + b"=" * (-len(digits) % 4), strict_mode=True).decode()}
    except binascii.Error as error:
        raise Refusal(f"data is not Base64 ({error}). Check that it was copied whole.") from None
    except UnicodeDecodeError:
        raise Refusal("The decoded data is not text. Use executeCommand with base64 -d.") from None


@operation
def md5_hash(call: Call) -> dict[str, Any]:
    import hashlib

    return {"text": hashlib.md5(_data(call), usedforsecurity=False).hexdigest().upper()}


@operation
def md5_hash_file(call: Call) -> dict[str, Any]:
    import hashlib

    path, digest = WorkareaPath(call.root, call.arguments["path"]), hashlib.md5(usedforsecurity=False)
    with path.explained(), path.open() as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return {"text": digest.hexdigest().upper()}


@operation
def current_date_time(call: Call) -> dict[str, Any]:
    from datetime import datetime, timedelta, timezone

    zone = timezone(timedelta(seconds=call.arguments["utc_offset"]))
    return {"text": datetime.now(zone).isoformat(timespec="seconds")}


def _data(call: Call) -> bytes:
    return TextFile("", Encoding()).encode(call.arguments["data"])
