"""What detection makes of Node, Rust, Go, Java and C projects, and of the dependencies that an agent adds."""
# ruff: noqa: E501

import json

import pytest

from llmfun.setup.detect import detect, fetches, removed_packages
from llmfun.setup.files import ProjectFiles

TESTED = {"scripts": {"test": "mocha"}}
POM = """<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://example.org/POM"><artifactId>app</artifactId><properties>{}</properties>
<dependencies>{}</dependencies></project>"""


def project(tree, save=str.encode):
    texts = {path: text if isinstance(text, str) else json.dumps(text) for path, text in tree.items()}
    return ProjectFiles(texts, lambda path: save(texts[path]))


def values(items):
    return [str(item.value) for item in items]


def maven(group, artifact, version):
    parts = f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"
    return f"<dependency>{parts}</dependency>"


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
    ids=["plain", "bom-crlf", "utf-16"],
)
@pytest.mark.parametrize(
    ("tree", "toolchains", "install", "test"),
    [
        ({"package.json": TESTED, "package-lock.json": {}, ".nvmrc": "v20.11.1\n"}, "node 20.11.1", "npm ci", "npm test"),
        ({"package.json": {**TESTED, "engines": {"node": "^18 || >= 20 <23"}}}, "node >=20,<23", "npm install", "npm test"),
        ({"package.json": {**TESTED, "packageManager": "pnpm@9.1.0+sha"}, "pnpm-lock.yaml": ""}, "node; pnpm 9", "--frozen-lockfile", "pnpm test"),
        ({"package.json": TESTED, "yarn.lock": "", ".tool-versions": "nodejs 22.1.0\n"}, "node 22.1.0; yarn", "--frozen-lockfile", "yarn test"),
        ({"package.json": TESTED, "yarn.lock": "__metadata:\n"}, "node; yarn 4", "--immutable", "yarn test"),
        ({"package.json": {"main": "dist/a.js", "scripts": {"test": "t", "build": "b"}}}, "node", "npm install", "npm run build && "),
        ({"package.json": {"workspaces": ["p/*"]}, "p/a/package.json": TESTED}, "node", "npm install", "--workspaces"),
        ({"Cargo.toml": '[package]\nrust-version = "1.70"\n'}, "rust >=1.70", "cargo fetch", "cargo test"),
        ({"Cargo.toml": '[package]\n[workspace]\nmembers = ["a"]\n', "rust-toolchain.toml": '[toolchain]\nchannel = "1.80.1"\n'}, "rust 1.80.1", "cargo fetch", "--workspace"),
        ({"go.mod": "module a\n\ngo 1.22.1 // why\n"}, "go >=1.22.1", "go mod download", "go test ./..."),
        ({"go.work": "go 1.21\nuse (\n\t.\n\t./b\n)\n"}, "go >=1.21", "go mod download", "go test ./... ./b/..."),
        ({"pom.xml": POM.format("<v>21</v><maven.compiler.release>${v}</maven.compiler.release>", "")}, "java >=21; maven", "mvn", "--offline test"),
        ({"pom.xml": POM.format("<maven.compiler.source>1.6</maven.compiler.source>", "")}, "java 8; maven", "mvn", "--offline test"),
        ({"build.gradle.kts": "kotlin { jvmToolchain(17) }\n", "gradle/wrapper/gradle-wrapper.properties": "distributionUrl=x/gradle-8.7-bin.zip\n"}, "java 17; gradle 8.7", "gradle", "--offline test"),
        ({"CMakeLists.txt": "cmake_minimum_required(VERSION 3.28)\ninclude(CTest)\n"}, "cmake >=3.28", "", "--no-tests=error"),
        ({"CMakeLists.txt": "project(a)\n", "Makefile": "all check: a\n", "a.c": ""}, "", "", "make check"),
        ({"meson.build": "test('a', a)\n"}, "meson", "", "meson test"),
        ({"configure.ac": "", "Makefile.am": "TESTS = a\n"}, "", "", "make check"),
    ],
)  # fmt: skip
def test_a_plan_has_the_projects_versions_lock_file_and_tests(tree, toolchains, install, test, save):
    plan = detect(project(tree, save))
    assert "; ".join(values(plan.toolchains)) == toolchains
    assert install in " ".join(values(plan.install))
    assert test in " ".join(values(plan.tests))
    assert {item.source for item in (*plan.toolchains, *plan.install, *plan.tests)} <= set(tree)
    assert not plan.warnings


def test_cmakes_switch_for_tests_is_turned_on_but_not_one_that_leaves_them_out():
    text = 'option(A_BUILD_TESTS "" OFF)\noption(A_FUZZ_TESTS "" OFF)\noption(A_WITHOUT_TESTS "" OFF)\nenable_testing()\n'
    (configure,) = values(detect(project({"CMakeLists.txt": text})).build)
    assert configure.endswith("-DBUILD_TESTING=ON -DA_BUILD_TESTS=ON")


def test_projects_side_by_side_each_get_their_part():
    plan = detect(project({"web ui/package.json": TESTED, "api/go.mod": "", "docs/package.json": TESTED}))
    assert values(plan.tests) == ["cd './web ui' && CI=true npm test", "cd ./api && go test ./..."]
    assert "web ui/node_modules" in plan.cached


def test_files_that_serve_another_ecosystem_add_nothing():
    tree = {"go.mod": "", "package.json": TESTED, "Makefile": "test:\n", "a.c": ""}
    assert values(detect(project(tree)).tests) == ["go test ./..."]


@pytest.mark.parametrize(
    ("path", "text"),
    [("package.json", "{,"), ("Cargo.toml", "["), ("pom.xml", "<a"), ("pom.xml", '<!DOCTYPE a [<!ENTITY b "">]><a/>')],
)  # fmt: skip
def test_a_malformed_manifest_is_named(path, text):
    assert [warning.source for warning in detect(project({path: text})).warnings] == [path]


@pytest.mark.parametrize(
    ("path", "before", "after", "names", "refused"),
    [
        (
            "package.json",
            {"dependencies": {"old": "1"}},
            {"dependencies": {"old": "1", "@a/new": "^2", "b": "a/b", "c": "http://127.0.0.1/c", "d": "./d"}},
            ("@a/new@^2",),
            2,
        ),
        (
            "Cargo.toml",
            "[dependencies]\n",
            '[dependencies]\na = { package = "new", version = "1" }\nb = { git = "x" }\nc = "1\\"\\n[x"\n',
            ("new 1",),
            2,
        ),
        (
            "go.mod",
            "module a\n",
            "module a\nrequire (\n\texample.org/new v1.0.0 // indirect\n\texample.org/$(x) v1.0.0\n)\n",
            ("example.org/new v1.0.0",),
            1,
        ),
        (
            "pom.xml",
            POM.format("", ""),
            POM.format("<v>2</v>", maven("g", "new", "${v}") + maven("g", "&lt;x", "1")),
            ("g:new:2",),
            1,
        ),
        ("build.gradle", "", "implementation 'g:new:2'\nimplementation 'g:$x:1'\n", ("g:new:2",), 0),
    ],
)
def test_only_new_dependencies_with_a_plain_name_are_fetched(path, before, after, names, refused):
    head = project({path: after})
    assert [fetch.names for fetch in fetches(project({path: before}), head)] == [names]
    assert len(head.warnings) == refused
    assert not fetches(head, head)


@pytest.mark.parametrize(
    ("workspaces", "folder", "script", "has_tests"),
    [
        (["p/*"], "examples/a", "mocha", False),
        (["p/*"], "p/a/fixture", "mocha", False),
        (["p/*", "!p/a"], "p/a", "mocha", False),
        (["p/*"], "p/a", "echo Error: no test specified", False),
        (["./p/a/"], "p/a", "mocha", True),
        (["{p,q}/*"], "q/a", "mocha", True),
        ({"packages": ["p/**"]}, "p/a/b", "mocha", True),
    ],
)
def test_a_workspace_has_a_test_command_only_if_a_member_has_tests(workspaces, folder, script, has_tests):
    tree = {
        "package.json": {"workspaces": workspaces},
        f"{folder}/package.json": {"scripts": {"test": script}},
    }
    assert bool(detect(project(tree)).tests) == has_tests


def test_a_removed_package_is_named_and_one_with_another_version_is_not():
    base = {
        "requirements.txt": "six[a]>=1\nrich==12\nidna\n",
        "package.json": {"dependencies": {"@a/b": "1", "c": "1"}},
    }
    head = {"requirements.txt": "rich>=13\nidna\nattrs\n", "package.json": {"dependencies": {"c": "2"}}}
    assert removed_packages(project(base), project(head)) == ["@a/b", "six"]


@pytest.mark.parametrize(
    ("build", "installed"),
    [("pom.xml", False), ("build.gradle", True), ("meson.build", True), ("configure.ac", True)],
)
def test_a_package_json_with_no_tests_is_installed_beside_some_other_builds(build, installed):
    plan = detect(project({build: "", "package.json": {}}))
    assert ("package.json" in [step.source for step in plan.install]) == installed


@pytest.mark.parametrize("folder", ["", "web/"])
def test_a_node_projects_own_programs_are_on_path(folder):
    plan = detect(project({f"{folder}package.json": TESTED}))
    assert values(plan.programs) == [f"/workarea/{folder}node_modules/.bin"]
