"""Runs a check in the sandbox. Only a command that exits by itself, with status 0, passes."""

from llmfun.errors import ExitCode, ToolError
from llmfun.events import Verification, Verified
from llmfun.sandbox.base import Command
from llmfun.tools.commands import format_result, output_bytes
from llmfun.tools.registry import ToolContext


async def verify(line: str, context: ToolContext) -> Verification:
    sandbox = await context.workarea.sandbox()
    try:
        result = await sandbox.run(Command(line, max_output=output_bytes(context)))
    except ToolError as error:
        check = Verification(line, False, ExitCode.FAILED, str(error))
    else:
        passed = result.exit_code == 0 and result.ending == "exited"
        check = Verification(line, passed, result.exit_code, format_result(result, context.result_bytes))
    context.emit(Verified(check))
    return check
