"""What the model is told of a check."""

from types import SimpleNamespace

from llmfun.agent.checking import failures_on_base
from llmfun.config.prompts import Prompts


def test_a_checks_output_reaches_the_model_without_the_progress_of_passing_tests():
    output = "tests/test_a.py ..s.    [ 40%]\n....x   [ 80%]\n.F   [100%]\nE   assert 1 == 2\n...\n"
    checker = SimpleNamespace(
        before=SimpleNamespace(passed=False, output=output, report=SimpleNamespace(failures=()))
    )
    text = failures_on_base(checker, Prompts())
    assert ".F   [100%]\nE   assert 1 == 2\n..." in text and "0%]\n." not in text
