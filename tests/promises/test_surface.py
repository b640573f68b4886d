"""What programs may rely on. `surface.json` may grow, but nothing in it may ever change or go.

It must match exactly, so even a new optional argument or method shows up as a change to that file.
"""

import dataclasses
import inspect
import json
from pathlib import Path

import llmfun
from llmfun import events
from llmfun.chat import Usage
from llmfun.errors import ExitCode
from tests.support.references import commands, program

SURFACE = Path(__file__).with_name("surface.json")


def names_in(command):
    return sorted(name for parameter in command.params for name in parameter.opts)


def arguments_of(function):
    parameters = inspect.signature(function).parameters.values()
    return " ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)


def call_of(function):
    """Whether it is awaited, and the arguments that can go by position."""
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    return "await " * inspect.iscoroutinefunction(function) + f"({', '.join(positional)})"


def members_of(kind):
    return [(name, each) for name, each in vars(kind).items() if not name.startswith("_")]


def fields_of(kind):
    return " ".join(field.name for field in dataclasses.fields(kind))


def surface():
    functions = [llmfun.run_turn, llmfun.open_sandbox, llmfun.tool, llmfun.ToolContext.run]
    classes = (llmfun.ProjectSandbox, llmfun.TurnResult)
    members = {f"{kind.__name__}.{name}": each for kind in classes for name, each in members_of(kind)}
    functions += filter(inspect.isfunction, members.values())
    values = (Usage, events.Verification, llmfun.CommandResult, llmfun.Check)
    return {
        "commands": {name: " ".join(names_in(command)) for name, command in commands()},
        "program": " ".join(names_in(program())),
        "exit codes": {code.name: code.value for code in ExitCode},
        "events": {kind.type: fields_of(kind) for kind in vars(events).values() if hasattr(kind, "type")},
        "values": {kind.__name__: fields_of(kind) for kind in values},
        "python": [name for name in llmfun.__all__ if getattr(llmfun, name)],
        "functions": {function.__qualname__: arguments_of(function) for function in functions},
        "calls": {function.__qualname__: call_of(function) for function in functions},
        "properties": [name for name, each in members.items() if not inspect.isfunction(each)],
    }


def test_the_public_surface_is_the_one_promised():
    assert surface() == json.loads(SURFACE.read_text())


def test_a_turns_result_is_the_same_event_as_any_result():
    assert fields_of(llmfun.TurnResult) == fields_of(llmfun.Result)
    assert llmfun.TurnResult("finished", 0).to_json() == llmfun.Result("finished", 0).to_json()
