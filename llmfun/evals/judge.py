"""Has a model grade a run against a case's expectations. All that the run produced reaches it as data."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from llmfun.agent.inputs import Input, shares
from llmfun.chat import Message, ToolSchema, Usage
from llmfun.config.prompts import Prompts
from llmfun.errors import ContextOverflow, ModelError
from llmfun.evals.results import Grade, Output, Run
from llmfun.models.base import Model, Request
from llmfun.skills.cases import LoadedCase
from llmfun.text import cut_middle, size_of

_TRIES = 3
_MOST_BYTES = 200_000
_MOST_FILES = 20
_BYTES_PER_TOKEN = 2  # The densest text, so that the first request nearly always fits.
_EVIDENCE_BYTES = 1000


@dataclass
class Judge:
    model: Model
    prompts: Prompts
    usage: Usage = field(default_factory=Usage)

    async def grade(self, case: LoadedCase, run: Run) -> list[Grade]:
        """Returns a grade for each expectation. Raises `ModelError` if no reply can be read."""
        expectations, info = case.spec.expectations, await self.model.info()
        system, tool = self.prompts.render("eval/JUDGE.md"), _tool(len(expectations))
        fixed = size_of(system + json.dumps(tool.parameters) + self._question(case, [], 0))
        room = min((info.window - info.reply_tokens) * _BYTES_PER_TOKEN - fixed, _MOST_BYTES)
        data, problem = _data(case, run), ""
        for _ in range(_TRIES):
            again = problem and "\n\n" + self.prompts.render("eval/AGAIN.md", problem=problem)
            messages = [Message("user", self._question(case, data, room) + again)]
            try:
                request = Request(system, messages, [tool], one_call=info.can_constrain)
                reply = await self.model.complete(request, lambda _: None)
                self.usage += reply.usage
                return _grades(reply.message, expectations)
            except ContextOverflow:
                room, problem = room // 2, "the run does not fit the model's window"
            except ValueError as error:
                problem = str(error)
        raise ModelError(
            f"The judge {self.model.name} gave no grades in {_TRIES} tries: {problem}. "
            "Choose another with --judge-model."
        )

    def _question(self, case: LoadedCase, data: Sequence[Input], room: int) -> str:
        render = self.prompts.render
        blocks = (
            render("eval/DATA.md", name=each.name, mark=each.mark, text=cut_middle(each.text, size))
            for each, size in zip(data, shares(data, room), strict=True)
        )
        return render(
            "eval/GRADING.md",
            task=case.spec.prompt,
            data="\n\n".join(blocks),
            expected=case.expected_output and render("eval/EXPECTED.md", text=case.expected_output),
            expectations="\n".join(f"{n}. {text}" for n, text in enumerate(case.spec.expectations, 1)),
        )


def _data(case: LoadedCase, run: Run) -> list[Input]:
    inputs = [Output(path, file.data) for path, file in case.inputs.items()]
    return [
        *_files("An input file", inputs),
        Input("The agent's transcript", run.transcript),
        Input("What the run did", "\n".join(run.activity.lines())),
        *_files("A file that the agent wrote", run.outputs),
        Input("The agent's answer", run.answer),
    ]


def _files(label: str, files: Sequence[Output]) -> list[Input]:
    """The agent chose the names, so they too go between the marks."""
    return [Input(label, f"Path: {json.dumps(file.path)}\n{_contents(file)}") for file in files[:_MOST_FILES]]


def _contents(file: Output) -> str:
    if file.data is None:
        return "(It is too large to show.)"
    return f"(It is binary, of {len(file.data):,} bytes.)" if (text := file.text) is None else text


def _tool(count: int) -> ToolSchema:
    """The fields are flat and numbered, which the grammar of a small model can enforce."""
    kinds = {"evidence": "string", "passed": "boolean"}
    fields = {f"{name}{n}": {"type": kind} for n in range(1, count + 1) for name, kind in kinds.items()}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    return ToolSchema("grade", "Give the grade of each expectation.", parameters)


def _grades(message: Message, expectations: Sequence[str]) -> list[Grade]:
    """Reads the call, or a reply that is all JSON. JSON amid prose could be a quotation from the run."""
    text = message.calls[0].arguments if message.calls else message.content
    try:
        fields = json.loads(text.strip().removeprefix("```json").strip("`"))
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    grades = []
    for number, expectation in enumerate(expectations, 1):
        if (verdict := str(fields.get(f"passed{number}")).lower()) not in ("true", "false"):
            raise ValueError(f"passed{number} is not true or false")
        evidence = cut_middle(str(fields.get(f"evidence{number}") or ""), _EVIDENCE_BYTES)
        grades.append(Grade(expectation, verdict == "true", "model", evidence))
    return grades
