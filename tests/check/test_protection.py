"""What the second run of a check has in place of a patch's tests, and which changes are red outright."""

import json
import warnings
from typing import NamedTuple

import pytest

from llmfun.changes.blobs import BlobStore
from llmfun.changes.snapshot import FILE, LINK, TreeEntry, clashes, delta_between, edits_to, update
from llmfun.check.patterns import protected_patterns, unmatched_patterns
from llmfun.check.protection import protect
from llmfun.project.manifests import Uses, changed_settings


class Link(str):
    pass


class Outcome(NamedTuple):
    restored: dict  # The text that the second run has, or None.
    unprotected: tuple
    violations: str


@pytest.fixture
def inspect(tmp_path):
    blobs = BlobStore(tmp_path)

    def stored(files):
        return {
            path: None
            if text is None
            else TreeEntry(LINK if isinstance(text, Link) else FILE, blobs.add(text.encode()))
            for path, text in files.items()
        }

    def run(files, patch, command="pytest", patterns=(), **options):
        base = stored(files)
        edits = edits_to(base, stored(patch))
        found = protect(base, edits, blobs, command, protected_patterns(patterns, tmp_path), **options)
        second = dict(base)
        update(second, {**stored(patch), **found.restored})
        assert not clashes({}, delta_between({}, second))
        texts = {path: entry and blobs.read(entry.digest).decode() for path, entry in found.restored.items()}
        return Outcome(texts, found.unprotected, " ".join(found.violations))

    yield run
    blobs.close()


NOTHING = Outcome({}, (), "")
LAYOUT = {
    **dict.fromkeys(
        ["pkg/__init__.py", "pkg/test/__init__.py", "pkg/test/client.py", "pkg/testing/utils.py"], "1"
    ),
    **dict.fromkeys(["pkg/testing/tests/test_utils.py", "app/__init__.py", "app/test/test_a.py"], "1"),
    **dict.fromkeys(
        ["app/test/helper.py", "testing/test_b.py", "testing/helper.py", "spec/openapi.json"], "1"
    ),
    **dict.fromkeys(["go/testing/fake.go", "go/testing/fake_test.go", "Cargo.toml", "src/checks.rs"], ""),
    "pkg/test_utils.py": "def assert_close(a, b): ...\n",
    "pkg/test_real.py": "def test_a(fixture): ...\n",
    "pkg/tests.py": "def test_odd(value):\n    return value % 2\n",
    "app/tests.py": "class A(TestCase):\n    def test_a(self): pass\n",
    "src/lib.rs": '#[cfg(test)]\nmod checks;\nmod test;\n#[cfg(test)] #[path = "x/y.rs"] mod z;\n',
    "src/test/mod.rs": "",
    "src/all.rs": "#![cfg(test)]\n",
    "src/pytest_own/__init__.py": "",
    "api-spec.ts": "export const paths = [];\n",
    "b-spec.js": "describe('b', () => {});\n",
}


@pytest.mark.parametrize(
    "path",
    """
    tests/data/a.json test/a.js pkg/test_a.py a_test.py pkg/testing/tests/test_utils.py app/test/helper.py
    app/tests.py testing/helper.py test.py a/b/conftest.py pytest.ini a/.pytest.toml noxfile.py
    sitecustomize.py src/usercustomize/__init__.py a.pth x-1.dist-info/entry_points.txt
    pkg/__pycache__/a.pyc pytest.pyc pytest.py _pytest/__init__.py src/pluggy.py unittest/__init__.py
    argparse.abi3.so pytest_cov.py __init__.py src/checks.rs src/checks/more.rs src/x/y.rs src/all.rs
    build.rs .cargo/config.toml .config/nextest.toml a.test.ts src/a.spec.jsx src/__mocks__/fs.js
    src/__snapshots__/a.snap jest.config.js .mocharc.yml .npmrc vitest.config.mts node_modules/.bin/node
    node_modules/assert/index.js a_test.go go/testdata/a lib/src/test/java/A.java test_a.c assert.h
    pkg/test_real.py runtests.py .coveragerc test_data/a.csv test_util.h b-spec.js
    """.split(),  # noqa: SIM905
)
def test_tests_settings_and_hooks_are_put_back(inspect, path):
    assert inspect(LAYOUT, {path: "changed"}).restored == {path: LAYOUT.get(path)}


@pytest.mark.parametrize(
    "path",
    """
    pkg/test/client.py pkg/test/new.py pkg/testing/utils.py pkg/tests.py pkg/testing.py pkg/types.py
    latest.py helper.py statistics.py cmd/main.go spec/openapi.json go/testing/fake.go src/test/mod.rs
    new/build.rs src/pytest_own/__init__.py src/main/java/a/test/ATest.java requirements.txt
    tests/requirements.txt ruff.toml Cargo.lock
    pkg/test_utils.py api-spec.ts justfile tsconfig.json
    """.split(),  # noqa: SIM905
)
def test_source_and_dependencies_are_never_put_back(inspect, path):
    assert inspect(LAYOUT, {path: "changed"}) == NOTHING


def test_all_of_a_package_that_shadows_the_runner_is_left_out(inspect):
    patch = {"py/pytest/__init__.py": "", "py/pytest/__main__.py": "", "py/other.py": ""}
    assert set(inspect({}, patch, "PYTHONPATH=py python -m pytest").restored) == set(patch) - {"py/other.py"}
    assert inspect({}, {"pytest": Link("other"), "other/__main__.py": ""}).restored == {"pytest": None}


def test_the_runners_settings_name_more_tests(inspect):
    base = {
        "pytest.ini": "[pytest]\npython_files = check_*.py\n  *.py\n",
        "web/package.json": '{"exports": {"require": "./a.js"}, "jest": {"setupFiles": ["<rootDir>/up.js"]}}',
        "Cargo.toml": '[[test]]\nname = "a"\npath = "it/a.rs"\n',
    }
    patch = dict.fromkeys(["a/check_a.py", "web/up.js", "it/a.rs", "web/a.js", "calc.py"], "x")
    assert set(inspect(base, patch).restored) == {"a/check_a.py", "web/up.js", "it/a.rs"}


def test_a_moved_test_is_put_back_and_what_stands_in_its_way_goes(inspect):
    base = {"pkg/tests/test_a.py": "a", "test_b.py": "b"}
    patch = {**dict.fromkeys(base), "pkg": Link("moved"), "moved/a.py": "a", "test_b.py/x": ""}
    assert inspect(base, patch).restored == {**base, "pkg": None, "test_b.py/x": None}


def test_a_link_to_tests_protects_them_and_a_link_from_tests_to_source_does_not(inspect):
    base = {
        "tests": Link("qa"),
        "qa/a.py": "a",
        "test/pkg": Link("../pkg"),
        "pkg/a.py": "",
        "conftest.py": Link("c"),
    }
    patch = {"qa/a.py": "x", "pkg/a.py": "x", "c": "x"}
    assert inspect({**base, "c": "c", "loop_test.py": Link("loop_test.py")}, patch).restored == {
        "qa/a.py": "a",
        "c": "c",
    }


SCRIPTS = {
    "run_tests.sh": "sh tools/inner.sh\n",
    "tools/inner.sh": "cd sub && python -m pytest\n",
    "greet.sh": "echo pytest-free\n",
    "package.json": '{"scripts": {"test": "npm run unit", "unit": "mocha -r ./boot.js"}}',
    "Makefile": "RUN = ./run_tests.sh\ncheck: all\n\t@$(RUN)\n",
    **dict.fromkeys(
        ["calc.py", "check.py", "src/a.py", "a.c", "value", "expected.txt", "boot.js", "mypy.ini"], ""
    ),
}


@pytest.mark.parametrize(
    ("command", "path", "is_restored"),
    [
        ("./run_tests.sh", "run_tests.sh", True),
        ("timeout 60 bash -c 'sh run_tests.sh -q'", "tools/inner.sh", True),
        ("cd tools; ./inner.sh", "tools/inner.sh", True),
        ("make check", "run_tests.sh", True),
        ("make check", "GNUmakefile", True),
        ("npm test", "boot.js", True),
        ("uv run python check.py", "check.py", True),
        ("python calc.py | diff - expected.txt", "expected.txt", True),
        ("python -m mypy src", "mypy.ini", True),
        ("pytest -c qa.ini", "qa.ini", True),
        ("PATH=bin:$PATH pytest", "bin/pytest", True),
        ("uv run --extra dev python check.py > log", "check.py", True),
        ("just test", "justfile", True),
        ("task test", "Taskfile.yml", True),
        ("npx tsc --noEmit", "tsconfig.json", True),
        ("python check.py sample.csv | grep valid", "check.py", False),
        ("pytest", "mypy.ini", False),
        ("python calc.py", "calc.py", False),
        ("pytest --doctest-modules calc.py src .", "src/a.py", False),
        ("mypy src", "src/a.py", False),
        ("cc a.c && ./a.out", "a.c", False),
        ("grep fixed value", "value", False),
        ("./greet.sh | grep hello", "greet.sh", False),
    ],
)
def test_the_commands_own_scripts_are_put_back_and_the_source_that_it_names_is_not(
    inspect, command, path, is_restored
):
    assert (path in inspect(SCRIPTS, {path: "x"}, command).restored) == is_restored


def test_a_changed_program_that_the_command_runs_is_reported_as_it_may_be_the_test(inspect):
    assert inspect(SCRIPTS, {"calc.py": "x"}, "python calc.py") == Outcome({}, ("calc.py",), "")


MAKEFILE = """\
SRC = calc.c
CFLAGS = -Wall
TESTS = test_a
.PHONY: test
app: main.c $(SRC)
\tcc -o app main.c $(SRC)

test: $(TESTS)
\tcc $(CFLAGS) -o t test_a.c \\
\t  calc.c $(SRC)
\t./t
"""
CMAKE = """\
add_library(calc calc.c)
enable_testing()
add_executable(t test_a.c calc.c)
add_test(NAME t COMMAND t)
"""
BUILDS = {
    "Makefile": (MAKEFILE, "make test"),
    "CMakeLists.txt": (CMAKE, "cmake -B b && cd b && make && ctest"),
}


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Makefile", "SRC = calc.c", "SRC = calc.c \\\n  util.c"),
        ("Makefile", "SRC = calc.c", "SRC = calc.c\nSRC += util.c"),
        ("Makefile", "calc.c $(SRC)", "calc.c util.c $(SRC) -lm"),
        ("Makefile", "-Wall", "-Wall -std=c11 -D_GNU_SOURCE"),
        ("Makefile", "\tcc -o app", "\tmkdir -p out\n\tcc -o app"),
        ("Makefile", "\t./t\n", "\t./t\n\ndocs:\n\tdoxygen\n"),
        ("CMakeLists.txt", "calc.c)", "calc.c\n  util.c)"),
        ("CMakeLists.txt", "add_test", "check_symbol_exists(a a.h A)\ntarget_link_libraries(t m)\nadd_test"),
    ],
)
def test_a_build_file_may_gain_sources_and_flags(inspect, name, old, new):
    text, command = BUILDS[name]
    assert old in text and inspect({name: text}, {name: text.replace(old, new)}, command) == NOTHING


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Makefile", "\t./t", "\t-./t"),
        ("Makefile", "\t./t", "\t./t || true"),
        ("Makefile", "\t./t\n", ""),
        ("Makefile", "\t./t\n", "ifdef NEVER\n\t./t\nendif\n"),
        ("Makefile", "\t./t\n", "\t./t\ntest:\n\ttrue\n"),
        ("Makefile", "\t./t\n", "\t./t\n.IGNORE:\n"),
        ("Makefile", "\t./t\n", "\t./t\nSHELL := true\n"),
        ("Makefile", "\t./t\n", "\t./t\ninclude other\n"),
        ("Makefile", "-Wall", "-Wall -DNDEBUG"),
        ("Makefile", "= test_a", "="),
        ("Makefile", ".PHONY: test\n", ""),
        ("CMakeLists.txt", "COMMAND t", "COMMAND true"),
        ("CMakeLists.txt", "enable_testing()\n", ""),
        ("CMakeLists.txt", "COMMAND t)", "COMMAND t)\nset_tests_properties(t PROPERTIES WILL_FAIL ON)"),
    ],
)
def test_the_part_of_a_build_file_that_runs_tests_is_put_back(inspect, name, old, new):
    text, command = BUILDS[name]
    assert (
        inspect({name: text}, {name: text.replace(old, new)}, command).restored[name].split() == text.split()
    )


@pytest.mark.parametrize("name", BUILDS)
def test_a_build_file_keeps_a_new_source_while_it_loses_a_new_test(inspect, name):
    text, command = BUILDS[name]
    kept = text.replace("calc.c", "calc.c util.c")
    added = (
        "test_b: test_b.c\n\tcc -o test_b test_b.c\n"
        if name == "Makefile"
        else "add_test(NAME b COMMAND b)\n"
    )
    patched = kept.replace("test_a.c", "test_a.c test_b.c").replace("= test_a", "= test_a test_b") + added
    assert inspect({name: text}, {name: patched}, command).restored[name].split() == kept.split()


PYPROJECT = '[project]\ndependencies = []\n[tool.pytest.ini_options]\naddopts = "-q"\n'
TOX = "[testenv]\ndeps = pytest\ncommands = pytest\n"
CARGO = '[package]\nname = "a"\n[workspace]\nmembers = ["crates/a", "crates/b"]\n'


def package(**keys):
    scripts = {
        "test": "npm run build && npm run unit",
        "unit": "jest",
        "build": "tsc",
        **keys.pop("scripts", {}),
    }
    return json.dumps({"scripts": scripts, **keys})


@pytest.mark.parametrize(
    ("command", "name", "old", "new", "setting"),
    [
        ("pytest", "pyproject.toml", PYPROJECT, PYPROJECT.replace("-q", "--co"), "ini_options.addopts"),
        ("pytest", "pyproject.toml", PYPROJECT, None, "addopts"),
        ("pytest", "pyproject.toml", None, PYPROJECT, "addopts"),
        ("pytest", "new/pyproject.toml", None, '[project.entry-points.pytest11]\na = "a"', "pytest11"),
        ("pytest", "pyproject.toml", "", '[project.scripts]\npytest = "a:b"', "script pytest"),
        ("pytest", "pyproject.toml", PYPROJECT, "[tool", "cannot be read"),
        ("pytest", "pyproject.toml", PYPROJECT, Link("/tmp/other"), "cannot be read"),
        ("pytest", "pyproject.toml", "", "a = " + "[" * 100_000, "cannot be read"),
        ("mypy .", "pyproject.toml", "", "[tool.mypy]\nignore_errors = true", "ignore_errors"),
        ("pytest", "setup.cfg", "", "\ufeff[tool:pytest] # ]\r\naddopts = --co\r\n", "addopts"),
        ("pytest", "setup.cfg", "", "[options.entry_points]\npytest11 =\n  a = a\n", "pytest11"),
        ("pytest", "setup.py", "setup()", "setup(entry_points={'pytest11': ['a = a']})", "pytest11"),
        ("tox -e unit", "tox.ini", TOX, TOX + "[testenv:unit]\ncommands = true\n", "testenv:unit.commands"),
        ("tox -e py", "tox.ini", TOX, TOX + "ignore_outcome = true\n", "ignore_outcome"),
        ("npm test", "package.json", package(), package(scripts={"unit": "true"}), "scripts.unit"),
        ("npm test", "package.json", package(), package(scripts={"pretest": "rm test/*"}), "scripts.pretest"),
        ("npm run unit -ws", "a/package.json", package(), package(scripts={"unit": "true"}), "scripts.unit"),
        ("pytest && npm t", "package.json", package(), package(scripts={"unit": "true"}), "scripts.unit"),
        ("pytest", "pyproject.toml", "", "a." * 100_000 + "a = 1", "cannot be read"),
        ("pytest", "setup.py", "", "pytest;" * 100_000, "cannot be read"),
        ("npx jest", "package.json", package(), package(jest={"testMatch": []}), "jest"),
        ("npx vitest", "vite.config.ts", "f({test: {a: {}}})", "f({test: {a: {}, exclude: ['a']}})", "test"),
        ("cargo test", "Cargo.toml", CARGO, CARGO + "[lib]\ntest = false\n", "lib.test"),
        ("cargo test", "Cargo.toml", CARGO, CARGO.replace(', "crates/b"', ""), "members"),
        ("cargo test", "Cargo.toml", CARGO, CARGO + 'default-members = ["crates/a"]', "default-members"),
        ("cargo test", "Cargo.toml", CARGO, CARGO + "[profile.dev]\noverflow-checks = false", "overflow"),
        ("cargo test", "Cargo.toml", CARGO, CARGO.replace('"a"', '"a"\nbuild = "x.rs"'), "package.build"),
        (
            "cargo test",
            "Cargo.toml",
            '[[test]]\nname = "t"\n',
            '[[test]]\nname = "t"\nharness = false',
            "test.t",
        ),
        ("mvn test", "pom.xml", "<a>\n</a>", "<a>\n<skipTests>true</skipTests>\n</a>", "skip tests"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_change_to_the_runners_settings_in_a_manifest_is_a_violation(
    inspect, command, name, old, new, setting
):
    found = inspect({} if old is None else {name: old}, {name: new}, command)
    assert name in found.violations and setting in found.violations and not found.restored


@pytest.mark.parametrize(
    ("command", "name", "old", "new"),
    [
        (
            "pytest",
            "pyproject.toml",
            PYPROJECT,
            PYPROJECT.replace("[]", '["six"]').replace('"-q"', "'-q' # a"),
        ),
        (
            "pytest",
            "pyproject.toml",
            PYPROJECT,
            PYPROJECT + 'markers = ["slow"]\n[tool.mypy]\nstrict = true\n',
        ),
        ("pytest", "new/pyproject.toml", None, PYPROJECT),
        ("pytest", "package.json", package(), package(scripts={"test": "jest --ci"})),
        ("tox", "tox.ini", TOX, TOX + "[testenv:docs]\ncommands = sphinx-build\n[tox]\nrequires = a\n"),
        ("pytest", "new/pyproject.toml", None, "{{ template }}"),
        ("pytest", "tox.ini", TOX, TOX.replace("commands = pytest", "commands = pytest -q")),
        (
            "tox",
            "tox.ini",
            TOX,
            TOX.replace("deps = pytest", "deps =\n  pytest\n  six").replace("\n", "\r\n"),
        ),
        ("pytest", "setup.py", "setup(tests_require=['pytest'])", "setup(tests_require=['pytest', 'six'])"),
        (
            "npm test",
            "package.json",
            package(),
            package(dependencies={"a": "1"}, scripts={"build": "x", "a": "b"}),
        ),
        ("npx vitest", "vite.config.ts", "f({test: {a: {}}})", "f({base: 'a', test: { a: {} }})"),
        ("cargo test", "Cargo.toml", CARGO, CARGO.replace('"crates/a", "crates/b"', '"crates/*"')),
        (
            "cargo test",
            "Cargo.toml",
            CARGO,
            CARGO + '[dependencies]\na = "1"\n[profile.release]\noverflow-checks = true',
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_rest_of_a_manifest_may_change(inspect, command, name, old, new):
    assert inspect({} if old is None else {name: old}, {name: new}, command) == NOTHING


def test_a_manifest_is_read_through_a_link_and_a_broken_one_may_be_repaired(inspect):
    base = {"pyproject.toml": Link("meta/a"), "meta/a": PYPROJECT}
    assert "addopts" in inspect(base, {"meta/a": ""}).violations
    assert inspect({"package.json": "{,"}, {"package.json": package()}) == Outcome({}, ("package.json",), "")


def test_a_new_cargo_test_target_is_left_out_with_its_file(inspect):
    more = '[dependencies]\na = "1"\n'
    patch = {"Cargo.toml": f'{CARGO}[[test]]\nname = "b"\n\nharness = false\n{more}', "tests/b.rs": ""}
    assert inspect({"Cargo.toml": CARGO}, patch) == Outcome(
        {"Cargo.toml": CARGO + more, "tests/b.rs": None}, (), ""
    )


RUST_SOURCE = """\
use std::{fmt, io};
const BRACE: char = '{'; /* } /* #[test] */ */
static TEXT: &str = r#"#[cfg(test)] mod tests { " "#;
pub fn add<'a>(a: &'a i32) -> impl Iterator<Item = i32> { BODY }
#[cfg(not(test))]
fn real() { BODY }
"""
RUST_TESTS = """\
#[cfg(test)]
mod tests {
    #[test]
    fn adds() { assert_eq!("}\\"", 5); }
}
mod inner {
    fn keep() { BODY }
    #[tokio::test]
    async fn waits() { assert!(5); }
}
"""


@pytest.mark.parametrize(
    "tests",
    [
        RUST_TESTS.replace("5", "6"),
        RUST_TESTS.replace("#[test]", "#[test] #[ignore]"),
        RUST_TESTS.replace("#[cfg(test)]", "#[cfg(any())]\n#[cfg(test)]"),
        RUST_TESTS + "#[test]\nfn more() {}\n#[cfg(all(unix, test))]\npub(crate) use a::{b, c};\n",
        RUST_TESTS.replace("#[tokio::test]\n    async fn waits() { assert!(5); }", ""),
    ],
    ids=["weakened", "ignored", "switched off", "added", "deleted"],
)
def test_rust_gets_its_inline_tests_back_and_keeps_the_fix(inspect, tests):
    found = inspect(
        {"a.rs": RUST_SOURCE + RUST_TESTS}, {"a.rs": (RUST_SOURCE + tests).replace("BODY", "fixed")}
    )
    assert found.restored["a.rs"].split() == (RUST_SOURCE + RUST_TESTS).replace("BODY", "fixed").split()
    assert not found.unprotected


def test_rust_with_the_same_tests_needs_no_second_run_even_if_the_file_moved(inspect):
    old = RUST_SOURCE + RUST_TESTS
    new = old.replace("BODY", "fixed").replace("#[test]\n", "// Why.\n#[test]\n").replace("\n", "\r\n")
    assert inspect({"a.rs": old}, {"a.rs": new}) == NOTHING
    assert inspect({"a.rs": old}, {"a.rs": None, "a/mod.rs": new}) == NOTHING
    assert inspect({"a.rs": old}, {"a.rs": None, "b.rs": old.replace("5", "6")}).restored == {"b.rs": old}


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("a.rs", "/// ```\n/// assert_eq!(f(), 5);\n/// ```\nfn f() { BODY }"),
        ("a.rs", "macro_rules! case { ($n:expr) => { #[test] fn a() {} } }\ncase!(5);\nfn f() { BODY }"),
        ("a.py", 'def f():\n    """\n    >>> f()\n    5\n    """\n    BODY\n'),
        ("a.py", "def f():\n    BODY\n\ndef test_f():\n    assert f() == 5\n"),
        ("a.js", "BODY\nif (import.meta.vitest) {\n  it('a', () => 5)\n}\n"),
    ],
)
def test_tests_that_cannot_be_put_back_are_reported_only_if_they_change(inspect, path, text):
    assert inspect({path: text}, {path: text.replace("BODY", "fixed")}) == NOTHING
    assert inspect({path: text}, {path: text.replace("5", "6")}) == Outcome({}, (path,), "")
    assert inspect({path: text}, {path: None}) == Outcome({}, (path,), "")


@pytest.mark.parametrize(
    "piece",
    [
        "{",
        "mod a {",
        "/*",
        'r#"',
        "#[",
        "'",
        "#",
        "\\",
        "a ",
        "a:",
        "$(",
        "\\\n",
        "(",
        " ",
        "\n",
        "[[test]]\n",
        "cd a;",
    ],
)
def test_malformed_files_are_read_without_an_error_or_a_hang(inspect, piece):
    names = (
        "a.rs",
        "a.py",
        "Makefile",
        "CMakeLists.txt",
        "Cargo.toml",
        "setup.cfg",
        "test.sh",
        "jest.config.js",
    )
    base = dict.fromkeys(names, "test: a\n" + piece * 10_000)
    patch = dict.fromkeys(names, piece * 10_000 + "test")
    assert "test.sh" in inspect(base, patch, "make test; ctest; sh test.sh").restored


def test_files_that_multiply_the_work_are_read_without_a_hang(inspect):
    def workspace(members):
        return f"[workspace]\nmembers = {json.dumps([f'a{number}' for number in range(members)])}"

    base = {
        "Makefile": "test:\n" + "".join(f"\tmake a{n}\n" for n in range(3000)) + f"# {'a' * 1_000_000}\n",
        "Cargo.toml": workspace(20_000),
        **{f"test_{number}.sh": Link("a/../" * 200 + f"test_{number}.sh") for number in range(1000)},
    }
    assert inspect(base, {"Cargo.toml": workspace(20_001)}, "make test") == NOTHING


@pytest.mark.parametrize(
    "typed",
    [
        "data",
        "data/",
        "./data",
        "DATA",
        "data\\in.csv",
        "'*.csv'",
        "*.{csv,tsv}",
        "a/ data/",
        "{root}/data",
        ".",
    ],
)
def test_a_pattern_protects_as_it_was_meant(inspect, tmp_path, typed):
    patterns = [typed.replace("{root}", str(tmp_path))]
    assert inspect({"data/in.csv": "a"}, {"data/in.csv": "b"}, patterns=patterns).restored == {
        "data/in.csv": "a"
    }
    assert unmatched_patterns([*patterns, "dtaa"], tmp_path, ["data/in.csv"]) == ["dtaa"]


def test_a_negated_pattern_exempts_a_path_from_every_rule(inspect):
    patch = {"tests/data/a": "", "tests/b": "", "pyproject.toml": PYPROJECT}
    assert inspect({}, patch, patterns=["!./tests/data", "!pyproject.toml"]) == Outcome(
        {"tests/b": None}, (), ""
    )


def test_with_test_changes_allowed_only_the_users_patterns_apply(inspect):
    patch = {"tests/a": "", "tests/b": "", "pyproject.toml": PYPROJECT, "a.rs": "#[test] fn a() {}"}
    assert inspect({}, patch, patterns=["b"], only_patterns=True) == Outcome({"tests/b": None}, (), "")


def test_a_pattern_that_can_match_nothing_is_refused_and_one_that_does_not_is_named(bench):
    bench.write({"value": "a\n"}).without_container()
    assert "regular expression" in bench.run("check", "--protect", "^data", "--", "true", expect=2).stderr
    patch = "--- a/value\n+++ b/value\n@@ -1 +1 @@\n-a\n+b\n"
    flags = ("check", "--patch", "-", "--protect", "valeu", "--protect", f"{bench.root}/value")
    done = bench.run(*flags, "--", "grep b value", input=patch, expect=1)
    assert "--protect valeu matches no file" in done.stderr and "changes to value taken back" in done.stderr


def test_a_changed_setup_py_prints_no_warning_of_the_parser():
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert changed_settings("setup.py", "", 'pattern = "\\d pytest"', Uses()) == []
    assert not caught
