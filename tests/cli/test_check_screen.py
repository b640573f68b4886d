"""What the terminal shows of a run with `--check`."""

import pytest

from tests.support.model_server import ModelServer, call, say

GREP, FIX, DONE = "grep fixed value", call("executeCommand", command="echo fixed > value"), say("Done.")


def shown(bench, script, *flags, **options):
    with ModelServer(script) as server:
        bench.write({"value": "broken\n"}).use(server)
        return bench.run("-p", "Fix it", *flags, **options).stderr.splitlines()


def test_the_last_lines_say_that_the_patch_is_proven_and_what_to_do_next(bench):
    receipt = bench.without_container().folder / "receipt.json"
    lines = shown(bench, [DONE, FIX, DONE], "--check", GREP, "--receipt", receipt, "--protect", "*.ok")
    assert lines.count(f"Checking: {GREP}") == 2 and "Sent that back to the model." in lines
    assert lines[-3:-1] == [
        "1 changed file. The check passed in a clean container, and fails without the patch.",
        "Review with `llmfun diff`, then `llmfun apply`.",
    ]
    assert lines[-1].startswith("To repeat the check in another clone: llmfun check ")
    assert lines[-1].endswith(f"--protect '*.ok' --receipt {receipt}")


@pytest.mark.parametrize(
    ("steps", "words"),
    [([call("executeCommand", command="touch new")], "without the patch too."), ([], "No file was changed.")],
)
def test_a_pass_that_shows_no_fix_says_so(bench, steps, words):
    lines = shown(bench.without_container(), [*steps, DONE], "--check", "grep broken value")
    assert any(words in line for line in lines[-2:])


@pytest.mark.parametrize(("flags", "code"), [((), 1), (("--max-steps", "1"), 5)], ids=["red", "unchecked"])
def test_nobody_is_told_to_apply_a_patch_that_has_not_passed(bench, flags, code):
    script = [call("executeCommand", command="echo wrong > value"), *[DONE] * 3]
    text = "\n".join(shown(bench.without_container(), script, "--check", GREP, *flags, expect=code))
    assert "1 changed file, not shown to work." in text and "llmfun apply" not in text


def test_a_red_check_names_the_failed_tests(bench):
    bench.write({"test_a.py": "".join(f"def test_{name}(): assert 0\n" for name in "abcd")})
    lines = shown(bench.configure(agent={"checkRounds": 1}), [FIX, DONE], "--check", "auto", expect=1)
    assert lines[-1].endswith("in test_a.py::test_a, test_a.py::test_b, test_a.py::test_c and 1 more.")


def test_a_red_second_run_says_what_was_taken_back_and_which_flag_allows_it(bench):
    inline = "pub fn n() -> u8 { 1 }\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn t() { want(1) }\n}\n"
    bench.write({"Cargo.toml": "", "src/lib.rs": inline}).without_container()
    script = [call("executeCommand", command="sed -i s/1/2/ src/lib.rs"), *[DONE] * 3]
    error = shown(bench, script, "--check", "grep -F 'want(2)' src/lib.rs", expect=1)[-1]
    assert "With the changes to the tests in src/lib.rs taken back" in error
    assert error.endswith("add --allow-test-changes.")


def test_a_checks_workareas_do_not_repeat_the_lines_of_setup(bench):
    lines = shown(bench, [FIX, DONE], "--check", GREP, "--setup-command", "touch ~/tool")
    installing = [line for line in lines if line.startswith("Installing dependencies")]
    assert installing[:2] == [
        "Installing dependencies: touch ~/tool",
        "Installing dependencies into the workarea",
    ]
    assert len(installing) == 3 and installing[2].startswith("Installing dependencies took ")
