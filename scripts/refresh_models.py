"""Rewrites config/models.json from models.dev: python scripts/refresh_models.py [URL | FILE] [--date DAY].

A provider that the source lacks keeps its entries and its date. Read the diff before you commit it.
"""

import argparse
import json
import sys
from datetime import date
from pathlib import Path
from typing import Any

import httpx

from llmfun.models.known import MODELS_FILE, KnownModel
from llmfun.models.presets import presets

SOURCE = "https://models.dev/api.json"
_RATES = {"input": "input", "output": "output", "cache_read": "cachedInput", "cache_write": "cacheWrite"}

Json = dict[str, Any]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default=SOURCE, help="models.dev's api.json, or a copy of it")
    parser.add_argument("--date", type=date.fromisoformat, default=date.today(), help="the day of a copy")
    parser.add_argument("--out", type=Path, default=MODELS_FILE)
    options = parser.parse_args(arguments)
    try:
        fresh = _catalogs(_read(options.source), options.date)
    except (OSError, httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError) as error:
        sys.exit(f"{options.source} cannot be read as models.dev's api.json, so nothing changed: {error!r}")
    old = json.loads(options.out.read_bytes()) if options.out.exists() else {}
    options.out.write_text(_as_text(old | fresh), encoding="utf-8")
    for name, catalog in fresh.items():
        before, now = old.get(name, {}).get("models", {}), catalog["models"]
        changed = sum(before[model] != now[model] for model in now.keys() & before.keys())
        new, gone = len(now.keys() - before.keys()), len(before.keys() - now.keys())
        print(f"{name}: {len(now)} models; {new} new, {changed} changed, {gone} gone")


def _read(source: str) -> Any:
    if source.startswith(("http://", "https://")):
        return httpx.get(source, follow_redirects=True, timeout=60).raise_for_status().json()
    return json.loads(Path(source).read_bytes())


def _catalogs(source: Json, day: date) -> Json:
    catalogs = {}
    for name in sorted({preset.catalog for preset in presets().values()} & source.keys()):
        listed = sorted(source[name]["models"].items())
        if models := {key: _entry(model) for key, model in listed if _can_run_an_agent(model)}:
            catalogs[name] = {"source": "models.dev", "date": day.isoformat(), "models": models}
    if not catalogs:
        raise ValueError("it lists no model of our providers")
    return catalogs


def _can_run_an_agent(model: Json) -> bool:
    return bool(model["tool_call"] and model["limit"]["context"] and "text" in model["modalities"]["output"])


def _entry(model: Json) -> Json:
    limit, cost = model["limit"], model.get("cost")
    options = {option["type"]: option for option in model.get("reasoning_options") or ()}
    entry = {
        # Where input has a limit of its own, the rest of the window is for the reply alone.
        "contextSize": limit.get("input") or limit["context"],
        "maxOutput": limit["output"] or None,
        "reasoning": model["reasoning"],
        "efforts": [level for level in options.get("effort", {}).get("values", ()) if level],
        "price": cost and _rates(cost) | {"tiers": _tiers(cost)},
    }
    return KnownModel.model_validate(entry).model_dump(mode="json", by_alias=True, exclude_defaults=True)


def _rates(cost: Json) -> Json:
    return {ours: cost[theirs] for theirs, ours in _RATES.items() if theirs in cost}


def _tiers(cost: Json) -> list[Json]:
    by_size = (tier for tier in cost.get("tiers", ()) if tier["tier"].get("type", "context") == "context")
    return [{"above": tier["tier"]["size"], **_rates(tier)} for tier in by_size]


def _as_text(catalogs: Json) -> str:
    """Writes one model a line, so that a diff shows which ones changed."""
    parts = []
    for name, catalog in sorted(catalogs.items()):
        lines = (f"  {json.dumps(key)}: {json.dumps(model)}" for key, model in catalog["models"].items())
        head = f'"{name}": {{"source": "{catalog["source"]}", "date": "{catalog["date"]}", "models": {{\n'
        parts.append(head + ",\n".join(lines) + "\n}}")
    return "{\n" + ",\n".join(parts) + "\n}\n"


if __name__ == "__main__":
    main()
