"""What the user reads of setup's steps."""

from llmfun.egress.policy import Blocked
from llmfun.environments.hosts import Target
from llmfun.sandbox.base import CommandResult
from llmfun.setup.plan import Sourced
from llmfun.setup.steps import SetupFailed

GCC, RUSTC = "src/fast.c:154:25: error: expected ')' before 'return'", "error[E0308]: mismatched types"
NOISE = "yes 'A classifier is deprecated.' | head -n 1500"


def test_a_failure_names_the_flag_for_what_was_blocked_once_and_last():
    note = str(Blocked(Target("127.0.0.1", 8000), "it is not on the allowlist", ["127.0.0.1:8000"]))
    result = CommandResult(2, "", "no route", 1, notes=(note,))
    text = str(SetupFailed(Sourced("fetch", "file"), result, "Other advice."))
    assert text.endswith("run again with: --allow-net 127.0.0.1:8000") and text.count("--allow-net") == 1
    assert "was blocked, as it is not on the allowlist." in text


def test_a_compilers_error_in_the_midst_of_the_output_is_shown(bench):
    bench.write({"error.txt": f"{GCC}\n"})
    step = f"{NOISE}; cat error.txt; {NOISE}; echo last words; exit 1"
    said = bench.run("check", "--setup-command", step, "--", "true", expect=1).stderr
    assert f"\n{GCC}\n" in said and "\nlast words\nThe source does not compile." in said
    assert said.count("\nA classifier") < 25


def test_rustcs_error_is_found_too():
    noise = "A feature is deprecated.\n" * 100
    text = str(SetupFailed(Sourced("build", "file"), CommandResult(1, "", f"{noise}{RUSTC}\n{noise}", 1), ""))
    assert f"\n{RUSTC}\n" in text and "The source does not compile." in text
