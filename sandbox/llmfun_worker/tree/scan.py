"""Answers a request for a scan: decides how much of the workarea to compare, and lists the ignored paths."""

import os

from llmfun_worker.protocol import IGNORED_PATHS, ScanReply, TreeScanRequest
from llmfun_worker.runtime.calls import Call
from llmfun_worker.tree.commits import git_stamp
from llmfun_worker.tree.compare import Scan
from llmfun_worker.tree.ignored import (
    ignored_paths,
    may_have_changed,
    note_setup_outputs,
    without_setup_outputs,
)
from llmfun_worker.tree.index import INDEX, descendants, mapped_files
from llmfun_worker.tree.records import PATHS_AT_ONCE, RecordSender
from llmfun_worker.tree.watch import WATCHER, Region

_MAX_TREES = 50  # With more changed folders, finding the paths in them costs as much as a full scan.


@TreeScanRequest.handler
def tree_scan(request: TreeScanRequest, call: Call) -> ScanReply:
    with INDEX.lock:
        if not INDEX.adopted:
            return ScanReply(adopted=False, git_stamp="")
        if request.rejudge:
            INDEX.skipped.clear()
            INDEX.is_watched, INDEX.ignored_from = False, None
        if request.occasion == "last":
            INDEX.doubt_statuses()
        # The index is ahead of the host until the scan ends, so an interrupted scan must invalidate it.
        INDEX.adopted = False
        records = RecordSender(call)
        known = set(INDEX.statuses) if request.occasion == "setup" else None
        if request.occasion == "quick":
            _scan_quickly(records, request, call)
        else:
            Scan(records, request.max_file_bytes, request.max_bytes).run()
        if request.occasion != "quick" or may_have_changed():
            _report_ignored(records, request, call.home, known)
        records.flush()
        INDEX.adopted = True
    return ScanReply(adopted=True, git_stamp=git_stamp())


def _scan_quickly(records: RecordSender, request: TreeScanRequest, call: Call) -> None:
    """Scans where something happened, if that is known, and otherwise everywhere.

    Other scans leave the events in the queue, so this one also comes to the folders that they found first.
    """
    region = _changed_region(call)
    scan = Scan(records, request.max_file_bytes, request.max_bytes, region, watching=True)
    scan.run()
    WATCHER.end_step(region)
    INDEX.is_watched = True
    if region and scan.met_hard_link:  # The file's other names get no event, and could be anywhere.
        Scan(records, request.max_file_bytes, scan.room).run()


def _changed_region(call: Call) -> Region | None:
    # A write through a memory map is an event only once the file is unmapped, so the maps are read first.
    has_processes = WATCHER.is_on and not call.supervisor.processes.all_reaped.is_set()
    mapped = INDEX.statuses.keys() & mapped_files(descendants()) if has_processes else set()
    paths = WATCHER.begin_step(os.getcwd(), len(INDEX.statuses), len(INDEX.folders))
    unfinished, INDEX.unfinished = INDEX.unfinished, set()
    if paths is None or not INDEX.is_watched or INDEX.unreadable:
        return None
    region = Region(paths.union(mapped, INDEX.linked, unfinished), INDEX.folders)
    return region if len(region.trees) <= _MAX_TREES else None


def _report_ignored(
    records: RecordSender, request: TreeScanRequest, home: str, before_setup: set[str] | None
) -> None:
    """Sends the whole list of ignored paths, if it has changed."""
    found = ignored_paths(INDEX.skipped - INDEX.refused, request.tool_folders)
    if before_setup is not None:  # The host may go on to ignore the new files, too.
        made = set(found).difference(INDEX.ignored or ()) | (INDEX.statuses.keys() - before_setup)
        note_setup_outputs(made, home)
    paths = without_setup_outputs(found, home)
    if paths != INDEX.ignored:
        INDEX.ignored = paths
        for start in range(0, len(paths) or 1, PATHS_AT_ONCE):
            records.send(IGNORED_PATHS, "", os.fsencode("\0".join(paths[start : start + PATHS_AT_ONCE])))
