"""What other agents call our tools and their parameters. All are spelled as `folded` returns them.

They come from Claude Code, Codex, Gemini CLI, OpenHands, opencode and Cline.
"""

import re


def folded(name: str) -> str:
    """Returns what `file_path`, `filePath` and `FilePath` have in common."""
    return re.sub(r"(?<=.)[_-]", "", name).lower()


def _meanings(**variants: str) -> dict[str, str]:
    return {variant: ours for ours, words in variants.items() for variant in words.split()}


EDITOR = "str_replace_editor"  # Its `command` chooses among viewing, creating, replacing and inserting.
TOOLS = _meanings(
    readFile="read view viewfile openfile",
    writeFile="write writetofile createfile create",
    searchAndReplace="edit multiedit replace strreplace searchreplace replaceinfile",
    listDirectory="ls list listdir listfiles glob",
    grepFiles="grep grepsearch searchfilecontent",
    executeCommand="bash shell shellcommand localshell exec execcommand executebash terminal "
    "runcommand runshellcommand runterminalcmd",
    applyPatch="patch",
    removeFile="deletefile",
    readJob="bashoutput",
    stopJob="killshell killbash",
    loadSkill="skill activateskill useskill",
    taskDone="finish attemptcompletion",
    str_replace_editor="strreplaceeditor strreplacebasededittool fileeditor",
)

# A variant counts only for a tool that has our parameter, and has none of that name itself.
_ANY_TOOL = _meanings(
    path="filepath absolutepath targetfile filename file dirpath directory dir",
    jobId="bashid shellid",
    skillName="skill name",
    command="cmd",
)
_OF_TOOL = {
    "readFile": _meanings(startLine="linestart", count="limit"),
    "writeFile": _meanings(content="filetext contents text"),
    "searchAndReplace": _meanings(
        search="oldstring oldstr oldtext", replace="newstring newstr newtext", replaceAll="allowmultiple"
    ),
    "grepFiles": _meanings(
        pattern="regex query",
        glob="include includepattern filepattern",
        after="-a",
        before="-b",
        context="-c",
        ignoreCase="-i caseinsensitive",
        maxResults="headlimit limit totalmaxmatches",
    ),
    "listDirectory": _meanings(glob="pattern"),
    "applyPatch": _meanings(patch="input patchtext diff"),
    "applyDiff": _meanings(diff="patch"),
    "taskDone": _meanings(answer="result message summary"),
}

# Remarks for a user interface or an approval step, which change nothing that the tool does.
REMARKS = frozenset(
    {"description", "explanation", "justification", "instruction", "requiresapproval", "securityrisk"}
    | {"taskprogress", "prefixrule"}
)

# Tools that have no counterpart here, or several. Each maps to those of ours that do the job.
RELATED = {
    **dict.fromkeys(("task", "agent", "newtask", "spawnagent"), ("delegate",)),
    **dict.fromkeys(("search", "searchfiles", "codebasesearch", "find"), ("grepFiles", "listDirectory")),
    **dict.fromkeys(("readmanyfiles", "notebookread"), ("readFile",)),
    **dict.fromkeys(("writestdin",), ("writeJob", "readJob")),
    **dict.fromkeys(("notebookedit", folded(EDITOR)), ("readFile", "writeFile", "searchAndReplace")),
    **dict.fromkeys(("python", "executeipythoncell"), ("executeCommand",)),
}
PLANNERS = ("todowrite", "todoread", "writetodos", "updateplan", "tasktracker", "think")


def parameters_of(tool: str) -> dict[str, str]:
    return _ANY_TOOL | _OF_TOOL.get(tool, {})
