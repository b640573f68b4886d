from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from llmfun.models.remote.think_tags import ThinkTags
from llmfun.models.remote.transport import EventParser

repeatable = settings(suppress_health_check=list(HealthCheck))
lines = st.text('ab :{}"\t\x0b\x0c\x1c\x85é\u2028\ufeff😀', max_size=8)
noise = st.sampled_from([": keep-alive", "event: message", "id: 7", "retry: 10", "database: x", ":"])
cuts = st.lists(st.integers(0, 200), max_size=40)


def split(whole, positions):
    return [whole[start:end] for start, end in pairwise([0, *sorted(positions), None])]


def parse(pieces):
    parser = EventParser()
    return [data for piece in pieces for data in parser.feed(piece)] + parser.close()


@repeatable
@given(
    st.lists(st.tuples(st.lists(noise, max_size=2), st.lists(lines, min_size=1, max_size=3)), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    cuts,
)
def test_events_survive_any_line_ending_and_any_split(events, newline, mark, positions):
    written = [line for other, data in events for line in (*other, *(f"data: {one}" for one in data), "")]
    stream = (mark + "".join(line + newline for line in written)).encode()
    expected = ["\n".join(data) for _, data in events]
    assert parse(split(stream, positions)) == expected
    assert parse(split(stream, range(len(stream)))) == expected


@repeatable
@given(st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"\xff", b"\xc3", b"\xa9", b"x"])), cuts)
def test_where_garbage_is_split_makes_no_difference(parts, positions):
    stream = b"".join(parts)
    assert parse(split(stream, positions)) == parse([stream])


def test_a_last_event_needs_neither_its_blank_line_nor_a_space():
    assert parse([b"data:one\n\ndata:[DONE]"]) == ["one", "[DONE]"]


@pytest.mark.parametrize(
    ("reply", "reasoning", "text"),
    [
        ("\n<think>a < b</think>\n\nYes. ", "a < b", "Yes. "),
        ("<think>never ends </thi", "never ends </thi", ""),
        ("Use <think>x</think> tags.", "", "Use <think>x</think> tags."),
        ("<thought>a </think></thought>Yes.", "a </think>", "Yes."),
        (" <thin", "", " <thin"),
        ("<table>", "", "<table>"),
    ],
)
def test_only_a_leading_think_block_is_reasoning_wherever_it_is_split(reply, reasoning, text):
    for pieces in (reply, *(split(reply, [at]) for at in range(len(reply)))):
        tags = ThinkTags()
        outputs = [*map(tags.feed, pieces), tags.close()]
        assert tuple(map("".join, zip(*outputs, strict=True))) == (reasoning, text)
