"""What is read from a skill's files, before anything runs: dependencies, imports and paths."""

import os
import re
from pathlib import Path

import pytest

from llmfun.config.resources import RESOURCES
from llmfun.config.schema import Config
from llmfun.errors import ToolError, UsageError
from llmfun.skills.dependencies import (
    declared_for_node,
    declared_for_python,
    node_packages_for,
    packages_for,
    requested,
)
from llmfun.skills.files import SkillFile, files_of
from llmfun.skills.imports import node_imports, python_imports
from llmfun.skills.old_packages import old_key, old_name, take_over
from llmfun.skills.paths import FullPaths
from llmfun.skills.skill import parse_skill


def files(**texts):
    return {
        name.replace("__", "/").replace("_", "."): SkillFile(text.encode()) for name, text in texts.items()
    }


def inferred(source, **others):
    skill = files(scripts__a_py=source, **others)
    found = packages_for(python_imports(["scripts/a.py"], skill).outside, skill)
    return sorted({package.value for package in found})


def test_an_inline_block_beats_the_nearest_requirements_file():
    block = '\ufeff# /// script\r\n# dependencies = [\r\n#   "rich>=13",\r\n# ]\r\n#\r\n# ///\r\n'
    skill = files(scripts__a_py=block, scripts__b_py="", requirements_txt="one")
    assert declared_for_python("scripts/a.py", skill).names == ["rich>=13"]
    plain = declared_for_python("scripts/b.py", skill)
    assert plain.manifest == "requirements.txt"
    nearer = skill | files(scripts__requirements_txt="")
    assert declared_for_python("scripts/b.py", nearer).manifest == "scripts/requirements.txt"


@pytest.mark.parametrize(
    ("read", "name", "plain", "local"),
    [
        (declared_for_python, "requirements_txt", "one", "./lib"),
        (
            declared_for_node,
            "package_json",
            '{"dependencies": {"a": "1"}}',
            '{"dependencies": {"a": "file:a"}}',
        ),
    ],
)
def test_an_edited_script_keeps_the_cache_unless_the_install_uses_the_skills_code(read, name, plain, local):
    digests = [
        read("a", files(a=script, **{name: text})).digest
        for text in (plain, local)
        for script in ("old", "new")
    ]
    assert digests[0] == digests[1] and len(set(digests)) == 3


def test_a_malformed_declaration_is_named():
    with pytest.raises(ToolError, match="is not JSON"):
        declared_for_node("a.js", files(a_js="", package_json="{,}"))
    with pytest.raises(ToolError, match="list of strings"):
        declared_for_python("a.py", files(a_py="# /// script\n# dependencies = 'rich'\n# ///"))


@pytest.mark.parametrize(
    ("source", "packages"),
    [
        ("import os, yaml\nfrom PIL import Image\nimport lxml.etree", ["lxml", "pillow", "pyyaml"]),
        ("def f():\n    import tabulate", ["tabulate"]),
        ("from google import genai\nimport google.unheard_of", ["google-genai"]),
        ("import acme_internal", []),
        ("'import numpy'\n# import pandas", []),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import numpy", []),
        ("try:\n    import torch\nexcept ImportError:\n    torch = None", []),
        ("try:\n    import docx\nexcept ImportError:\n    sys.exit('no docx')", ["python-docx"]),
        ("try:\n    import docx\nexcept Exception:\n    pass", ["python-docx"]),
        ("import rich\nsyntax of the future\nfrom bs4 import BeautifulSoup", ["beautifulsoup4", "rich"]),
        ("import rich\n" + "(" * 100_000, ["rich"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_imports_give_only_packages_that_are_certain(source, packages):
    assert inferred(source) == packages


def test_siblings_are_followed_and_never_taken_for_packages():
    siblings = {
        "scripts__validators__docx_py": "import lxml\nfrom . import base",
        "scripts__validators__base_py": "import defusedxml\nfrom . import docx",
        "scripts__unused_py": "import torch",
    }
    assert inferred("from validators import docx", **siblings) == ["defusedxml", "lxml"]
    assert inferred("import docx", **siblings) == ["python-docx"]


def test_the_skills_own_text_can_vouch_for_a_package():
    assert inferred("import acme_kit, other", SKILL_md="Run `pip install Acme-Kit unused`.") == ["acme-kit"]
    assert inferred("import acme_kit", SKILL_md="pip install acme-kit --index-url http://127.0.0.1/") == []


def test_a_node_import_that_may_be_private_is_not_installed():
    skill = files(SKILL_md="`npm install -g @acme/kit@2 told`\nnpm i ours --registry $OURS")
    names = ["docx", "@aws-sdk/client-s3", "@acme/kit", "told", "ours", "utils", "@acme/other"]
    assert [each.value for each in node_packages_for(names, skill)] == names[:4]


def test_an_earlier_releases_cache_is_found_by_its_own_keys_and_cleared_away(tmp_path):
    inline = files(s__a_py="# /// script\n# dependencies = ['rich>=13', 'art']\n# ///\n")
    listed = files(s__a_py="", s__requirements_txt="rich")
    keys = [old_key(declared_for_python("s/a.py", each), each, "sha256:1") for each in (inline, listed)]
    assert keys == ["33d0c62c77c4106ac2f7", "9488466cc5db4cff4454"]
    file = Path("/skills/demo/SKILL.md")
    assert old_name(file, keys[0]) == ".skill-packages-0e86be8e710d4fb91e4c"
    own, recent, unused = "ccc574aa81b8da3346eb", "a" * 20, "b" * 20
    for name in (own, recent, unused):
        (tmp_path / name).mkdir()
        (tmp_path / name / "key.blob").touch()
    os.utime(tmp_path / unused / "key.blob", (0, 0))
    take_over(file, tmp_path / "demo")
    assert sorted(blob.parent.name for blob in tmp_path.glob("*/key.blob")) == [recent, "demo"]
    assert not (tmp_path / own).exists()


def test_node_imports_are_found_outside_comments_and_strings():
    source = """
const a = require("one"); // require('comment')
import {
  b,
} from '@scope/two/sub';
import type { T } from 'types-only';
import './lib';
const text = `import c from 'template'`, url = "http://example.org"; await import('three');
import fs from 'node:fs';
"""
    skill = files(a_mjs=source, lib__index_js="export * from 'four'; require('../a.mjs')")
    assert node_imports(["a.mjs"], skill) == ("one", "@scope/two", "three", "four")


def test_the_user_names_packages_for_either_language(tmp_path):
    skill = parse_skill("---\ndescription: x\n---\n", tmp_path / "my-pdf/SKILL.md", "user")
    config = Config.model_validate({"skillDependencies": {"My PDF": {"with": "PyPDF>=5, npm:docx@9"}}})
    python, node = requested(skill, config, ["@scope/one"], is_node=True)
    assert [each.value for each in (*python, *node)] == ["pypdf>=5", "docx@9", "@scope/one"]
    for wrong in ("--index-url=x", "one two", "npm:-g", ""):
        with pytest.raises(UsageError, match=r"--with: .* is not a package"):
            requested(skill, config, [wrong], is_node=False)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Run `python scripts/a.py x`.", "Run `python D/pdf/scripts/a.py x`."),
        ("See ./scripts/a.py.", "See D/pdf/scripts/a.py."),
        ("python scripts/a <file>", "python D/pdf/scripts/a.py <file>"),
        ("python top.py, [forms](forms.md)", "python D/pdf/top.py, [forms](D/pdf/forms.md)"),
        ("python -m scripts.a; python -m pip", "PYTHONPATH=D/pdf python -m scripts.a; python -m pip"),
        ('{baseDir}/top.py "${CLAUDE_SKILL_DIR}/top.py"', 'D/pdf/top.py "D/pdf/top.py"'),
        ("~/.claude/skills/pdf/scripts/a.py", "D/pdf/scripts/a.py"),
        ("Edit forms.md, scripts/, scripts/b.py, src/scripts/a.py or https://example.org/scripts/a.py", None),
    ],
)
def test_only_paths_of_the_skills_own_files_are_rewritten(written, meant):
    assert FullPaths({"scripts/a.py", "top.py", "forms.md"}, "D/pdf").in_text(written) == (meant or written)


def test_every_command_in_a_built_in_skill_names_a_script_that_it_has():
    commands = 0
    for file in (RESOURCES / "skills").glob("*/SKILL.md"):
        skill = parse_skill(file.read_text(), file, "built-in")
        text = FullPaths(files_of(skill, Config()), "COPY").in_text(skill.body)
        for path in re.findall(r"`(?:python3|sh) ([\w./]+/[\w.]+)", text):
            assert path.startswith("COPY/") and (file.parent / path.removeprefix("COPY/")).is_file()
            commands += 1
    assert commands >= 6
