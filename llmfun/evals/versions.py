"""The versions of a skill that an evaluation compares, each copied once and without the answers."""

import os
import posixpath
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from llmfun.config.schema import Config
from llmfun.errors import UsageError
from llmfun.evals.bench import write_files
from llmfun.evals.suite import trigger_files
from llmfun.project.git.commit_export import CommitExport
from llmfun.project.git.revisions import checkout_for, resolve_commit
from llmfun.project.paths import listed
from llmfun.safefs import locate
from llmfun.skills.files import files_of
from llmfun.skills.skill import SKILL_FILE, Skill, is_skill_file, parse_skill, read_skill_text

REPORT_NAME = "evaluation"
# The results of llmfun and of the standard's workflow, which quote the checks.
_RESULTS = {f"{REPORT_NAME}.json", "grading.json", "benchmark.json", "eval_metadata.json"}


def without_answers(skill: Skill, folder: Path, config: Config, hidden: Collection[Path] = ()) -> Skill:
    """Copies a skill to `folder`, so that it also stays the same while its author goes on editing."""
    files = files_of(skill, config)
    if root := skill.folder:
        results = {posixpath.dirname(name) for name in files if posixpath.basename(name) in _RESULTS}
        places = [
            root / name for name in ("tests", "evals", f"{skill.name}-workspace", *filter(None, results))
        ]
        places += [root / name for name in files if "" in results and Path(name).stem == REPORT_NAME]
        real = {Path(os.path.realpath(path)) for path in (*places, *trigger_files(skill), *hidden)}
        paths = {name: Path(os.path.realpath(root / name)) for name in files}
        real -= {paths.get(skill.file.name), *(Path(os.path.realpath(root)) / "x").parents}
        files = {
            name: file for name, file in files.items() if real.isdisjoint((paths[name], *paths[name].parents))
        }
    write_files(files, folder := folder / skill.name)
    return replace(skill, file=folder / (skill.file.name if root else SKILL_FILE), project=None)


def earlier_version(skill: Skill, against: str, project: Path, scratch: Path) -> tuple[Skill, str]:
    """Returns the skill as it is in a folder or a commit, and a label for it."""
    file = _skill_file(Path(against))
    own = Path(os.path.realpath(skill.folder or skill.file))
    try:
        checkout = checkout_for(own if skill.folder else own.parent, "--against REF")
        commit = resolve_commit(checkout, against)
    except UsageError as error:
        if file:
            folder = locate(Path(against), project)
            return _read(folder / file.name, folder), against
        raise UsageError(
            f"--against {against} is neither a folder with a {SKILL_FILE} nor a commit. {error}"
        ) from None
    if file:
        raise UsageError(
            f"--against {against} is both a folder and a commit. Write ./{against} or {commit[:12]}."
        )
    relative = own.relative_to(checkout.root)
    (top := Path(os.path.realpath(scratch)) / checkout.root.name).mkdir(parents=True)
    export = CommitExport(checkout, commit, top)
    export.add("/".join(relative.parts))
    if export.left_out:
        raise UsageError(
            f"These files of {against} cannot be read: {listed(sorted(export.left_out))}. Give a folder."
        )
    file = _skill_file(top / relative) if skill.folder else top / relative
    if not file or not file.is_file():
        raise UsageError(
            f"{against} has no skill at {relative}. Name a later commit, or leave out --against to compare "
            "with no skill."
        )
    return _read(file, top), commit[:12] if commit.startswith(against) else f"{against} ({commit[:12]})"


def _skill_file(folder: Path) -> Path | None:
    return (
        next((file for file in folder.iterdir() if is_skill_file(file.name)), None)
        if os.path.isdir(folder)
        else None
    )


def _read(file: Path, boundary: Path) -> Skill:
    return parse_skill(read_skill_text(file, boundary), file, "project", boundary)
