"""Tools that load an Agent Skill and run its scripts."""

import asyncio

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from llmfun.config.section import Arguments
from llmfun.errors import ToolError, UsageError
from llmfun.project.paths import listed
from llmfun.skills.files import files_of, skill_dir
from llmfun.skills.library import Skills
from llmfun.skills.skill import Skill
from llmfun.text import cut_end
from llmfun.tools.command_output import LiveOutput, tool_result
from llmfun.tools.registry import Parameters, ToolContext, ToolResult, tool


class LoadSkill(Parameters):
    skill_name: str
    dest_dir: SkipJsonSchema[str] = ""  # From upstream. The default avoids the project's files.
    overwrite: SkipJsonSchema[bool] = False  # From upstream. Ignored, as files are always copied.


class RunSkillScript(Parameters):
    skill_name: str
    script: str = Field(description="Its path in the skill, such as scripts/run.py.")
    args: Arguments = ()
    timeout: float | None = Field(None, allow_inf_nan=False)


@tool("Get a skill's instructions, and copy its files into the workarea.", side="sandbox")
async def load_skill(params: LoadSkill, context: ToolContext) -> ToolResult:
    skill = context.service(Skills).get(params.skill_name)
    dest = params.dest_dir or skill_dir(skill)
    try:
        text = await _copy(skill, dest, context)
    except (ToolError, UsageError, OSError) as error:
        text = f"Skill {skill.name}. Its files were not copied: {error}\n\n{skill.body}"
    text = cut_end(text, context.result_bytes, f"Read the rest in {dest}/SKILL.md.")
    return ToolResult(text, notes={"keep": True, "skill": skill.name})


@tool(
    "Run a skill's script from the project's root, with the environment and packages that it needs.",
    side="sandbox",
    tags=("skills",),
    writes=True,
)
async def run_skill_script(params: RunSkillScript, context: ToolContext) -> ToolResult:
    from llmfun.skills.scripts import ScriptCall, run_script

    skill, workarea = context.service(Skills).get(params.skill_name), context.workarea
    max_output = min(context.config.sandbox_config.max_output_bytes, context.result_bytes)
    call, live = ScriptCall(params.script, params.args, params.timeout, max_output), LiveOutput(context)
    try:
        result = await run_script(skill, call, workarea, live)
    finally:
        live.flush()
    return tool_result(result, context)


async def _copy(skill: Skill, dest: str, context: ToolContext) -> str:
    """Returns the skill's instructions, with the paths that its files now have."""
    from llmfun.skills.paths import FullPaths
    from llmfun.skills.scripts import place_skill, scripts_in

    files = await asyncio.to_thread(files_of, skill, context.config)
    await place_skill(context.workarea, files, dest)
    others = [name for name in files if "/" in name or name.lower() != "skill.md"]
    lines = [f"Skill {skill.name}, copied to {dest}/. The paths of its own files start there."]
    lines += [f"Files: {listed(others, 20)}."] if others else []
    if scripts_in(files):
        lines.append("Run its scripts with runSkillScript (tag: skills), which provides what they need.")
    return "\n".join([*lines, "", await asyncio.to_thread(FullPaths(files, dest).in_text, skill.body)])
