import subprocess
import sys

import structlog

from llmfun.cli.render import show_diagnostics


def test_a_value_cannot_add_a_line_or_a_terminal_code_to_a_diagnostic(capsys):
    before = structlog.get_config()
    try:
        show_diagnostics(verbose=False)
        structlog.get_logger().warning("Skipped", path="a\nerror: forged\x1b[2J\u202e")
    finally:
        structlog.configure(**before)
    assert capsys.readouterr().err == "warning: Skipped path=a\\nerror: forged\\x1b[2J\\u202e\n"


def test_the_python_api_spells_out_terminal_codes_in_its_diagnostics(tmp_path):
    program = (
        "import structlog; from llmfun.api.opening import open_app; open_app('.', None, None);"
        "log = structlog.get_logger();"
        "log.debug('Hidden'); log.warning('a\\x1b[2J')"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("", "warning: a\\x1b[2J\n")
