"""A review in each of its formats, and the Markdown that is posted to a forge or shown as a job's summary."""

import json
from collections.abc import Callable

from llmfun.ci.publication import Review
from llmfun.ci.reports import markdown, sarif, terminal, wording


def render(review: Review, format: str) -> str:
    """Returns the review as text, JSON, Markdown or SARIF, with a line end."""
    return _RENDERERS[format](review) + "\n"


def _json(review: Review) -> str:
    findings = [
        {
            **finding.model_dump(mode="json", by_alias=True),
            "reproduced": wording.is_reproduced(finding),
        }
        for finding in wording.ranked(review.findings)
    ]
    described = review.model_dump(mode="json", by_alias=True, exclude={"findings"})
    return json.dumps({"complete": review.error is None, **described, "findings": findings}, indent=2)


_RENDERERS: dict[str, Callable[[Review], str]] = {
    "text": terminal.review_text,
    "json": _json,
    "markdown": markdown.review_summary,
    "sarif": lambda review: json.dumps(sarif.log(review), indent=2),
}
