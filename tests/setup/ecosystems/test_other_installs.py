"""Real package managers install a project, run its tests offline, and fetch what the agent adds.

Cargo uses its real registry. npm, pnpm, Yarn, Go, Maven and Gradle use servers on loopback.
"""

import json

import pytest

from tests.support import registries
from tests.support.model_server import ModelServer, call, say
from tests.support.network import mirror_addresses

# A group starts before the single tests do, so these long ones are not left for the end.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("installs")]

JAVA_TEST = "src/test/java/ATest.java"


@pytest.fixture(autouse=True)
def set_up(bench):
    bench.configure(sandboxConfig={"setup": True, "allowNet": mirror_addresses()})


def allow(bench, url):
    bench.configure(sandboxConfig={"allowNet": [*mirror_addresses(), url.removeprefix("http://")]})


def passes_and_then_needs_no_registry(bench, asked, *command):
    """The second check runs `command`, if given, in place of tests that are slow to build again."""
    asked.clear()
    bench.run("check")
    assert asked
    asked.clear()
    assert "from the cache" in bench.run("check", "--", *command).stderr
    assert not asked


def agent_adds(bench, edits, test, changed=()):
    """The agent writes `edits`, which name a new dependency. Its tests pass only once it has asked for it."""
    writes = [call("writeFile", path=path, content=text) for path, text in edits.items()]
    script = [*writes, call("installDependencies"), call("executeCommand", command=test), say("Done")]
    with ModelServer(script) as server:
        bench.use(server).run("-p", "Add it")
    installed, tested = (request["messages"][-1]["content"] for request in server.requests[-2:])
    assert not installed.startswith("error"), installed
    assert tested.startswith("Exit code 0."), tested
    stat = bench.run("diff", "--stat").stdout.splitlines()[:-1]
    assert {line.split()[1] for line in stat} == {*edits, *changed}


def lock_file(bench, command, path):
    """Has the package manager write its own lock file, and puts that in the project."""
    text = bench.run("exec", "--", "sh", "-c", f"({command}) >&2 && cat {path}").stdout
    bench.write({path: text})


@pytest.mark.parametrize(
    ("manager", "lock", "command"),
    [
        ("npm@10", "", ""),
        ("npm@10", "package-lock.json", "npm install"),
        ("pnpm@10", "pnpm-lock.yaml", "pnpm install"),
        ("yarn@1.22.22", "yarn.lock", "yarn install"),
        ("yarn@4.9.1", "yarn.lock", "yarn install"),
    ],
)
def test_node(bench, monkeypatch, manager, lock, command):
    def manifest(*names):
        scripts = {"test": "node test.js", "prepare": "cp source.js built.js"}
        wanted = dict.fromkeys(names, "^1.0.0")
        return json.dumps(
            {"name": "a", "packageManager": manager, "scripts": scripts, "dependencies": wanted}
        )

    built = "source" if manager.startswith("yarn@4") else "built"  # Yarn 4 never runs `prepare`.
    files = {
        "package.json": manifest("one"),
        "test.js": f"require('./{built}')",
        "source.js": "require('one')",
    }
    bench.write(
        {**files, ".yarnrc.yml": "unsafeHttpWhitelist: [127.0.0.1]\n", ".gitignore": ".yarn\n.pnp*\n"}
    )
    with registries.registry(registries.npm) as (url, asked):
        allow(bench, url)
        monkeypatch.setenv("NPM_CONFIG_REGISTRY", url)
        if lock:
            lock_file(bench, command, lock)
        passes_and_then_needs_no_registry(bench, asked)
        edits = {"package.json": manifest("one", "two"), "source.js": "require('one'); require('two')"}
        agent_adds(bench, edits, f"{manager.partition('@')[0]} test", [lock] if lock else [])


def test_go(bench, monkeypatch):
    def files(*names):
        imports = "".join(f'import _ "example.org/{name}"\n' for name in names)
        return {
            "go.mod": "module a\ngo 1.21\n"
            + "".join(f"require example.org/{name} v1.0.0\n" for name in names),
            "a_test.go": f'package a\nimport "testing"\n{imports}func TestA(t *testing.T) {{}}\n',
        }

    with registries.registry(registries.go) as (url, asked):
        allow(bench.write(files("one")), url)
        monkeypatch.setenv("GOPROXY", url)
        monkeypatch.setenv("GOSUMDB", "off")
        # Each new container compiles the standard library.
        monkeypatch.setenv("GOFLAGS", "'-gcflags=all=-N -l -dwarf=false' -vet=off")
        bench.configure(sandboxConfig={"passEnv": ["GOSUMDB", "GOFLAGS"]})
        lock_file(bench, "go mod tidy", "go.sum")
        passes_and_then_needs_no_registry(bench, asked, "sh", "-c", "GOPROXY=off go list -deps -test ./...")
        agent_adds(bench, files("one", "two"), "GOPROXY=off go test ./...", ["go.sum"])


def java_test(body):
    return f"public class ATest {{ @org.junit.Test public void a() {{ {body} }} }}"


@pytest.fixture
def maven_mirror(bench, home):
    with registries.registry(registries.maven) as (url, asked):
        allow(bench, url)
        (home / ".m2").mkdir()
        mirror = f"<mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{url}</url></mirror>"
        (home / ".m2/settings.xml").write_text(f"<settings><mirrors>{mirror}</mirrors></settings>")
        yield asked


JUNIT, ADDED = "junit:junit:4.x", "com.google.guava:guava:debian"
USES_ADDED = java_test('com.google.common.base.Strings.repeat("a", 2);')


def test_maven(bench, maven_mirror):
    def pom(*names):
        form = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
        folder = registries.DEBIAN_MAVEN / "org/apache/maven/plugins"
        plugins = [f"maven-{name}-plugin" for name in ("resources", "compiler", "surefire")]
        pinned = [form.format("org.apache.maven.plugins", p, registries.release(folder / p)) for p in plugins]
        return (
            f"<project><modelVersion>4.0.0</modelVersion>{form.format('a', 'a', 1)}<properties>"
            "<maven.compiler.release>17</maven.compiler.release></properties><dependencies>"
            + "".join(f"<dependency>{form.format(*name.split(':'))}</dependency>" for name in names)
            + f"</dependencies><build><plugins>{''.join(f'<plugin>{p}</plugin>' for p in pinned)}"
            "</plugins></build></project>"
        )

    bench.write({"pom.xml": pom(JUNIT), JAVA_TEST: java_test(""), ".gitignore": "target\n"})
    bench.write({".mvn/jvm.config": registries.QUICK_JVM})
    passes_and_then_needs_no_registry(bench, maven_mirror, "true")  # The first check's tests ran --offline.
    agent_adds(bench, {"pom.xml": pom(JUNIT, ADDED), JAVA_TEST: USES_ADDED}, "mvn -B --offline test")
    red = bench.write({JAVA_TEST: java_test("assert false;")}).run("check", "--json", expect=1)
    assert "Tests run: 1, Failures: 1" in json.loads(red.stdout)["output"]
    assert json.loads(red.stdout)["tests"] == 1
    (bench.root / JAVA_TEST).unlink()
    empty = json.loads(bench.run("check", "--json", expect=1).stdout)
    assert empty["exitCode"] == 0 and "No test ran" in empty["problem"]


def test_gradle(bench, maven_mirror):
    def script(*names):
        wanted = "".join(f"testImplementation '{name}'\n" for name in names)
        return f"plugins {{ id 'java' }}\nrepositories {{ mavenCentral() }}\ndependencies {{\n{wanted}}}\n"

    bench.write({"build.gradle": script(JUNIT), JAVA_TEST: java_test(""), ".gitignore": "build\n.gradle\n"})
    bench.write({"gradle.properties": f"org.gradle.jvmargs={registries.QUICK_JVM}\n"})
    passes_and_then_needs_no_registry(bench, maven_mirror, "true")  # The first check's tests ran --offline.
    edits = {"build.gradle": script(JUNIT, ADDED), JAVA_TEST: USES_ADDED}
    agent_adds(bench, edits, "gradle --no-daemon --offline test")


def test_cargo(bench):
    def files(crates, check):
        package = '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n'
        return {
            "Cargo.toml": f"{package}[dependencies]\n{crates}",
            "src/lib.rs": f"#[test] fn a() {{ assert!({check}); }}\n",
        }

    bench.write(files('itoa = "1"\n', 'itoa::Buffer::new().format(1) == "1"'))
    assert "1 passed" in bench.run("check").stdout
    agent_adds(bench, files('itoa = "1"\nhex = "0.4"\n', 'hex::encode("a") == "61"'), "cargo test")


@pytest.mark.parametrize(
    "files",
    [
        {"CMakeLists.txt": "project(a C)\nenable_testing()\nadd_executable(a a.c)\nadd_test(a a)\n"},
        {"meson.build": "project('a', 'c')\ntest('a', executable('a', 'a.c'))\n"},
        {"Makefile": "check: a\n\t./a\n"},
        {
            "configure.ac": "AC_INIT(a, 1)\nAM_INIT_AUTOMAKE(foreign)\nAC_PROG_CC\nAC_OUTPUT(Makefile)\n",
            "Makefile.am": "check_PROGRAMS = a\nTESTS = a\n",
        },
    ],
    ids=["cmake", "meson", "make", "autotools"],
)
def test_c_is_rebuilt_for_each_check(bench, files):
    bench.write({**files, "a.c": "int main() { return 0; }\n"}).run("check")
    bench.write({"a.c": "int main() { return 1; }\n"}).run("check", expect=1)
