"""Checks a model's value against a JSON Schema. It fetches nothing, and no value can keep it busy for long.

Run as a program, it reads a schema, a value and a time limit as a JSON array, and prints the faults.
"""

import asyncio
import json
import math
import re
import resource
import signal
import sys
from itertools import islice
from typing import Any

from llmfun.chat import Json
from llmfun.errors import LlmfunError
from llmfun.text import cut_middle, last_line, shorten

MAX_DEPTH = 64
CPU_SECONDS = 10
_MAX_FAULTS, _FAULT_BYTES = 5, 300
# Only with these can the work grow faster than the value. A match in a name or a text just costs a process.
_UNBOUNDED = re.compile(r'"(pattern|patternProperties|uniqueItems|unevaluated\w+|\$\w*[rR]ef)"')
_TOO_SLOW = f"checking it took over {CPU_SECONDS} seconds, so make it shorter or simpler"


async def faults_in(value: object, schema: Json) -> str:
    """Says what keeps the value from fitting the schema. Returns an empty string if it fits."""
    if flaw := await asyncio.to_thread(json_flaw, value):
        return flaw
    if _UNBOUNDED.search(json.dumps(schema)):
        return "; ".join(await _faults_from_child(value, schema))
    return "; ".join(await asyncio.to_thread(_faults, value, schema))


def json_flaw(value: object) -> str:
    """Names what Python's parser lets through, but other programs cannot read. It is empty if nothing."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if any(isinstance(each, float) and not math.isfinite(each) for each in level):
            return "it holds NaN or an infinite number, which JSON does not have"
        nested = (each for each in level if isinstance(each, dict | list))
        if not (
            level := [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]
        ):
            return ""
    return f"it is nested more than {MAX_DEPTH} deep"


async def _faults_from_child(value: object, schema: Json) -> list[str]:
    """Validates in a process of its own, as nothing can interrupt a regular expression in a thread."""
    pipe = asyncio.subprocess.PIPE
    # With `-P` and another working folder, no module can come from the project.
    child = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        "-m",
        __name__,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd="/",
        start_new_session=True,
    )
    try:
        output, errors = await child.communicate(json.dumps([schema, value, CPU_SECONDS]).encode())
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    if child.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        return [_TOO_SLOW]
    if child.returncode:
        cause = last_line(errors.decode(errors="replace"))
        raise LlmfunError(f"The value could not be checked against its schema: {shorten(cause, 200)}")
    return list(json.loads(output))


def _faults(value: Any, schema: Json) -> list[str]:
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    # An empty registry has no way to retrieve a schema, whereas the default one downloads it.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        errors = [best_match([each]) for each in islice(validator.iter_errors(value), _MAX_FAULTS)]
    except (RecursionError, OverflowError):
        return ["it is too deep, or has too large a number, to be checked"]
    return [
        " ".join(cut_middle(f"{each.json_path}: {each.message}", _FAULT_BYTES).split()) for each in errors
    ]


def _main() -> None:
    schema, value, seconds = json.load(sys.stdin)
    # The kernel ends this process at the limit, even if its parent is gone by then.
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    json.dump(_faults(value, schema), sys.stdout)


if __name__ == "__main__":
    _main()
