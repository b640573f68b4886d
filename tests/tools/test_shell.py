"""The shell that the model's commands get, and what is said of their pipes."""

import re
import shutil
import sys
from dataclasses import replace

import pytest

from llmfun.config.schema import Config
from llmfun.environments.catalog import Catalog
from llmfun.sandbox.base import Command
from llmfun.tools import jobs
from llmfun.tools.commands import execute_command, user_command
from llmfun.tools.output import without_terminal_effects
from tests.support.sandboxes import host_sandbox
from tests.support.tools import call_tool, started_job, tool_context

pytestmark = pytest.mark.asyncio(loop_scope="module")

FLOOD = f"{sys.executable} -c 'for n in range(10**6): print(n)'"
FAILED = "In a pipe, `sh -c 'exit 3'` exited with 3."
WHICH_SHELL = 'case "$-" in *p*) echo ours;; *) echo plain;; esac'


async def run(context, command):
    return await call_tool(execute_command, context, command=command)


@pytest.mark.parametrize(
    ("command", "exit_code", "note"),
    [
        ("sh -c 'exit 3' | tail", 3, FAILED),
        ("sh -c 'exit 3' 2>&1 | cat | tail -n 5\n", 3, FAILED),
        ("sh -c 'exit 3' | head -20", 3, FAILED),
        ("set -eu; IFS=:; cd . && sh -c 'exit 3' |\n  tail # why", 3, FAILED),
        ("sh -c 'exit 3' | grep x", 1, FAILED),
        ("sh -c 'exit 3' | tail && echo next", 0, FAILED),
        ("sh -c 'exit 3' | tail; echo a | cat | cat", 0, FAILED),
        ("sh -c 'exit 3' | tail; exit 0", 0, FAILED),
        ("(cd . && sh -c 'exit 3' | tail)", 0, FAILED),
        ("f() { sh -c 'exit 3' | tail; }; f; true", 0, FAILED),
        ("grep x /dev/null | cat; false | cat; true", 0, "In a pipe, `false` exited with 1."),
        ("nonesuch | head -0", 127, "In a pipe, `nonesuch` exited with 127."),
        (
            "true; false | while read x; do :; done",
            0,
            "In a pipe, `false` exited with 1, perhaps only because its reader stopped early.",
        ),
        ("(cd . && exit 3) 2>&1 | tail", 3, "In a pipe, command 1 exited with 3."),
        ("for n in 3; do exit $n; done | sort | uniq", 0, "In a pipe, command 1 exited with 3."),
        ("sh -c 'exit 3' |& tail >&2", 3, FAILED),
        ("sh <<'END' | tail\nexit 3\nEND", 3, "In a pipe, `sh <<'END' exit 3 END` exited with 3."),
        (f"false {'x ' * 200}| tail", 1, f"In a pipe, `false {'x ' * 27}...` exited with 1."),
        ("! sh -c 'exit 3' | grep x", 0, FAILED),
        ("while sh -c 'exit 3' | grep x; do :; done", 0, FAILED),
        ("sh -c 'exit 3' | tail; echo a | cat &", 0, FAILED),
        ("sh -c 'exit 3' | tail; echo a | cat | cat & wait", 0, FAILED),
        ("sh -c 'exit 3' | tail; (echo a) | sort | uniq", 0, FAILED),
        ("sh -c 'exit 3' | tail; cat /dev/null | cat | while read x; do :; done", 0, FAILED),
        ("grep x /dev/null | wc -l; true & wait; case a in b) ;; esac", 0, None),
        ("grep x /dev/null | wc -l; echo $(echo a | cat)", 0, None),
        ("grep x /dev/null | while read x; do :; done", 0, None),
        ("grep x /dev/null | while read x; do :; done | sort", 0, None),
        ("sh -c 'exit 3' | tail; true | while read x; do :; done & wait", 0, FAILED),
        ("sh -c 'exit 3' | tail; (exit 0)", 0, FAILED),
        ("sh -c 'exit 3' | tail; (cd . && true)", 0, FAILED),
        ("x=$( (exit 3) | sort )", 0, "In a pipe, command 1 exited with 3."),
        ("LC_ALL=C timeout 9 grep x /dev/null | wc -l", 0, None),
        ("echo /dev/null | xargs -I {} grep x {} | head", 0, None),
        ("find /dev/null -exec grep x {} + | head", 0, None),
        ("diff /dev/null <(echo a) | tail", 0, None),
        (f"{FLOOD} | {sys.executable} -c 'input()'", 0, None),
        (
            "sh -c 'echo; exit 3' | head -1",
            0,
            "In a pipe, `sh -c 'echo; exit 3'` exited with 3, perhaps only because its reader stopped early.",
        ),
        ("yes | head -1", 0, None),
        ("yes | cat | grep -q y", 0, None),
        (f"{FLOOD} | head -1", 0, None),
        (f"{FLOOD} | sed 1q", 0, None),
        (f"{FLOOD} | cat | grep -q 1 && echo found", 0, None),
        ("grep x /dev/null | wc -l", 0, None),
        ("true | false", 1, None),
    ],
)
async def test_a_failure_inside_a_pipe_is_reported(in_worker, command, exit_code, note):
    result = await run(in_worker, command)
    assert result.exit_code == exit_code
    assert re.findall("In a pipe.*", result.text) == ([note] if note else [])


async def test_python_that_is_cut_short_with_its_errors_is_no_failure(in_worker):
    for flags in ("", "PYTHONUNBUFFERED=1 "):
        assert (await run(in_worker, f"{flags}{FLOOD} 2>&1 | head -1")).exit_code == 0


@pytest.mark.parametrize(
    "command",
    [
        "if false | true; then echo yes; fi; false | true && echo and; ! true | false",
        'false | true; echo "$? ${PIPESTATUS[*]}"; mkdir -p d; echo "$_"',
        "[[ ab =~ (b) ]]; true | true; echo ${BASH_REMATCH[1]}; x=$(echo a | tr a b); echo $x",
        "set -o pipefail; false | true || echo failed; exit 7",
        "set -eux; echo a | cat >/dev/null 2>&1; false; echo no",
        "trap 'echo bye' EXIT; (trap 'echo inner' EXIT; echo a | cat); exec 3>&1; echo b >&3",
        "cat <<END | sort\nb\na\nEND\nnonesuch",
        "echo a | (",
        "set -e; f() { echo a | cat; return 4; }; f || echo $?; echo false >s; . ./s || echo $? $_",
        "g() { false; }; g; echo $? $_ | cat; g",
        "env | grep -cE ^LLMFUN_[TP][RI]; echo $# | cat",
        "for ((n = 0; n < 3000; n++)); do :; done; echo $n | cat",
    ],
)
async def test_watching_the_pipes_changes_nothing_that_bash_does(shared_worker, command):
    sandbox = shared_worker[1]
    ours = await sandbox.run(Command(command, prefers_bash=True))
    plain = await sandbox.run(Command(f'exec {shutil.which("bash")} -c "$LINE"', variables={"LINE": command}))
    assert (ours.exit_code, ours.stdout) == (plain.exit_code, plain.stdout)
    assert sorted(ours.stderr.splitlines()) == sorted(plain.stderr.splitlines())


async def test_no_log_is_left_behind(in_worker):
    await run(in_worker, "false | true")
    assert "pipes-" not in (await run(in_worker, "ls ~/.llmfun")).text


async def test_no_start_up_file_is_read_but_scripts_still_get_theirs(shared_worker, workarea):
    (workarea / "start").write_text("echo started\n")
    variables = {"BASH_ENV": str(workarea / "start"), "SSH_CLIENT": "1"}
    command = Command("echo first; SSH_CLIENT= bash --norc -c true", variables=variables, prefers_bash=True)
    assert (await shared_worker[1].run(command)).stdout == "first\nstarted\n"


async def test_only_the_model_gets_bash(in_worker):
    assert (await run(in_worker, WHICH_SHELL)).text.endswith("ours")
    typed = await call_tool(user_command(), in_worker, command=f"{WHICH_SHELL}; false | true")
    assert typed.text == "Exit code 0.\nplain"


async def test_lines_of_plain_words_still_get_bashs_own_commands(in_worker, workarea):
    (workarea / "script").write_text("[[ a ]] && echo ran\n")
    (workarea / "script").chmod(0o755)
    for command, said in [
        ("source ./script", "ran"),
        ("./script", "ran"),
        ("echo -e a", "0.\na"),
        ("time true", "real"),
        ("type shopt", "builtin"),
        ("cat script", "[[ a ]]"),
    ]:
        assert said in (await run(in_worker, command)).text


async def test_a_named_shell_is_kept(in_worker, shared_worker, workarea, tmp_path, monkeypatch):
    (file := tmp_path / "environments.yaml").write_text(
        "environments:\n- {tag: own, config: {image: llmfun/base, options: {entrypoint_shell: [sh, -c]}}}\n"
    )
    catalog = Catalog.load(Config(sandboxConfig={"userExecutionEnvironmentsFile": file}), workarea)
    assert catalog.get("own").names_shell and not catalog.get("base").names_shell
    monkeypatch.setattr(shared_worker[1], "environment", catalog.get("own"))
    in_worker.workarea.catalog = catalog
    assert (await run(in_worker, WHICH_SHELL)).text.endswith("plain")
    job = await started_job(in_worker, WHICH_SHELL)
    assert (await call_tool(jobs.read_job, in_worker, jobId=job, wait=60)).text.endswith("plain")


@pytest.mark.parametrize("words", ["[sh, -c]", "[nice, bash, -e, -c]", "[nice]"])
async def test_a_host_environments_options_can_be_its_shell(
    in_worker, shared_worker, tmp_path, monkeypatch, words
):
    (file := tmp_path / "environments.yaml").write_text(
        f"environments:\n- {{tag: own, config: {{type: host, options: {{00_shell: {words}}}}}}}\n"
    )
    config = Config(sandboxConfig={"userExecutionEnvironmentsFile": file, "allowHostEnvironment": True})
    monkeypatch.setattr(shared_worker[1], "environment", Catalog.load(config, tmp_path).get("own"))
    assert (await run(in_worker, "echo $((6 * 7))")).text == "Exit code 0.\n42"


async def test_without_bash_commands_run_in_sh(tmp_path, monkeypatch):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", str(tmp_path))
    async with host_sandbox(tmp_path) as sandbox:
        assert (await run(tool_context(sandbox), f"true | true; {WHICH_SHELL}")).text == "Exit code 0.\nplain"


async def test_other_environments_are_offered_only_if_they_add_something(in_worker, workarea):
    def offered(context):
        return execute_command.schema(context).parameters["properties"].get("environmentTag")

    catalog = in_worker.workarea.catalog = Catalog.load(Config(), workarea)
    in_worker.workarea.current = catalog.get("python")
    assert "missing: node, c." in offered(in_worker)["description"]
    assert "a bash command" in execute_command.schema(in_worker).description
    assert not offered(replace(in_worker, result_bytes=2000))
    assert "environmentTag" not in execute_command.simple.schema(in_worker).parameters["properties"]
    in_worker.workarea.catalog, in_worker.workarea.current = catalog.only_default(), catalog.default
    assert not offered(in_worker)


@pytest.mark.parametrize(
    ("output", "kept"),
    [
        ("\x1b[31mred\x1b[0m\r\na\rb\r\n", None),
        ("\x1b[1;32mok\x1b[0m\n" * 10, "ok\n" * 10 + "[Terminal codes left out; cat -v shows all.]"),
        (
            "a\r\n" + "".join(f"\r{n}%  " for n in range(101)) + "\r \r\nend\n",
            "a\r\n100%\nend\n[Text before a CR left out; cat -v shows all.]",
        ),
    ],
)
async def test_many_terminal_effects_are_left_out_and_a_few_are_kept(output, kept):
    assert without_terminal_effects(output) == (kept or output)
