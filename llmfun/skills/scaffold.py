"""Creates a new skill that already validates, runs and passes its one test."""

from pathlib import Path
from string import Template

from llmfun.config.resources import RESOURCES
from llmfun.errors import UsageError
from llmfun.skills.files import read_folder
from llmfun.skills.skill import SKILL_FILE, slug
from llmfun.skills.validation import name_problems

_TEMPLATE = RESOURCES / "skills" / "create-skill" / "assets" / "template"


def create_skill(name: str, parent: Path) -> Path:
    if problems := list(name_problems(name)):
        raise UsageError(f"{' '.join(problems)} Try {slug(name)[:64].rstrip('-') or 'my-skill'}.")
    folder = parent / name
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        raise UsageError(f"{folder} exists, and was left as it is. Choose another name.") from None
    except OSError as error:
        raise UsageError(f"{folder} cannot be made: {error.strerror}. Give --dir another folder.") from None
    for relative, file in read_folder(_TEMPLATE).items():
        # The template names it instructions.md, or other clients would load the template as a skill.
        path = folder / (SKILL_FILE if relative == "instructions.md" else relative)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(file.data.decode()).safe_substitute(name=name), encoding="utf-8")
        if relative.startswith("scripts/"):
            path.chmod(0o755)
    return folder
