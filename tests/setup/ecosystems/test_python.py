import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmfun.environments.services import ServiceSpec
from llmfun.setup.detect import detect, fetches
from llmfun.setup.ecosystems import python
from llmfun.setup.ecosystems.python.poetry import specifier
from llmfun.setup.plan import SetupPlan, Sourced
from tests.setup.support import files_of

PACKAGE = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "Kettle"
version = "1"
"""
WORKFLOW = ".github/workflows/test.yml"


def plan_of(tree):
    return detect(files_of({"tests/test_kettle.py": "", **tree}))


def installed(plan):
    """Returns the arguments of the command that installs what no lock file covers."""
    (line,) = [each.value for each in plan.install if "--compile-bytecode pip" in each.value]
    words = shlex.split(line)
    return words[words.index("--compile-bytecode") + 2 :]


def command_of(plan):
    (command,) = plan.tests
    return command.value, command.source


def workflow(*lines):
    return "jobs:\n  test:\n    steps:\n" + "".join(f"      - run: {line}\n" for line in lines)


def classified(*series):
    return PACKAGE + f"classifiers = {[f'Programming Language :: Python :: {each}' for each in series]}"


@pytest.mark.parametrize(
    ("tree", "version", "source"),
    [
        ({"pyproject.toml": PACKAGE}, "3.12", "pyproject.toml"),
        ({"pyproject.toml": PACKAGE + 'requires-python = ">=3.14"'}, "3.14", "pyproject.toml"),
        ({"pyproject.toml": PACKAGE + 'requires-python = ">=3.8, <3.11"'}, "3.10", "pyproject.toml"),
        ({"pyproject.toml": PACKAGE + 'requires-python = "==3.11.4"'}, "3.11.4", "pyproject.toml"),
        ({"pyproject.toml": PACKAGE + 'requires-python = "~=3.13.2"'}, "3.13", "pyproject.toml"),
        ({"pyproject.toml": classified("3.9", "3.10")}, "3.10", "pyproject.toml"),
        ({"pyproject.toml": classified("2.7", "3.5")}, "3.8", "pyproject.toml"),
        ({"pyproject.toml": PACKAGE, "uv.lock": 'a = "b-1-cp311-cp311-x.whl"'}, "3.11", "pyproject.toml"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.9"'}, "3.9", "pyproject.toml"),
        ({"setup.py": "import setuptools\nsetuptools.setup(python_requires='<3.10')"}, "3.9", "setup.py"),
        ({"pyproject.toml": PACKAGE, ".python-version": "# ours\n3.10\n3.9"}, "3.10", ".python-version"),
        (
            {"pyproject.toml": PACKAGE, ".tool-versions": "ruby 3.9\npython 3.13.1"},
            "3.13.1",
            ".tool-versions",
        ),
        ({"Pipfile": '[requires]\npython_version = "3.11"'}, "3.11", "Pipfile"),
    ],
)
def test_the_version_of_python_is_the_projects(tree, version, source):
    first = plan_of(tree).toolchains[0]

    assert (str(first.value), first.source) == (f"python {version}", source)


@pytest.mark.parametrize("text", ["pypy3.10", "2.7.18", "$(id)", "my-virtualenv"])
def test_a_pin_that_cannot_be_met_is_ignored_with_a_warning(text):
    plan = plan_of({"pyproject.toml": PACKAGE, ".python-version": text})

    assert str(plan.toolchains[0].value) == "python 3.12"
    assert [warning.source for warning in plan.warnings] == [".python-version"]


def test_the_tests_group_is_taken_with_its_includes_and_not_the_others():
    groups = """
[project.optional-dependencies]
fast = ["orjson"]
other = ["numpy"]
[dependency-groups]
Test = ["pytest>=8", "kettle[fast]", {include-group = "base"}]
base = ["six", {include-group = "test"}]
dev = ["mypy"]
"""
    words = installed(plan_of({"pyproject.toml": PACKAGE + groups}))

    assert words == ["pytest>=8", "six", "-r", "pyproject.toml", "--extra", "fast"]


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["requirements-dev.txt", "requirements-test.txt", "requirements-docs.txt"], "requirements-test.txt"),
        (["requirements/dev.txt", "requirements/docs.txt"], "requirements/dev.txt"),
        (["dev_requirements.txt"], "dev_requirements.txt"),
        (["tests/requirements.txt", "docs/requirements.txt"], "tests/requirements.txt"),
    ],
)
def test_an_application_gets_its_requirements_and_the_narrowest_list_for_tests(names, chosen):
    plan = plan_of({"requirements.txt": "six", **dict.fromkeys(names, "pytest")})

    assert installed(plan) == ["-r", "requirements.txt", "-r", chosen]
    assert plan.build == ()
    assert {"requirements.txt", chosen} <= set(plan.inputs)


def test_a_list_that_names_the_project_does_not_install_it_with_the_network_open():
    plan = plan_of(
        {
            "pyproject.toml": PACKAGE + '[project.optional-dependencies]\ncli = ["click"]',
            "requirements/test.txt": "-e .[cli]  # ours\n-r ../extra.in\n-c ../pins.in",
            "extra.in": "pytest==8.0 \\\n  --hash=sha256:00\n-r requirements/test.txt",
            "pins.in": "",
        }
    )

    assert installed(plan) == ["pytest==8.0", "-r", "pyproject.toml", "--extra", "cli", "-c", "pins.in"]
    assert {"extra.in", "pins.in"} <= set(plan.inputs)
    assert not any(" -e " in each.value for each in plan.install)
    assert "--no-index" in plan.build[0].value


def test_an_optional_feature_that_the_tests_import_is_installed():
    extras = '[project.optional-dependencies]\nall = ["PyYAML", "numpy"]\nyaml = ["PyYAML"]\nn = ["numpy"]'
    tests = "import yaml\ntry:\n    import numpy\nexcept ImportError: pass"

    words = installed(plan_of({"pyproject.toml": PACKAGE + extras, "tests/test_kettle.py": tests}))

    assert words == ["pytest", "-r", "pyproject.toml", "--extra", "yaml"]


def test_plugins_that_pytests_settings_rely_on_are_installed():
    options = '[tool.pytest.ini_options]\naddopts = "--cov=kettle -n 2"\nasyncio_mode = "auto"'

    words = installed(plan_of({"pyproject.toml": PACKAGE + options}))

    assert words[:4] == ["pytest", "pytest-cov", "pytest-xdist", "pytest-asyncio"]


def test_a_workflow_tells_the_dependencies_and_the_command():
    plan = plan_of(
        {
            "pyproject.toml": PACKAGE + '[project.optional-dependencies]\ncli = ["click"]',
            WORKFLOW: workflow(
                "python -m pip install -U pip tox freezegun '.[cli]' django==${{ matrix.django }}",
                "uv run --with pytest coverage run --source kettle -m pytest -m 'not web' --cov kettle",
            ),
        }
    )

    assert installed(plan) == ["freezegun", "pytest", "-r", "pyproject.toml", "--extra", "cli"]
    assert command_of(plan) == ("python -m pytest -m 'not web'", WORKFLOW)


TOX = """
[tox]
envlist = lint, py3{9,12}-web{main,5}, pypy3
[base]
deps = six
[testenv]
deps =
    {[base]deps}
    web5: Django>=5  # a comment
    webmain,py39: numpy
    !py39-!lint: pytest
setenv =
    DJANGO_SETTINGS_MODULE = tests.settings
    PYTHONPATH = {toxinidir}/lib
    MODE = {env:MODE:quick}
    TOKEN = {env:TOKEN}
    PIP_INDEX_URL = http://127.0.0.1:9/simple
commands =
    {envpython} -W error -m coverage run -m pytest --cov=kettle {posargs:tests}
    coverage report
[testenv:lint]
commands = ruff check
"""
TOX_TOML = """
env_list = ["3.12", "lint"]
[env_run_base]
deps = ["six", "Django>=5", "pytest"]
commands = [["python", "-m", "pytest", {replace = "posargs", default = ["tests"], extend = true}]]
set_env = {DJANGO_SETTINGS_MODULE = "tests.settings", PYTHONPATH = "{tox_root}/lib", MODE = "quick"}
"""


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("tox.ini", TOX),
        ("tox.toml", TOX_TOML),
        ("pyproject.toml", f'{PACKAGE}[tool.tox]\nlegacy_tox_ini = """{TOX}"""'),
    ],
    ids=["ini", "toml", "legacy"],
)
def test_tox_tells_the_dependencies_the_command_and_the_variables(source, text, monkeypatch):
    monkeypatch.setenv("TOKEN", "of the host")

    plan = plan_of({"pyproject.toml": PACKAGE, source: text})

    assert installed(plan) == ["six", "django>=5", "pytest", "-r", "pyproject.toml"]
    assert command_of(plan) == ("python -m pytest tests", source)
    assert dict(each.value for each in plan.variables if each.value[0][:2] in ("DJ", "MO", "TO", "PI")) == {
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "MODE": "quick",
    }
    assert Sourced(("PYTHONPATH", "/workarea/lib"), source) in plan.variables


@pytest.mark.parametrize(
    ("tree", "command"),
    [
        ({"tests/test_a.py": "", "bench/test_b.py": ""}, "python -m pytest tests"),
        ({"tests/test_a.py": "", "pytest.ini": "[pytest]\ntestpaths = x"}, "python -m pytest"),
        ({"tests.py": ""}, "python -m pytest ./tests.py"),
        (
            {"a/__init__.py": "", "a/test.py": "class TestModel: ...", "a/tests.py": "def test_a(): ..."},
            "python -m pytest ./a/tests.py",
        ),
        ({"shop/tests.py": "", "manage.py": "import django"}, "python manage.py test"),
        ({"tests/test_a.py": "", "runtests.py": ""}, "python runtests.py"),
        ({"test_a.py": "", "Makefile": "test:\n\t@$(PYTHON) -m unittest -v\n"}, "python -m unittest"),
        ({"test_a.py": "", "Makefile": "test:\n\tpytest $(FLAGS)\n"}, "python -m pytest"),
        ({"a/test.py": "", "tox.ini": "[testenv]\nchangedir = a\ncommands = pytest"}, "cd ./a && pytest"),
    ],
)
def test_the_command_suits_the_layout(tree, command):
    assert command_of(detect(files_of({"requirements.txt": "", **tree})))[0] == command


def test_a_project_without_tests_has_no_command():
    plan = detect(files_of({"pyproject.toml": PACKAGE, "examples/test_a.py": ""}))

    assert plan.build
    assert plan.tests == ()


def test_uvs_lock_file_decides_the_versions_and_names_the_workspace():
    lock = '[[package]]\nname = "six"\n[[package]]\nname = "spout"\nsource = {editable = "parts/spout"}'
    plan = plan_of(
        {
            "pyproject.toml": PACKAGE + '[dependency-groups]\ntest = ["pytest"]\ndocs = ["sphinx"]',
            "parts/spout/pyproject.toml": PACKAGE.replace("Kettle", "spout"),
            "uv.lock": lock,
            "tox.ini": "[testenv]\ndeps = six==1.0\ncommands = pytest",
        }
    )

    (export,) = [each.value for each in plan.install if each.source == "uv.lock"]
    assert "--frozen" in export
    assert "--no-default-groups --group test -o" in export
    assert installed(plan) == ["six"]
    assert [each.value.split()[-1] for each in plan.build] == ["./parts/spout", "."]
    assert {"uv.lock", "parts/spout/pyproject.toml"} <= set(plan.inputs)


POETRY = """
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.9"
six = "^1.16"
tomli = {version = "*", python = "<3.11"}
numpy = {version = "*", optional = true}
[tool.poetry.group.dev.dependencies]
pytest = {version = "~8.1", extras = ["testing"]}
"""


def test_poetry_is_used_only_for_its_lock_file():
    locked = plan_of({"pyproject.toml": POETRY, "poetry.lock": "package = []"})
    unlocked = plan_of({"pyproject.toml": POETRY})

    assert "poetry" in [each.value.name for each in locked.toolchains]
    assert any(
        "--no-root" in each.value and "--only main --only dev" in each.value for each in locked.install
    )
    assert installed(unlocked) == [
        "six<2,>=1.16",
        'tomli; python_version < "3.11"',
        "pytest[testing]<8.2,>=8.1",
    ]
    assert locked.build == unlocked.build == ()


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("^1.2.3", ">=1.2.3,<2"),
        ("^0.2.3", ">=0.2.3,<0.3"),
        ("^0.0", ">=0.0,<0.1"),
        ("~1", ">=1,<2"),
        ("1.2.*", "==1.2.*"),
        (">= 1.2 < 1.5", ">=1.2,<1.5"),
        ("~2.7 || ^3.6", ">=3.6,<4"),
        ("*", ""),
    ],
)
def test_poetrys_constraints_are_translated(constraint, expected):
    assert specifier(constraint) == expected


def test_setup_py_is_read_and_never_run(tmp_path):
    script = f"""
        from setuptools import Extension, setup
        open({str(tmp_path / "ran")!r}, "w")
        BASE = ["six"]
        extras = dict(docs=["sphinx"])
        extras["tests"] = BASE + ["pytest"]
        setup(name="kettle", extras_require=extras, ext_modules=[Extension("k", ["k.c"])])
    """
    plan = plan_of({"setup.py": script})

    assert installed(plan) == ["-r", "setup.py", "--extra", "tests"]
    assert plan.environments == (Sourced("c", "setup.py"),)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "script",
    ["print 'old'", "a = ['x']\n" + "a = a + a\n" * 99, "(" * 5000, "a = " + "-" * 100_000 + "1", "\0"],
    ids=["Python 2", "doubling", "brackets", "signs", "NUL"],
)
def test_a_setup_py_that_cannot_be_read_is_still_installed(script):
    plan = plan_of({"setup.py": f"import setuptools\n{script}"})

    assert [warning.source for warning in plan.warnings] == ["setup.py"]
    assert plan.build


def test_a_rust_extension_gets_its_crates_before_the_offline_build():
    tree = {
        "pyproject.toml": PACKAGE.replace("hatchling", "maturin"),
        "Cargo.toml": "",
        "tests/test_a.py": "",
    }

    plan = python.detect(files_of(tree), SetupPlan())

    assert [each.value.name for each in plan.toolchains] == ["python", "uv", "rust"]
    assert Sourced("cargo fetch --manifest-path Cargo.toml", "Cargo.toml") in plan.install
    assert [each.value for each in plan.environments] == ["c"]


def test_the_workflows_services_come_with_their_variables():
    text = """
        jobs:
          test:
            services:
              db: {image: "postgres:16-alpine", env: {POSTGRES_DB: shop, PGDATA: /x}}
              search: {image: search}
            steps:
              - uses: someone/redis-action@v1
              - run: pytest
                env: {DATABASE_URL: "postgres://localhost/shop", KEY: "${{ secrets.KEY }}", LD_PRELOAD: x}
    """
    plan = plan_of({"requirements.txt": "", WORKFLOW: text})

    assert [each.value for each in plan.services] == [
        ServiceSpec("postgres", "16", ("db",), (("POSTGRES_DB", "shop"),), withheld=("DATABASE_URL",)),
        ServiceSpec("redis"),
    ]
    from_workflow = [each.value for each in plan.variables if each.source == WORKFLOW]
    assert from_workflow == [("DATABASE_URL", "postgres://localhost/shop")]
    assert "search" in plan.warnings[0].value


def test_a_project_in_one_folder_is_found():
    tree = {"package.json": "{}", "the api/pyproject.toml": PACKAGE, "the api/tests/test_a.py": ""}

    plan = python.detect(files_of({**tree, "docs/requirements.txt": ""}), SetupPlan())

    assert command_of(plan) == ("cd './the api' && python -m pytest tests", "the api/tests/test_a.py")
    assert plan.inputs == ("the api/pyproject.toml",)


@pytest.mark.parametrize(
    "tree",
    [
        {"Cargo.toml": "", "requirements.txt": "mkdocs"},
        {"CMakeLists.txt": "", "pyproject.toml": "[tool.ruff]", "tests/test_cli.py": ""},
        {"go.mod": "", "python/setup.py": "import setuptools"},
        {"package.json": "{}", "requirements.txt": "mkdocs"},
        {"README.md": "", "docs/requirements.txt": ""},
    ],
)
def test_another_kind_of_project_gets_no_python_plan(tree):
    assert python.detect(files_of(tree), SetupPlan()) == SetupPlan()


def test_no_word_of_the_project_becomes_shell_or_an_option():
    project = """
[build-system]
requires = ["--target=/x", "a; touch b", "six; os_name == '$(touch b)'"]
build-backend = "os; os.system('touch b')"
[project]
name = "kettle"
[project.optional-dependencies]
"test; touch b" = ["six"]
[dependency-groups]
test = ["`touch b`", "--target=/x"]
"""
    plan = plan_of({"pyproject.toml": project, "tox.ini": "[testenv]\ncommands = pytest 'a; touch b'"})

    words = [word for each in (*plan.install, *plan.build, *plan.tests) for word in shlex.split(each.value)]
    assert [word for word in words if "touch" in word or "/x" in word] == [
        'six; os_name == "$(touch b)"',
        "a; touch b",
    ]


_KEYS = st.sampled_from(
    [
        *("name", "dependencies", "optional-dependencies", "test", "dev", "poetry", "uv", "tox", "group"),
        *("version", "python", "requires", "requires-python", "env_run_base", "commands", "extras", "hatch"),
        *("envs", "workspace", "members", "sources", "path", "pytest", "addopts", "include-group", "deps"),
    ]
)
_TEXTS = st.sampled_from(["pytest", "^", "^1.", "3.9", ".", "..", "-r x", "{posargs", "a @ b", "", "/"])
_TOML = st.recursive(
    (_TEXTS | st.text("ab3.^~<=,*{}[]:- ", max_size=8)).map(repr) | st.sampled_from(["1", "true"]),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(_KEYS, inner, max_size=6).map(
            lambda table: "{" + ", ".join(f"{key} = {value}" for key, value in table.items()) + "}"
        )
    ),
)


@settings(max_examples=150)
@given(st.lists(_TOML, min_size=4, max_size=4), st.text("ab3{}[]:,!-\\'\" ", max_size=30))
def test_values_of_any_shape_give_a_plan(values, line):
    tables = ("project", "tool", "build-system", "dependency-groups")
    pyproject = "".join(f"{name} = {value}\n" for name, value in zip(tables, values, strict=True))
    tox = f"[tox]\nenvlist = {line}\n[testenv]\ndeps = {line}\ncommands = pytest {line}"

    assert plan_of({"pyproject.toml": pyproject, "tox.ini": tox}).tests


def test_only_new_requirements_are_fetched_and_only_by_name():
    base = files_of({"pyproject.toml": PACKAGE + 'dependencies = ["six", "idna>=2"]'})
    lines = ["Six", "idna>=3", "Typing.Extensions", "a @ http://127.0.0.1:9/a.whl"]
    head = files_of(
        {
            "pyproject.toml": PACKAGE + f"dependencies = {lines}",
            "requirements-dev.txt": "--index-url http://127.0.0.1:9\n./evil.whl\nevil.tar.gz\n-e .\nmdurl",
        }
    )

    (fetch,) = fetches(base, head)

    assert fetch.names == ("idna>=3", "typing-extensions", "mdurl")
    assert not any(word in repr(fetch) for word in ("127.0.0.1", "evil"))
    assert len(head.warnings) == 4
    assert fetches(head, head) == ()


def test_too_many_new_requirements_are_refused():
    head = files_of({"requirements.txt": "\n".join(f"name{number}" for number in range(101))})

    assert fetches(files_of({}), head) == ()
    assert "At most 100" in head.warnings[0].value


def test_the_test_session_of_a_noxfile_tells_the_dependencies_and_the_command():
    script = """
        def lint(session):
            session.install("ruff")
        @nox.session(python=PYTHONS)
        def tests(session):
            session.install("freezegun", ROOT, "-r", "pins.txt")
            session.run("coverage", "run", "-m", "pytest", "unit", *session.posargs)
    """
    plan = plan_of({"pyproject.toml": PACKAGE, "noxfile.py": script, "pins.txt": "pytest"})

    assert installed(plan) == ["freezegun", "-r", "pyproject.toml", "-r", "pins.txt"]
    assert command_of(plan) == ("python -m pytest unit", "noxfile.py")


def test_tests_of_proxies_run_without_the_sandboxs_proxy():
    line, _ = command_of(plan_of({"tests/test_web.py": "monkeypatch.setenv('HTTP_PROXY', url)"}))

    assert line.startswith("env -u http_proxy -u https_proxy ")
    assert line.endswith(" -u NO_PROXY python -m pytest tests")


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ("PYTHONPATH=src python -m pytest", "PYTHONPATH=src python -m pytest"),
        ("A=1 DJANGO_SETTINGS_MODULE=site.test uv run pytest", "DJANGO_SETTINGS_MODULE=site.test pytest"),
        ("PYTHONPATH='a;b' pytest", "pytest"),
    ],
)
def test_a_command_keeps_the_plain_variables_that_its_imports_need(written, command):
    plan = plan_of({"Makefile": f"test:\n\t{written}\n"})
    assert command_of(plan) == (command, "Makefile")
    assert "pytest" in installed(plan)


@pytest.mark.parametrize(
    ("top", "command"),
    [
        ({"pyproject.toml": "[tool.ruff]\nline-length = 99"}, "cd ./backend && python -m pytest tests"),
        ({"setup.cfg": "[flake8]\nignore = E501"}, "cd ./backend && python -m pytest tests"),
        ({"pyproject.toml": '[tool.uv.workspace]\nmembers = ["backend"]'}, "python -m pytest"),
        ({"pyproject.toml": PACKAGE}, "python -m pytest"),
    ],
)
def test_a_linters_settings_at_the_top_do_not_hide_the_project_below(top, command):
    plan = detect(files_of({"backend/pyproject.toml": PACKAGE, "backend/tests/test_a.py": "", **top}))
    assert command_of(plan)[0] == command


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ("markers =\n  slow\n  network: needs it\n", "tests -m 'not (network)'"),
        ("markers =\n  network_layer: does not\n", "pytest tests"),
        ("addopts = -m slow\nmarkers = network\n", "pytest tests"),
    ],
)
def test_tests_that_are_marked_as_needing_the_internet_are_left_out(settings, ending):
    tree = {"pytest.ini": f"[pytest]\n{settings}", "tests/test_a.py": ""}
    assert detect(files_of(tree)).test_command.endswith(ending)
