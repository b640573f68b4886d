"""Files are read and written without following links to where they must not lead."""

import os

import pytest

from llmfun.errors import UnsafeFile
from llmfun.safefs import read_inside, write_output


def test_an_output_file_follows_the_umask_and_no_link(tmp_path):
    (tmp_path / "out").symlink_to("elsewhere")
    usual = os.umask(0o027)
    try:
        write_output(tmp_path / "out", b"data")
    finally:
        os.umask(usual)
    assert (tmp_path / "out").lstat().st_mode == 0o100640
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("name", [".git", ".GIT", ".g\u200cit", "GIT~1", ".git."])
def test_no_link_is_read_that_leads_into_a_spelling_of_git(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "config").write_text("token")
    (tmp_path / "AGENTS.md").symlink_to(f"{name}/config")
    with pytest.raises(UnsafeFile, match=r"leads into \.git"):
        read_inside(tmp_path, "AGENTS.md")
