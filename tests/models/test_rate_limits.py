"""A busy server is waited for, and a spent quota is not. The servers here keep time by a clock that skips."""

import asyncio
import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from llmfun.agent.budget import Budget
from llmfun.agent.context.summarizer import Summarizer
from llmfun.cli.progress import ProgressPrinter
from llmfun.config.prompts import Prompts
from llmfun.config.sections.agent import AgentConfig
from llmfun.config.sections.models import ServerConfig
from llmfun.errors import BudgetSpent, ModelError
from llmfun.events import AttemptDiscarded
from llmfun.models.base import Request
from llmfun.models.remote.failures import Failure, from_response
from llmfun.models.remote.retries import Retries
from tests.models.anthropic_replies import TEXT, reply
from tests.models.openai_replies import RESPONSE
from tests.support.model_server import fail, say, stream
from tests.support.remote_models import TASK, connect, error

USUAL = {"backoffMs": 500}


@pytest.fixture
def clock(monkeypatch):
    """Counts the seconds that the client sleeps, without sleeping them."""
    now, sleep = SimpleNamespace(seconds=0.0), asyncio.sleep

    async def skip(seconds):
        now.seconds += seconds
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return now


def waits(failure, **settings):
    retries, found = Retries(ServerConfig(url="http://127.0.0.1", **settings)), []
    with pytest.raises(ModelError) as raised:
        while True:
            found.append(retries.wait_after(failure))
    return found, str(raised.value)


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Used 158833, Requested 62431. Please try again in 6.379s.", 6.379),
        ("Please try again in 28ms. Visit the limits page.", 0.028),
        ("On requests per day (RPD). Please try again in 7m12.5s.", 432.5),
        ("Try again in 1h2m3s", 3723),
        ("Over the token rate limit. Please retry after 45 seconds.", 45),
        ("Please wait 2 minutes before retrying.", 120),
        ("Please retry in 36.429760048s.", 36.429760048),
        ("Please try again in 3 samples' time.", None),
        ("Please try again later.", None),
    ],
)
def test_a_wait_is_read_from_the_text(message, seconds):
    failure = from_response(429, {}, json.dumps(error(message)).encode())
    assert failure.busy and failure.retry_after == pytest.approx(seconds)


@pytest.mark.parametrize("where", ["status", "response.failed", "error event"])
async def test_a_wait_that_only_the_text_names_is_kept_to(where, clock):
    def limited(_):
        if clock.seconds >= 95:
            return stream({"type": "response.completed", "response": RESPONSE})
        fault = error(f"Please try again in {95 - clock.seconds:.3f}s.", code="rate_limit_exceeded")
        if where == "response.failed":
            return stream({"type": where, "response": RESPONSE | {"status": "failed", "output": []} | fault})
        return fail(429, fault, {}) if where == "status" else stream({"type": "error", **fault["error"]})

    async with connect(limited, server={"type": "openAiResponses", **USUAL}) as link:
        assert (await link.ask()).message.calls
    assert (len(link.server.requests), clock.seconds) == (2, 95)
    assert link.emitted(AttemptDiscarded)[0].reason.endswith("Trying again in 95.0 s.")


@pytest.mark.parametrize(
    "refusal",
    [
        *(fail(status, headers={}) for status in (429, 503, 529)),
        fail(429, error("Please try again in 20ms."), {}),
        stream({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
    ],
    ids=["429", "503", "529", "short waits", "in a stream"],
)
async def test_five_busy_minutes_are_waited_out_with_few_requests(refusal, clock):
    async with connect(
        lambda _: refusal if clock.seconds < 300 else reply(TEXT), server={"type": "anthropic", **USUAL}
    ) as link:
        assert (await link.ask()).message.content == "Reading."
    assert clock.seconds < 360 and len(link.server.requests) < 20


@pytest.mark.parametrize(("settings", "seconds"), [({}, 600), ({"rateLimitWaitSeconds": 20}, 20)])
def test_patience_ends_and_names_its_setting(settings, seconds):
    found, message = waits(Failure("is busy", status=429), **settings)
    assert sum(found) == pytest.approx(seconds) and max(found) <= 60
    assert f"To wait over {seconds} seconds, raise server.rateLimitWaitSeconds" in message


@pytest.mark.parametrize("count", [0, 4, 150])
def test_a_count_that_the_user_set_is_exactly_the_number_of_retries(count):
    assert len(waits(Failure("is busy", status=429, retry_after=100), maxRetries=count)[0]) == count


def test_a_count_and_a_time_both_hold():
    failure = Failure("is busy", status=429, retry_after=100)
    assert waits(failure, maxRetries=9, rateLimitWaitSeconds=250)[0] == [100, 100]


def test_other_faults_get_four_retries_that_double():
    found, _ = waits(Failure("broke", status=500))
    assert all(0.75 * most <= wait <= most for wait, most in zip(found, (0.5, 1, 2, 4), strict=True))


def test_no_backoff_does_not_retry_for_ever():
    assert len(waits(Failure("is busy", status=429), backoffMs=0)[0]) == 100


async def test_waiting_for_a_limit_leaves_the_retries_for_faults(clock):
    async with connect([*[fail(429, headers={})] * 6, *[fail(500)] * 4, say("Hi")], server=USUAL) as link:
        assert (await link.ask()).message.content == "Hi"


def quota(period):
    violation = {"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"}
    details = [{"violations": [violation]}, {"retryDelay": "36s"}]
    return [error("You exceeded your current quota. Please retry in 36.4s.", code=429, details=details)]


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (fail(429, quota("Day"), {}), "quota is used up"),
        (fail(429, error("Quota exceeded for metric: requests, limit: 0. Retry in 9s.")), "used up"),
        (fail(429, error("Rate limit exceeded: free-models-per-day."), {}), "used up"),
        (fail(429, {"error": "you have reached your weekly usage limit"}, {}), "used up"),
        (stream({"type": "error", **error("It has been reached", type="usage_limit_reached")}), "used up"),
        (stream({"type": "error", "code": "insufficient_quota", "message": "No more."}), "Add credit"),
        (fail(429, error("No more.", code="insufficient_quota"), {"x-should-retry": "true"}), "Add credit"),
        (fail(400, error("Your credit balance is too low to access the API.")), "Add credit"),
        (
            fail(
                429, error("Request too large for m on tokens per min (TPM): Limit 30000, Requested 31538.")
            ),
            "contextSize below 30000",
        ),
        (fail(429, error("On tokens per day (TPD). Please try again in 2h."), {}), "wait of 7200 seconds"),
    ],
)
async def test_what_no_wait_cures_is_not_retried(refusal, advice, clock):
    async with connect(lambda _: refusal) as link:
        with pytest.raises(ModelError, match=advice):
            await link.ask()
    assert len(link.server.requests) == 1


@pytest.mark.parametrize(("words", "headers"), [("Try again in 3s.", {}), ("", {"retry-after": "3"})])
async def test_a_short_wait_outranks_talk_of_a_longer_quota(words, headers, clock):
    refusal = fail(429, error(f"Slow down. Upgrade to raise your daily limit. {words}"), headers)
    async with connect([refusal, say("Hi")]) as link:
        await link.ask()
    assert clock.seconds == 3


async def test_geminis_quota_for_a_minute_is_waited_for(clock):
    async with connect([fail(429, quota("Minute"), {}), say("Hi")]) as link:
        await link.ask()
    assert clock.seconds == 36.4


async def test_a_wait_is_shown_after_a_long_reason_and_ends_at_max_time(capsys):
    refusal = fail(429, error(f"{'The limit is reached. ' * 12}Please try again in 500s."), {})
    printer, waiting = ProgressPrinter(), asyncio.Event()

    def show(event):
        printer(event)
        waiting.set()

    async with connect(lambda _: refusal) as link:
        request = asyncio.create_task(link.model.complete(Request("", [TASK]), show))
        await waiting.wait()
        with pytest.raises(BudgetSpent, match="--max-time"):
            async with Budget(AgentConfig(max_time=0.01)).timed():
                await request
    assert request.cancelled() and capsys.readouterr().err.endswith("… Trying again in 500.0 s.\n")


async def test_a_summary_that_waits_says_so(clock):
    async with connect([fail(429, error("Try again in 90s."), {}), say("Short.")]) as link:
        with capture_logs() as logs:
            await Summarizer(link.model, Prompts()).summarize("SUMMARY.md", "Long.", 100, lambda _: None)
    assert [log["event"][-23:] for log in logs if log["log_level"] == "warning"] == [
        "Trying again in 90.0 s."
    ]


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, {}, 0.25),
        ({"retry-after": "9"}, {}, 9),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, {}, 0),
        ({}, [error("Slow down", details=[{"reason": "x"}, {"retryDelay": "7.5s"}])], 7.5),
        ({"retry-after": "nan"}, {}, None),
        ({"retry-after": "-1"}, {}, None),
        ({"retry-after": "soon"}, {}, None),
    ],
)
def test_the_wait_is_read_from_wherever_the_server_puts_it(headers, body, seconds):
    assert from_response(429, headers, json.dumps(body).encode()).retry_after == seconds


def test_a_date_to_retry_at_becomes_a_wait():
    headers = {"retry-after": formatdate(time.time() + 86_400, usegmt=True)}
    assert from_response(429, headers, b"").retry_after == pytest.approx(86_400, rel=0.01)


async def test_the_servers_wait_replaces_the_backoff(clock):
    refusal = fail(429, headers={"retry-after": "0.1"})
    async with connect([refusal, say("Hi")], server={"backoffMs": 9000}) as link:
        await link.ask()
    assert link.emitted(AttemptDiscarded)[0].reason.endswith("Trying again in 0.1 s.")
    assert clock.seconds == 0.1
