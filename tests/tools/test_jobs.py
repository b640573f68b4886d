"""Background jobs: their input and output, waiting for them, and stopping them."""

import asyncio
from dataclasses import replace

import pytest

from llmfun.tools import jobs
from tests.support.tools import call_tool, started_job

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def read(context, job, **arguments):
    return (await call_tool(jobs.read_job, context, jobId=job, **arguments)).text


async def test_a_job_is_waited_for_until_it_exits(in_worker):
    job = await started_job(in_worker, "echo {a,b}; sleep 0.3; sh -c 'exit 3' | tail")
    assert (
        await read(in_worker, job, wait=600)
        == "Ended with exit code 3.\na b\nIn a pipe, `sh -c 'exit 3'` exited with 3."
    )
    assert (await call_tool(jobs.read_job, in_worker, jobId=job)).exit_code == 3


async def test_a_child_that_holds_the_output_does_not_prolong_the_wait(in_worker):
    job = await started_job(in_worker, "sleep 600 & sleep 0.1; echo done")
    assert await read(in_worker, job, wait=600) == "Ended with exit code 0.\ndone"
    await call_tool(jobs.stop_job, in_worker, jobId=job)


async def test_a_server_is_waited_for_until_it_says_so(in_worker):
    job = await started_job(in_worker, "echo starting; sleep 0.2; echo listening; sleep 600")
    assert await read(in_worker, job, wait=600, until="listening") == "Running.\nstarting\nlistening"
    assert await read(in_worker, job, wait=0.1) == "Running.\n(no new output)"
    await call_tool(jobs.stop_job, in_worker, jobId=job)


async def test_an_interrupted_wait_loses_no_output(in_worker):
    job = await started_job(in_worker, "echo kept; read line")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(in_worker, job, wait=600), 0.2)
    await call_tool(jobs.write_job, in_worker, jobId=job, input="\n", close=True)
    assert await read(in_worker, job, wait=600) == "Ended with exit code 0.\nkept"


async def test_a_job_takes_input_and_gives_each_output_once(in_worker):
    job = await started_job(in_worker, "cat; exit 4")
    await call_tool(jobs.write_job, in_worker, jobId=job, input="hello\n")
    assert (await call_tool(jobs.read_job, in_worker, jobId=job, wait=60)).text == "Running.\nhello"
    assert f"{job}: Running. cat" in (await call_tool(jobs.list_jobs, in_worker)).text
    await call_tool(jobs.write_job, in_worker, jobId=job, input="", close=True)
    ended = await call_tool(jobs.read_job, in_worker, jobId=job, wait=60)
    assert ended.text == "Ended with exit code 4.\n(no new output)"


async def test_stopping_a_job_gives_its_capped_last_output(in_worker, workarea):
    job = await started_job(in_worker, "seq 50000; touch printed; sleep 99")
    while not (workarea / "printed").exists():
        await asyncio.sleep(0.01)
    text = (await call_tool(jobs.stop_job, replace(in_worker, result_bytes=800), jobId=job)).text
    assert len(text) <= 800
    assert text.startswith("Ended with exit code")
    assert "earlier bytes were cut" in text


@pytest.mark.parametrize("job", ["7", "7@nowhere"])
async def test_an_unknown_job_is_an_error(in_worker, job):
    result = await call_tool(jobs.read_job, in_worker, jobId=job)
    assert not result.ok
    assert "There is no job 7" in result.text
