"""Runs the model's command lines in bash, and has bash record how each command of a pipe ended.

`pipefail` is not used, since it changes what `&&` and `if` do, and makes `yes | head` fail.
"""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

from llmfun_worker.exec.bash_start import head_start
from llmfun_worker.exec.pipes import PipeReport, judge_pipes
from llmfun_worker.runtime.supervisor import Supervisor

# With -p, bash reads neither BASH_ENV nor SHELLOPTS, so a command has the variables that a check has.
_BASH = ("bash", "--norc", "-pc")
# A program with plain arguments means the same to every shell, and sh starts in a third of bash's time.
_PLAIN = re.compile(r"(\w[\w.+-]*)(?: [\w./=:,@%+ -]*)?", re.ASCII)
_ALSO_BUILT_IN = ("echo", "printf", "test", "kill", "time", "pwd", "cd", "type", "ulimit", "umask", "command")
_MOST_LOG_BYTES = 1 << 20
_PREFIX = 'eval "$LLMFUN_TRAPS"; '  # On the command's first line, so that errors name the right lines.

# Before each command and at its end, a shell logs PIPESTATUS and the commands that came before. The traps
# leave $?, $_ and BASH_REMATCH alone, never fail under -e or -u, and hide from -x. A long loop drops them.
_TRAPS = r"""
_llmfun_log=$LLMFUN_PIPES _llmfun_seen=() _llmfun_count=0 _llmfun_shell=${BASHPID-0}
unset LLMFUN_TRAPS LLMFUN_PIPES
_llmfun_record() {
  local IFS=' ' first=$((_llmfun_count - $# + 2))
  [[ $# -gt 3 && -f $_llmfun_log ]] || return 0
  builtin printf '%s\0' "$_llmfun_shell $_llmfun_count $1 ${*:2:$#-2}" \
    "${_llmfun_seen[@]:$((first < 0 ? 0 : first))}" "" >>"$_llmfun_log" || return 0
}
_llmfun_end() {
  [[ $_llmfun_count -ge 2000 ]] || unset '_llmfun_seen[--_llmfun_count]'  # That was this call.
  _llmfun_record "$@"
}
_llmfun_step() {
  [[ ${FUNCNAME[1]-} != _llmfun_* ]] || return 0
  [[ $# -le 2 ]] || _llmfun_record step "$@"  # A subshell's first step does this for its parent.
  if [[ $_llmfun_shell != "${BASHPID-$BASH_SUBSHELL}" ]]; then
    _llmfun_shell=${BASHPID-$BASH_SUBSHELL} _llmfun_seen=() _llmfun_count=0
    trap '{ _llmfun_end inner "${PIPESTATUS[@]}" "$_"; } 2>/dev/null' EXIT
  fi
  _llmfun_seen[_llmfun_count++]=${BASH_COMMAND:0:300}
  [[ $_llmfun_count -lt 2000 ]] || trap - DEBUG RETURN
}
trap '{ _llmfun_end last "${PIPESTATUS[@]}" "$_"; } 2>/dev/null' EXIT
trap '{ ((1)); } 2>/dev/null' RETURN  # Makes a step after a function's last pipe.
set -T
trap '{ _llmfun_step "${PIPESTATUS[@]}" "$_"; } 2>/dev/null' DEBUG
"""


class ShellCommand:
    """The arguments and variables that start a command line, and afterwards the report on its pipes."""

    def __init__(
        self, argv: Sequence[str], prefers_bash: bool, supervisor: Supervisor, variables: Collection[str] = ()
    ) -> None:
        """`variables` names those that this command gets beside the supervisor's."""
        self.argv = argv
        self.variables: dict[str, str] = {}
        self._line = self._log = self._prefix = ""
        if not prefers_bash or _is_plain(argv[2], supervisor) or not supervisor.has_program(_BASH[0]):
            return
        self._line = line = argv[2]
        self.variables, self._prefix = head_start(line, supervisor, variables)
        if "|" in line.replace("||", "") and self._create_log(supervisor.home):
            self.variables |= {"LLMFUN_TRAPS": _TRAPS, "LLMFUN_PIPES": self._log}
            self._prefix += _PREFIX
        self.argv = [*_BASH, self._prefix + line, *argv[3:]]

    def as_typed(self, output: str) -> str:
        """Removes our prefix from the line that bash quotes in a syntax error."""
        return output.replace(f"`{self._prefix}", "`") if self._prefix else output

    def finish(self, exit_code: int, stdout: str, stderr: str) -> PipeReport:
        """Returns the exit code to report, and notes on failures that a pipe hid. Removes the log."""
        log = b""
        if self._log:
            with suppress(OSError), open(os.open(self._log, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                log = file.read(_MOST_LOG_BYTES) or b""  # The command may have replaced it with anything.
        self.close()
        return judge_pipes(log.decode(errors="replace"), self._line, exit_code, stdout, stderr)

    def close(self) -> None:
        if self._log:
            with suppress(OSError):
                os.unlink(self._log)

    def _create_log(self, home: str) -> bool:
        path = os.path.join(home, ".llmfun", f"pipes-{os.urandom(6).hex()}")
        with suppress(OSError):  # With a full disk, the command that frees it must still run.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            self._log = path
        return bool(self._log)


def _is_plain(line: str, supervisor: Supervisor) -> bool:
    """Returns True if the line only starts a program from PATH. Bash's own words are not found there."""
    words = _PLAIN.fullmatch(line)
    return bool(words and words[1] not in _ALSO_BUILT_IN and supervisor.has_program(words[1]))
