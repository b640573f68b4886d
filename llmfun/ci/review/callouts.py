"""Lists the changed files that a person should read, whatever the model says of them."""

from llmfun.ci.publication import MAX_FILES, MAX_PATH, MAX_TITLE, CalledOut
from llmfun.ci.reports.wording import NOT_REVIEWED
from llmfun.ci.review.branch import Branch
from llmfun.text import encodable, shorten


def called_out(branch: Branch, *, is_complete: bool) -> tuple[CalledOut, ...]:
    """Returns instructions, files that run by themselves, what the model did not see, and then tests.

    A review that ended early says so itself, and does not list each file that it did not reach.
    """
    unseen = dict(branch.left_out)
    for file in branch.diff.unread() if is_complete else ():
        unseen[branch.prefix + file.path] = "the model did not read all of its diff"
    for file in branch.diff.files:
        if not file.is_shown:
            unseen[branch.prefix + file.path] = "it is binary, or its diff is too large"
    reasons = dict(branch.notable)
    for path, why in unseen.items():
        known = reasons.get(path) or branch.tests.get(path)
        reasons[path] = "; ".join(filter(None, (f"{NOT_REVIEWED}, as {why}", known)))
    entries = [*reasons.items(), *(each for each in branch.tests.items() if each[0] not in reasons)]
    if len(entries) > MAX_FILES:
        rest = [path for path, _ in entries[MAX_FILES - 1 :]]
        reason = f"this and {len(rest) - 1:,} more files do not fit in the list"
        if count := len(unseen.keys() & rest):
            reason = f"{NOT_REVIEWED}: {count:,} of these; {reason}"
        entries[MAX_FILES - 1 :] = [(rest[0], reason)]
    return tuple(CalledOut(path=published(path), reason=shorten(why, MAX_TITLE)) for path, why in entries)


def published(path: str) -> str:
    """Returns a path as a review can hold it: valid Unicode, and not too long."""
    return encodable(path)[:MAX_PATH]
