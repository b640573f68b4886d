"""Makes the receipt of a checked turn, and keeps the file that `--receipt` names up to date."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from llmfun.changes.diffing.binary_patch import has_binary_part
from llmfun.changes.diffing.diff import FileDiff
from llmfun.changes.diffing.renames import with_renames
from llmfun.changes.snapshot import Edits
from llmfun.chat import Usage
from llmfun.check.checker import Checker
from llmfun.check.receipt import (
    FORMAT,
    MAX_COMMAND_CHARACTERS,
    MAX_NAMED,
    MAX_RECEIPT_BYTES,
    VERSION,
    Base,
    Flags,
    Patch,
)
from llmfun.check.redaction import Redactor
from llmfun.check.run import CheckRun
from llmfun.check.tree import base_tree
from llmfun.config.schema import Config
from llmfun.egress.gateway import EgressGateway
from llmfun.errors import LlmfunError, UsageError
from llmfun.events import Emit, Notice, Result, usage_json
from llmfun.project.paths import listed, shown
from llmfun.safefs import write_output
from llmfun.setup.plan import SetupPlan
from llmfun.workarea.base import Workarea

Json = dict[str, object]
_NOT_JUDGED = "The turn ended before this patch was judged."


def require_fit_command(command: str, config: Config, root: Path) -> None:
    """Raises `UsageError` if no receipt may hold the command. A masked one could not be repeated."""
    if len(command) > MAX_COMMAND_CHARACTERS:
        raise UsageError(f"A receipt takes a command of {MAX_COMMAND_CHARACTERS:,} characters. Use a script.")
    if found := Redactor(config, root).private_in(command):
        raise UsageError(
            f"The check's command holds {found}, which a receipt may not. Use relative paths, and for a "
            "secret write '$NAME' in single quotes, with --pass-env NAME."
        )


@dataclass
class ReceiptWriter:
    """Its methods read files and wait for locks, so the event loop calls them on a thread."""

    path: Path
    checker: Checker
    workarea: Workarea
    egress: EgressGateway
    emit: Emit

    def begin(self) -> None:
        """Empties the file before a turn, so that an old receipt is never taken for this turn's."""
        write_output(self.path, b"", self.workarea.changes.project.root)

    def write(self, result: Result, by_model: Mapping[str, Usage]) -> None:
        """Writes the receipt of the turn that has just ended. Raises `LlmfunError` if it may not."""
        changes = self.workarea.changes
        if changes.listing:  # Else the turn ended before it had a base.
            write_output(self.path, self._receipt(result, by_model), changes.project.root)

    def _receipt(self, result: Result, by_model: Mapping[str, Usage]) -> bytes:
        changes, edits = self.workarea.changes, self.checker.patch_of(self.workarea)
        tree, environment = base_tree(changes), self.workarea.current
        patch = self._patch(tree.with_line_ends(edits, b"\n", changes.blobs))
        outcome, image_id = self._outcome(edits)
        base = Base.of(tree)
        described = {
            "status": result.status,
            "base": base.model_dump(by_alias=True),
            "check": outcome,
            "environment": {
                "tag": environment.tag,
                "image": None if environment.dockerfile else environment.image or None,
                "imageId": image_id or None,
            },
            "setup": self._setup(),
            "flags": Flags.of(changes.config).model_dump(by_alias=True),
            "network": {
                "direct": environment.has_own_network,
                "allowed": self.egress.contacted,
                "blocked": result.blocked_hosts,
            },
            "models": [{"name": _model_name(name), **usage_json(used)} for name, used in by_model.items()],
            "usage": usage_json(result.usage),
        }
        document = {
            "format": FORMAT,
            "version": VERSION,
            "llmfun": version("llmfun"),
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            **self._redactor.redacted(described),
            "patch": patch.model_dump(by_alias=True),
        }
        # These two are read back, so no mask may spoil them. A passed variable can hold the commit's id.
        commit = base.commit if document["base"]["commit"] == base.commit else None
        document["base"] |= {"commit": commit, "tree": base.tree}
        document["check"] = {"command": self.checker.command, **document["check"]}
        # It is ASCII, so that no editor's choice of encoding can change the patch.
        if len(data := f"{json.dumps(document, indent=2)}\n".encode()) > MAX_RECEIPT_BYTES:
            raise _refused(f"it would be over the limit of {MAX_RECEIPT_BYTES >> 20} MB", "Use --patch.")
        if tree.commit and tree.uncommitted:
            names = listed(sorted(tree.uncommitted))
            text = f"The receipt will not match a clean clone, as you have uncommitted changes to {names}."
            self.emit(Notice(text, "warning"))
        return data

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self.workarea.changes.config, self.workarea.changes.project.root)

    def _patch(self, edits: Edits) -> Patch:
        read, pieces = self.workarea.changes.blobs.read, []
        for file in with_renames([FileDiff(*item, read) for item in edits.items()]):
            pieces.append(piece := file.patch())
            packed = map(file.data, file.edit) if has_binary_part(piece) else ()
            for data in (piece, os.fsencode(f"{file.source} {file.path}"), *packed):
                if found := self._redactor.secret_in(data):
                    name = shown(self._redactor.redacted(file.path))
                    raise _refused(f"the change to {name} holds {found}", "Have it taken out of the file.")
        return Patch.of(b"".join(pieces), list(edits))

    def _outcome(self, edits: Edits) -> tuple[Json, str]:
        """Returns the verdict on exactly these edits, if the turn came to one, and the image's id."""
        with self.workarea.changes.state() as state:
            latest = self.checker.latest
            verdict = latest if latest and (latest.base, latest.edits) == (state.base, edits) else None
        before = verdict.before if verdict else self.checker.before
        return {
            "passed": bool(verdict and verdict.passed),
            "problem": (verdict.problem or None) if verdict else _NOT_JUDGED,
            "before": _run(before),
            "after": _run(verdict.delivered if verdict else None),
            "afterRestoring": _run(verdict.protected if verdict else None),
            "restored": list(map(shown, sorted(verdict.protection.restored))) if verdict else [],
            "unprotected": list(map(shown, verdict.protection.unprotected)) if verdict else [],
        }, before.image_id if before else ""

    def _setup(self) -> Json:
        environment, provisioner = self.workarea.current, self.workarea.provisioner
        applies = provisioner and provisioner.environment.tag == environment.tag
        plan = provisioner.plan if provisioner and applies else SetupPlan()
        return {
            "toolchains": list(map(str, environment.toolchains)),
            "packages": environment.packages,
            "services": list(map(str, environment.services)),
            "install": [*environment.setup.commands, *(step.value for step in plan.install)],
            "build": [step.value for step in plan.build],
            # A variable's value may be a password, even where the project's own files give it.
            "variables": sorted({*environment.project_variables, *environment.variables}),
            "passedVariables": self.workarea.changes.config.sandbox_config.pass_env,
        }


def _run(run: CheckRun | None) -> Json | None:
    """Leaves out the output, in which a project's code can print anything."""
    if not run:
        return None
    return {
        "passed": run.passed,
        "exitCode": run.exit_code,
        "ending": run.ending,
        "setupFailed": bool(run.setup_error),
        "tests": run.report.ran,
        "failures": run.report.failures[:MAX_NAMED],
        "seconds": round(run.seconds, 3),
    }


def _model_name(name: str) -> str:
    return os.path.basename(name) if name.startswith(("/", "~", ".")) else name


def _refused(reason: str, advice: str) -> LlmfunError:
    return LlmfunError(f"No receipt was written, as {reason}. {advice} The changes are kept.")
