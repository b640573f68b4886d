from tests.support.model_server import say


async def test_replies_that_are_all_cut_off_end_with_advice_on_the_limit(bench, serve):
    serve([say("Let me think", finish="length")] * 3)
    async with bench.runner() as runner:
        assert "raise the model's maxTokens" in (await runner.run_turn("Go")).error
