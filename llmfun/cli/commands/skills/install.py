"""`llmfun skills add`, `sync`, `update`, `remove` and `pack`: install and pin skills, and pack your own."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from llmfun.cli import common
from llmfun.cli.commands.skills.shared import Targets, all_skills
from llmfun.cli.options import ProjectOptions
from llmfun.cli.render import paint, say
from llmfun.errors import ApplyRefused, ExitCode, LlmfunError, UsageError
from llmfun.text import counted, printable, shorten

if TYPE_CHECKING:
    from llmfun.environments.hosts import Rule
    from llmfun.invocation import Invocation
    from llmfun.skills.install.installed import Change, Installed
    from llmfun.skills.install.plan import Groups, Plan

app = typer.Typer()

Names = Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Default: all in skills-lock.json.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Go ahead without asking.")]
Force = Annotated[bool, Option("--force", help="Also replace or remove edited skills. A copy is saved.")]
AllowNet = Annotated[
    list[str] | None, Option("--allow-net", metavar="HOST", help="Let a source be on this private host.")
]


@app.command()
@common.command
def add(
    project: ProjectOptions,
    source: Annotated[str, Argument(help="A folder, a zip or tar archive, a git URL, or OWNER/REPO.")],
    names: Annotated[
        list[str] | None, Option("--skill", metavar="NAME", help="Only this skill. Default: all of them.")
    ] = None,
    ref: Annotated[str | None, Option("--ref", metavar="REF", help="A branch, a tag or a commit.")] = None,
    path: Annotated[str | None, Option("--path", metavar="DIR", help="The folder in the source.")] = None,
    only_list: Annotated[bool, Option("--list", help="List the source's skills, and install none.")] = False,
    yes: Yes = False,
    force: Force = False,
    allow_net: AllowNet = None,
) -> int:
    """Install skills in .agents/skills, and pin them in skills-lock.json."""
    from llmfun.project.secrets import Withheld
    from llmfun.skills.install.plan import find_skills, plan_add
    from llmfun.skills.install.source import parse_source

    invocation = common.load(project)
    root, parsed = invocation.project.root, parse_source(source, ref, path)
    with _installed(invocation) as installed:
        say(f"Reading {parsed}")
        withheld = Withheld(root, invocation.config)
        found, notes = find_skills(parsed, names or (), root, _allowed(invocation, allow_net), withheld)
        for note in notes:
            say(note)
        if only_list:
            width = max(len(skill.name) for _, skill in found)
            for _, skill in found:
                print(printable(f"{skill.name:<{width}}  {shorten(skill.description, 90)}"))
            return ExitCode.FINISHED
        plan = plan_add(installed, found)
        plan.refuse_edited(force=force, whole=True)
        if _show_diffs([change for change in plan.changes if change.old is not None]):
            _confirm("Replace the installed skills?", yes=yes)
        return _carry_out(installed, plan)


@app.command()
@common.command
def sync(
    project: ProjectOptions,
    names: Names = None,
    yes: Yes = False,
    force: Force = False,
    allow_net: AllowNet = None,
) -> int:
    """Install exactly what skills-lock.json pins. It shows the sources and asks first."""
    from llmfun.skills.install.plan import group_sources, plan_locked, plan_sync

    invocation = common.load(project)
    with _installed(invocation, needs_lock=True) as installed:
        plan, wanted = plan_sync(installed, names or [], force=force)
        if groups := group_sources(wanted, plan, pinned=True):
            _show_sources(groups)
            _confirm("Fetch and install them?", yes=yes)
            plan_locked(installed, groups, plan, _allowed(invocation, allow_net), pinned=True)
        plan.refuse_edited(force=force)
        return _carry_out(installed, plan)


@app.command()
@common.command
def update(
    project: ProjectOptions,
    names: Names = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the diff, and change nothing.")] = False,
    yes: Yes = False,
    force: Force = False,
    allow_net: AllowNet = None,
) -> int:
    """Show how installed skills differ from their sources now, and then install and pin that."""
    from llmfun.skills.install.plan import Plan, group_sources, plan_locked

    invocation = common.load(project)
    with _installed(invocation, needs_lock=True) as installed:
        plan, entries = Plan(), installed.lock.select(names or [])
        if not names:
            local = [entry for entry in entries if not entry.is_remote]
            plan.notes += [
                f"{each.folder_name} is not from a server. To update it, add it again." for each in local
            ]
            entries = [entry for entry in entries if entry.is_remote]
        if groups := group_sources(entries, plan, pinned=False):
            _show_sources(groups)
            _confirm("Fetch them?", yes=yes)
            plan_locked(installed, groups, plan, _allowed(invocation, allow_net), pinned=False)
        plan.refuse_edited(force=force or dry_run)
        differs = _show_diffs(plan.changes)
        if dry_run:
            say("Nothing was changed." if differs else "There is nothing to update.")
            return _report_refusals(plan, wrote=False)
        if differs:
            _confirm("Install these changes?", yes=yes)
        return _carry_out(installed, plan)


@app.command()
@common.command
def remove(
    project: ProjectOptions,
    names: Annotated[list[str], Argument(metavar="NAME...", help="Skills in skills-lock.json.")],
    force: Force = False,
) -> int:
    """Remove installed skills, and their entries in skills-lock.json."""
    from llmfun.skills.install.plan import Plan

    with _installed(common.load(project)) as installed:
        plan = Plan([installed.change(entry, None) for entry in installed.lock.select(names)])
        plan.refuse_edited(force=force, whole=True)
        return _carry_out(installed, plan)


@app.command()
@common.command
def pack(
    project: ProjectOptions,
    targets: Targets = None,
    out: Annotated[
        Path | None,
        Option("--out", metavar="PATH", help="A .skill or .zip file, or a folder. Default: this folder."),
    ] = None,
) -> None:
    """Validate skills, and pack each as NAME.skill: a zip archive without secrets, junk or tests."""
    import hashlib

    from llmfun.safefs import write_output
    from llmfun.skills.install import pack as packing
    from llmfun.skills.targets import find_targets

    invocation = common.load(project)
    root = invocation.project.root
    folders = find_targets(targets or (), root, lambda: all_skills(invocation))
    file = out if out and out.suffix.lower() in (".skill", ".zip") and not out.is_dir() else None
    if out and not file and out.suffix and not out.is_dir() and out.suffix[1:].isalpha():
        raise UsageError(
            f"A skill is packed as a zip archive. End {out} in .skill or .zip, or name a folder."
        )
    if file and len(folders) > 1:
        raise UsageError(f"{out} can hold one skill, and there are {len(folders)}. Give --out a folder.")
    packages = [packing.pack(folder, root, invocation.config, file and file.resolve()) for folder in folders]
    if len({package.name for package in packages}) < len(packages):
        raise UsageError("Two of the skills have the same name. Pack them one at a time.")
    for package in packages:
        target = file or (out or Path()) / f"{package.name}.skill"
        write_output(target, package.data, root)
        for note in package.notes:
            say(f"{package.name}: {note}")
        size = f"{counted(len(package.files), 'file')}, {len(package.data):,} bytes"
        print(printable(f"Packed {target}: {size}, SHA-256 {hashlib.sha256(package.data).hexdigest()}"))


@contextmanager
def _installed(invocation: "Invocation", *, needs_lock: bool = False) -> Iterator["Installed"]:
    """Opens the project's skills, and keeps other llmfun commands from changing them meanwhile."""
    from llmfun.safefs import try_lock
    from llmfun.skills.install.installed import Installed

    with ExitStack() as stack:
        if not try_lock(stack, invocation.project.store_dir / "skills.lock"):
            raise ApplyRefused("Another `llmfun skills` command is changing this project. Wait for it.")
        installed = Installed(invocation.project)
        if needs_lock and installed.lock.saved is None:
            raise UsageError(f"There is no {installed.lock.path}. `llmfun skills add SOURCE` makes one.")
        if needs_lock and not installed.lock.select([]):
            say(f"{installed.lock.path} has no skills.")
        try:
            yield installed
        except OSError as error:
            if not error.filename:  # Such as a closed pipe.
                raise
            raise LlmfunError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _allowed(invocation: "Invocation", patterns: list[str] | None) -> list["Rule"]:
    from llmfun.environments.hosts import rules_of

    return rules_of([*invocation.config.sandbox_config.allow_net, *(patterns or ())])


def _show_sources(groups: "Groups") -> None:
    from llmfun.project.paths import shown

    say("skills-lock.json names these sources. No credentials are sent to them.")
    for (source, commit), entries in groups.items():
        say(f"  {source}{f' (commit {commit[:12]})' if commit else ''}")
        for entry in entries:
            say(shown(f"    {entry.folder_name}{f', from {entry.folder}' * bool(entry.folder)}"))


def _show_diffs(changes: "list[Change]") -> bool:
    """Prints what would be written. Returns True if there is anything."""
    from llmfun.changes.reviewing.render import diff_lines, stat_lines
    from llmfun.skills.install.plan import file_diffs

    if files := [file for change in changes for file in file_diffs(change)]:
        paint([*diff_lines(files), *stat_lines(files)], sys.stdout)
    return bool(files)


def _confirm(question: str, *, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise ApplyRefused("Nothing was changed, as there is no terminal to ask on. Add --yes to go ahead.")
    import termios

    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise ApplyRefused("Nothing was changed.")


def _carry_out(installed: "Installed", plan: "Plan") -> int:
    saved = installed.apply(plan.changes)
    for change in plan.changes:
        verb = "Installed" if change.old is None else "Updated" if change.writes else "Up to date:"
        text = f"{'Removed' if change.new is None else verb} {change.entry.folder_name}"
        if change.entry.name in saved:
            text += f". Your copy is saved in {saved[change.entry.name]}"
        print(printable(text))
    return _report_refusals(plan, wrote=any(change.writes for change in plan.changes))


def _report_refusals(plan: "Plan", *, wrote: bool) -> int:
    from llmfun.project.paths import shown

    for note in plan.notes:
        say(note)
    for name, reason in plan.refused.items():
        say(shown(f"Refused {name}. {reason}"))
    return ExitCode.FINISHED if not plan.refused else ExitCode.FAILED if wrote else ExitCode.REFUSED
