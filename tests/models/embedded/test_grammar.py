"""The grammar as llama.cpp itself reads it."""

import json
from contextlib import closing

import jsonschema
import numpy as np
import pytest

from llmfun.chat import ToolCall, ToolSchema
from llmfun.errors import ModelError
from llmfun.models.embedded import calls
from llmfun.models.embedded.hub import fetch_gguf

pytestmark = pytest.mark.models

STEP = {
    "type": "object",
    "properties": {
        "note": {"type": ["string", "null"]},
        "kind": {"enum": ["fix", 'say "é"', 3]},
        "after": {"type": "array", "items": {"$ref": "#/$defs/Step"}, "maxItems": 1},
    },
    "required": ["kind"],
    "additionalProperties": False,
}
PLAN = ToolSchema(
    "plan",
    "",
    {
        "type": "object",
        "properties": {
            "title": {"type": "string"},
            "steps": {"type": "array", "items": {"$ref": "#/$defs/Step"}, "minItems": 1, "maxItems": 2},
            "content": {"type": "string"},
            "flags": {"properties": {"a": {"type": "boolean"}, "b": {"type": "integer", "minimum": 0}}},
            "costs": {"type": "object", "additionalProperties": {"type": "number"}},
        },
        "required": ["title", "steps"],
        "additionalProperties": False,
        "$defs": {"Step": STEP},
    },
)
TOOLS = [PLAN, ToolSchema("planned", "", {"type": "object", "additionalProperties": False})]


@pytest.fixture(scope="module")
def weights():
    from llmfun.models.embedded.native import Weights

    with closing(Weights(fetch_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", lambda event: None), 0)) as loaded:
        yield loaded


def sampler(weights, tools=TOOLS, only_call=True):
    from llmfun.models.embedded.sampler import Sampler

    return closing(Sampler(weights, calls.grammar(tools, only_call=only_call), (), 0))


def allows(weights, text, **options):
    def wanting(token):
        return (np.arange(weights.vocabulary_size) == token).astype(np.float32)

    tokens = weights.tokenize(f"{text}<|im_end|>", special=True)
    with sampler(weights, **options) as picker:
        return all(picker.pick(wanting(token)) == token for token in tokens)


def plan(**changes):
    arguments = {"title": "t", "steps": [{"kind": "fix"}]} | changes
    return calls.render(ToolCall("1", "plan", json.dumps(arguments)), TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        "CALL planned",
        plan(title="two\nlines", content="```\nfenced\n```\n"),
        plan(steps=[{"kind": 'say "é"', "note": None, "after": [{"kind": 3, "note": "a\nb"}]}, {"kind": 3}]),
        plan(flags={"b": 0}, costs={"x": -1.5, "y": 2}),
    ],
)
def test_calls_that_fit_the_schema_are_allowed(weights, text):
    assert allows(weights, text)


@pytest.mark.parametrize(
    "text",
    [
        "Hello",
        "CALL other",
        "CALL plan\ntitle: t",
        plan(steps=[]),
        plan(steps=[{"kind": "fix"}] * 3),
        plan(steps=[{"kind": "fix", "after": [{"kind": "other"}]}]),
        plan(flags={"b": -1}),
        plan(costs={"x": "1"}),
        plan(unknown=1),
    ],
)
def test_other_text_is_not(weights, text):
    assert not allows(weights, text)


def test_without_one_call_prose_is_free_but_a_call_in_it_is_not(weights):
    assert allows(weights, "CALLING it\n\nCA\nI CALL it done.", only_call=False)
    assert allows(weights, f"First this.\n{plan()}", only_call=False)
    assert not allows(weights, "First this.\nCALL other", only_call=False)
    assert not allows(weights, "CALL", only_call=False)


@pytest.mark.parametrize("seed", range(3))
def test_even_a_random_model_makes_valid_calls(weights, seed):
    random, text = np.random.default_rng(seed), b""
    closers = [weights.tokenize(mark)[0] for mark in ("\n", "```", "````", '"', "]", "}")]
    with sampler(weights, [PLAN]) as picker:
        for _ in range(1000):
            logits = random.random(weights.vocabulary_size, np.float32)
            logits[closers] = 2 * random.random(len(closers))
            if weights.ends_reply(token := picker.pick(logits)):
                break
            text += weights.piece(token)
    assert weights.ends_reply(token)
    _, arguments = calls.parse(text.decode(errors="replace"), TOOLS)
    jsonschema.validate(json.loads(arguments), PLAN.parameters)


def digit_picks(weights, logits, temperature, count=1, banned=()):
    """Picks `count` tokens from the same logits, under a grammar of endless digits from 0 to 2."""
    from llmfun.models.embedded.sampler import Sampler

    with closing(Sampler(weights, "root ::= [0-2] root", banned, temperature, seed=0)) as picker:
        return [weights.piece(picker.pick(logits)) for _ in range(count)]


def digits_below(weights, forbidden):
    """Returns logits in which that many other tokens are likelier than 0, 1 and 2, whose odds are 1:2:5."""
    logits = np.full(weights.vocabulary_size, -50, np.float32)
    logits[1000 : 1000 + forbidden] = 3
    logits[weights.tokenize("012")] = np.log([1, 2, 5])
    return logits


@pytest.mark.parametrize(("forbidden", "most_checked"), [(0, 1), (20, 100), (500, 2500), (5000, 60_000)])
def test_the_likeliest_allowed_token_is_found_without_checking_many_more(
    weights, monkeypatch, forbidden, most_checked
):
    import llama_cpp

    checked, apply = [], llama_cpp.llama_sampler_apply

    def counting(grammar, candidates):
        checked.append(candidates._obj.size)
        apply(grammar, candidates)

    monkeypatch.setattr(llama_cpp, "llama_sampler_apply", counting)
    assert digit_picks(weights, digits_below(weights, forbidden), 0) == [b"2"]
    assert 0 < sum(checked) <= most_checked


@pytest.mark.parametrize(
    ("forbidden", "temperature", "odds"), [(0, 1, [1, 2, 5]), (62, 1, [1, 2, 5]), (500, 0.5, [1, 4, 25])]
)
def test_samples_keep_the_odds_among_the_allowed_tokens(weights, forbidden, temperature, odds):
    picks = digit_picks(weights, digits_below(weights, forbidden), temperature, 600)
    shares = [picks.count(digit) / len(picks) for digit in (b"0", b"1", b"2")]
    assert shares == pytest.approx(np.divide(odds, sum(odds)), abs=0.06)


def test_samples_come_from_all_over_the_vocabulary(weights):
    from llmfun.models.embedded.sampler import Sampler

    logits, tokens = (
        np.full(weights.vocabulary_size, -50, np.float32),
        [0, 511, 512, weights.vocabulary_size - 1],
    )
    logits[tokens] = np.log([1, 2, 3, 4])
    picker = Sampler(weights, None, (), 1, seed=0)
    picks = [picker.pick(logits) for _ in range(1000)]
    assert [picks.count(token) / 1000 for token in tokens] == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.05)


@pytest.mark.parametrize("temperature", [0, 1e-300, 1])
def test_banned_tokens_are_never_picked_and_a_dead_end_is_an_error(weights, temperature):
    logits = digits_below(weights, 20)
    assert set(digit_picks(weights, logits, temperature, 10, weights.tokenize("12"))) == {b"0"}
    with pytest.raises(ModelError, match="no token that continues"):
        digit_picks(weights, logits, temperature, 1, weights.tokenize("012"))


def test_every_shipped_tool_has_a_grammar(weights):
    from llmfun.config.schema import Config
    from llmfun.tools.builtin import builtin_tools

    schemas = [ToolSchema(t.name, "", t.parameters.model_json_schema()) for t in builtin_tools(Config())]
    assert allows(weights, "CALL readFile\npath: a.py\nstartLine: 3", tools=schemas)


def test_a_reference_to_nothing_is_an_error():
    broken = ToolSchema("broken", "", {"properties": {"a": {"$ref": "#/$defs/Gone"}}})
    with pytest.raises(ModelError, match="Gone"):
        calls.grammar([broken], only_call=True)
