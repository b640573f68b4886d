"""A skill's own test cases, `tests/CASE/case.yaml`: their format, and how they are found and read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from llmfun.config.schema import Config
from llmfun.config.section import Arguments, CheckCommands, Strict, Strings
from llmfun.config.yamlfile import parse_yaml
from llmfun.errors import UsageError
from llmfun.project.paths import flaw
from llmfun.skills.files import SkillFile, case_files, read_part
from llmfun.skills.skill import Skill, read_skill_text

MAX_EXPECTATIONS = 50


class Case(Strict):
    description: str = ""
    files: dict[str, str] = Field({})
    setup: CheckCommands = ()
    script: str = ""
    args: Arguments = ()
    prompt: str = ""
    exit_code: int = 0
    check: CheckCommands = ()
    expectations: Strings = ()  # Statements for a judge model.
    loads_skill: bool | Literal["any"] = True
    timeout: float | None = Field(None, ge=0, allow_inf_nan=False)

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: dict[str, str]) -> dict[str, str]:
        for name in files:
            if problem := flaw(name):
                raise ValueError(f"{name} cannot be a file in the workarea: {problem}")
        return files

    @model_validator(mode="after")
    def _test_one_thing(self) -> Self:
        if bool(self.script) == bool(self.prompt):
            raise ValueError("give either a script or a prompt")
        if self.prompt and not "".join((*self.check, *self.expectations)).strip():
            raise ValueError(
                "a prompt needs a check or expectations, as a model may claim what it has not done"
            )
        if self.script and self.model_fields_set & {"expectations", "loads_skill"}:
            raise ValueError("expectations and loadsSkill are for a prompt. Give a script a check")
        if len(self.expectations) > MAX_EXPECTATIONS:
            raise ValueError(f"a case may have {MAX_EXPECTATIONS} expectations. Split it")
        if not all(map(str.strip, self.expectations)):
            raise ValueError("an expectation is empty. Fill it in, or remove it")
        return self


@dataclass(frozen=True)
class LoadedCase:
    name: str
    spec: Case
    inputs: Mapping[str, SkillFile]  # All that its workarea starts with.
    expected_output: str = ""  # A description of a good result, for the judge.


def choose_cases(skills: Sequence[Skill], names: Sequence[str] = ()) -> list[tuple[Skill, Path]]:
    """Returns the named cases, or all. Finding none is an error, or CI could pass by testing nothing."""
    cases = [(skill, file) for skill in skills for file in case_files(skill)]
    if unknown := sorted({*names} - {file.parent.name for _, file in cases}):
        raise UsageError(f"There is no case {unknown[0]}. A case's name is that of its folder in tests/.")
    if not cases:
        raise UsageError("There are no test cases. Write one as tests/CASE/case.yaml in the skill's folder.")
    return [(skill, file) for skill, file in cases if not names or file.parent.name in names]


def load_case(skill: Skill, file: Path, config: Config) -> LoadedCase:
    spec = parse_yaml(read_skill_text(file, skill.project), str(file)).validate(Case)
    folder = file.parent / "input"
    inputs = read_part(skill, folder, config) if folder.is_dir() else {}
    return LoadedCase(file.parent.name, spec, inputs | written_files(spec))


def written_files(spec: Case) -> dict[str, SkillFile]:
    return {
        name: SkillFile(text.encode(errors="replace"), text.startswith("#!"))
        for name, text in spec.files.items()
    }
