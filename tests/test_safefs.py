"""Files are written without following links."""

import os

from llmfun.safefs import write_output


def test_an_output_file_follows_the_umask_and_no_link(tmp_path):
    (tmp_path / "out").symlink_to("elsewhere")
    usual = os.umask(0o027)
    try:
        write_output(tmp_path / "out", b"data")
    finally:
        os.umask(usual)
    assert (tmp_path / "out").lstat().st_mode == 0o100640
    assert not (tmp_path / "elsewhere").exists()
