"""The services and toolchain versions that a project's files come to, and what the plan says of the rest."""

import json

import pytest

from llmfun.environments.services import ServiceSpec
from llmfun.setup.resolve import detected_plan
from tests.setup.support import files_of

WORKFLOW = ".github/workflows/test.yml"
PYTHON = {"requirements.txt": "", "tests/test_a.py": ""}


def plan_of(tree):
    return detected_plan(files_of(tree))


def outcome(tree):
    plan = plan_of(tree)
    return [each.value for each in plan.services], " ".join(each.value for each in plan.warnings)


def workflow(*steps, run="pytest", **job):
    return {WORKFLOW: json.dumps({"jobs": {"test": {**job, "steps": [*steps, {"run": run}]}}})}


def compose(**services):
    return {"compose.yaml": json.dumps({"services": services})}


@pytest.mark.parametrize(
    ("entry", "ports"),
    [
        *((text, (5433,)) for text in ("5433:5432", "127.0.0.1:5433:5432/tcp", "[::1]:5433:5432")),
        ("${PORT:-5433}:5432", (5433,)),
        ({"target": 5432, "published": "5433"}, (5433,)),
        *((entry, ()) for entry in (5432, "5432:5432", "127.0.0.1::5432", "0:5432", {"target": 5432})),
    ],
)
def test_a_published_port_is_kept(entry, ports):
    found = outcome(compose(postgres={"image": "postgres", "ports": [entry]}))
    assert found == ([ServiceSpec("postgres", ports=ports)], "")


@pytest.mark.parametrize(
    "entry", ["1:2", "${PORT}:5432", "70000:5432", "6379:5432", "1-9:5432", "1:5432/udp", []]
)
def test_any_other_port_is_skipped_with_a_warning(entry):
    services, warnings = outcome(compose(postgres={"image": "postgres", "ports": [entry]}))
    assert services == [ServiceSpec("postgres")] and "services.postgres.ports" in warnings


@pytest.mark.parametrize("written", [compose, lambda **services: PYTHON | workflow(services=services)])
def test_a_second_server_of_one_file_lends_the_first_neither_its_name_nor_its_port(written):
    tree = written(cache={"image": "redis"}, queue={"image": "redis", "ports": ["6380:6379"]})
    services, warnings = outcome(tree)
    assert services == [ServiceSpec("redis", aliases=("cache",))]
    assert "skipped, with their names and ports: queue." in warnings


def test_the_server_for_tests_is_preferred():
    services, warnings = outcome(compose(db={"image": "postgres:16"}, test_db={"image": "postgres:15"}))
    assert services == [ServiceSpec("postgres", "15", ("test_db",))] and "ports: db." in warnings


@pytest.mark.parametrize(
    ("image", "variables", "is_same"),
    [
        ("postgres", {"POSTGRES_PASSWORD": "other"}, True),
        ("postgres:16", {"POSTGRES_DB": "postgres"}, True),
        ("postgres:15", {}, False),
        ("postgres:16", {"POSTGRES_USER": "app"}, False),
    ],
)
def test_two_files_share_a_server_only_if_they_agree(image, variables, is_same):
    in_ci = {"postgres": {"image": "postgres:16", "env": {"POSTGRES_PASSWORD": "ci"}}}
    app = {"build": ".", "environment": {"DATABASE_URL": "postgres://db/x"}}
    db = {"image": image, "environment": variables, "ports": ["5433:5432"]}
    (spec,), warnings = outcome(PYTHON | workflow(services=in_ci) | compose(app=app, db=db))
    assert spec.version == "16" and "app" not in dict(spec.variables).values()
    joined = (("db",), (5433,), ("DATABASE_URL",))
    assert (spec.aliases, spec.ports, spec.withheld) == (joined if is_same else ((), (), ()))
    assert ("A workarea has one postgres" in warnings) != is_same


def test_a_version_that_is_too_old_is_replaced_with_a_warning():
    found = outcome(compose(postgres={"image": "postgres:9.6"}))
    assert found == ([ServiceSpec("postgres", "12")], "postgres 9 is older than setup offers, so 12 is used.")


def test_the_highest_version_of_a_matrix_and_an_actions_inputs_are_used():
    matrix = {"pg": ["9.6", "15"], "include": [{"pg": "14", "redis": "6"}, {"redis": "7.2"}]}
    redis = {
        "uses": "a/redis-action@v1",
        "with": {"redis-version": "${{ matrix.redis }}", "redis-port": 6390},
    }
    inputs = {"postgres-version": "${{matrix.pg}}", "username": "app", "password": "${{ secrets.A }}"}
    postgres = {"uses": "a/setup-postgres@v1", "with": inputs}
    assert outcome(PYTHON | workflow(redis, postgres, strategy={"matrix": matrix}))[0] == [
        ServiceSpec("postgres", "15", variables=(("POSTGRES_USER", "app"),)),
        ServiceSpec("redis", "7", ports=(6390,)),
    ]


@pytest.mark.parametrize(
    ("test", "withheld"),
    [
        ("os.environ['REDIS_HOST'] = 'a'", ("REDIS_URL", "REDIS_HOST")),
        ('monkeypatch.setenv("REDIS_URL", "a")', ("REDIS_URL", "REDIS_HOST")),
        ("assert os.environ['REDIS_HOST'] == 'a'", ()),
        ("os.environ['OTHER'] = 'a'", ()),
    ],
)
def test_tests_that_set_a_services_variables_get_only_those_of_the_workflow(test, withheld):
    job = workflow(services={"redis": {"image": "redis"}}, env={"REDIS_PORT": "${{ job.port }}"})
    assert outcome(PYTHON | job | {"tests/test_a.py": test})[0] == [ServiceSpec("redis", withheld=withheld)]


@pytest.mark.parametrize(
    ("tree", "run", "is_found"),
    [
        ({"go.mod": "module a"}, "A=b go test ./...", True),
        ({"Cargo.toml": "[package]"}, "cargo test --all", True),
        ({"package.json": '{"scripts": {"test": "node --test"}}'}, "npm run test:ci", True),
        ({"go.mod": "module a"}, "go build ./...", False),
    ],
)
def test_any_ecosystem_gets_the_services_of_the_job_that_runs_its_tests(tree, run, is_found):
    job = workflow(run=run, services={"redis": {"image": "redis"}}, env={"DB_HOST": "a", "GOFLAGS": "-x"})
    plan = plan_of(tree | job)
    taken = [each.value for each in (*plan.services, *plan.variables) if each.source == WORKFLOW]
    assert taken == ([ServiceSpec("redis"), ("DB_HOST", "a")] if is_found else [])


def test_a_locale_that_the_images_lack_is_skipped():
    plan = plan_of(
        compose(app={"build": ".", "environment": {"LANG": "de_DE.UTF-8", "LC_ALL": "en_US.utf8"}})
    )
    assert [each.value for each in plan.variables] == [("LC_ALL", "en_US.utf8")]
    assert "LANG was skipped" in plan.warnings[-1].value


@pytest.mark.parametrize(
    ("tree", "toolchain"),
    [
        ({"package.json": "{}", ".nvmrc": "lts/Hydrogen # ours\r\n"}, "node 18"),
        ({"package.json": '{"engines": {"node": "^20"}}', ".nvmrc": "lts/*"}, "node 20"),
        (
            {
                "pyproject.toml": '[build-system]\nrequires = ["maturin"]\n[project]\nname = "a"',
                "Cargo.toml": "[package]",
                "rust-toolchain.toml": '[toolchain]\nchannel = "1.80"',
                "tests/test_a.py": "",
            },
            "rust 1.80",
        ),
    ],
)
def test_a_pinned_version_is_found(tree, toolchain):
    assert toolchain in [str(each.value) for each in plan_of(tree).toolchains]


def test_the_plan_shows_only_the_versions_that_count(bench):
    bench.write(PYTHON | compose(db={"image": "postgres:13"}, cache={"image": "redis:7"}))
    bench.with_own_environment(config={"image": "llmfun/python", "toolchains": ["python 3.9"]})
    flags = ("--dry-run", "--json", "--env", "own", "--service", "postgres:16")
    plan = json.loads(bench.run("setup", *flags).stdout)
    assert [tuple(each.values()) for each in plan["toolchains"] + plan["services"]] == [
        ("python 3.9", "the environment own"),
        ("uv", "requirements.txt"),
        ("postgres 16", "--service"),
        ("redis 7", "compose.yaml"),
    ]
