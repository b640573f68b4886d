"""`docker run` arguments become options and then the SDK's parameters, or are refused by name."""

import re
import shlex
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llmfun.config.resources import RESOURCES
from llmfun.config.schema import Config
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import ContainerOptions, Mount
from llmfun.environments.options import ALIASES, REFUSED, SWITCHES, VALUED, shell_of, substitute, translate
from llmfun.errors import ConfigError
from llmfun.sandbox.base import Command
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.hardening import container_parameters
from tests.support.sandboxes import docker_sandbox

UPSTREAM = {
    "00_subcommand": ["run"],
    "01_cleanup": ["--rm"],
    "02_user": ["--user", "1000:1000"],
    "02_security": ["--read-only"],
    "03_resources": ["--memory", "256m", "--cpus", 0.5],
    "04_tmpfs": ["--tmpfs", "/tmp:rw,noexec,nosuid,size=64m"],
    "05_mounts": ["-v", "@{llmfun_workarea}:/workarea"],
    "05_timeout": ["--stop-timeout", 60],
    "06_network": ["--network", "none"],
    "entrypoint_shell": ["sh", "-c"],
}
UNSAFE = """
    --privileged | --network host | --net=bridge | --cap-add SYS_ADMIN | --device /dev/fuse | --user 0
    | -u root | --user 1000:0 | --user 000 | --read-only=false | -v /srv/data:/data:ro | --ipc host
    | --mount type=bind,source=/srv,target=/data | --security-opt seccomp=unconfined | --userns host
    | --security-opt no-new-privileges=false | --group-add 0 | --gpus all | -p 127.0.0.1:8080:80
    | --tmpfs /x:suid | --sysctl a=1 | --add-host db:10.0.0.1 | --dns 10.0.0.1 | --ulimit rtprio=99
"""


def of(text, allow_unsafe=False):
    return translate({"10_test": shlex.split(text)}, allow_unsafe=allow_unsafe)


def parameters_of(options):
    return container_parameters(options, Config().sandbox_config, podman=False)


async def test_upstreams_options_run_unchanged(tmp_path):
    extra = {"07_more": ["-e", "WHERE=@{llmfun_workarea}/src", "-v", "@{llmfun}/images:/images"]}
    config = Config.model_validate({"sandboxConfig": {"defaultOptions": UPSTREAM | extra}})
    async with docker_sandbox(Catalog.load(config, tmp_path).default, config) as sandbox:
        script = "hostname; id -u; echo $WHERE; ls /images/base; touch here && grep ' /tmp ' /proc/mounts"
        name, uid, where, shipped, tmp = (await sandbox.run(Command(script))).stdout.splitlines()
        limits = Engine().client.api.inspect_container(name)["HostConfig"]
    assert (uid, where, shipped) == ("1000", "/workarea/src", "Dockerfile")
    assert "noexec" in tmp and "size=65536k" in tmp
    assert (limits["Memory"], limits["NanoCpus"], limits["NetworkMode"]) == (256 << 20, 500_000_000, "none")


@pytest.mark.parametrize(
    "words",
    [
        ["--memory", "1.5g"],
        ["--memory=1536M"],
        ["-m", "1536mb"],
        ["-m1.5GiB"],
        ["--memory 1.5g"],
        ["run -m 1.5g"],
    ],
)
def test_every_spelling_gives_the_same_limit_and_no_extra_swap(words):
    limit = 1536 << 20
    options = translate({"03_x": words}, allow_unsafe=False)
    assert options == ContainerOptions(memory=limit)
    assert parameters_of(options).items() >= {"mem_limit": limit, "memswap_limit": limit}.items()


def test_groups_apply_in_the_order_of_their_keys():
    groups = {"20_b": ["--cpus", "2"], "10_a": ["--cpus=1 --pids-limit 64"]}
    assert translate(groups, allow_unsafe=False) == ContainerOptions(cpus=2, max_processes=64)


def test_a_value_with_spaces_stays_whole():
    groups = {"10_a": ["-e", "CFLAGS=-O2 --privileged", "--env=A=b c"]}
    assert translate(groups, allow_unsafe=False).variables == {"CFLAGS": "-O2 --privileged", "A": "b c"}


def test_the_last_entrypoint_group_is_the_shell():
    assert shell_of({"entrypoint_a": ["sh", "-c"], "entrypoint_shell": ["bash -lc"]}) == ("bash", "-lc")
    assert shell_of({}) == ("sh", "-c")


@pytest.mark.parametrize("text", [text.strip() for text in UNSAFE.split("|")])
def test_an_unsafe_option_is_refused_by_name_until_the_user_permits_it(text):
    name = re.split("[ =]", text)[0]
    with pytest.raises(ConfigError, match=f"{name} .*10_test.*allowUnsafeOptions"):
        of(text)
    permitted = of(text, allow_unsafe=True)
    assert permitted.unsafe[0].startswith(name)
    assert replace(permitted, unsafe=()) != ContainerOptions()


def test_no_option_is_dropped_on_its_way_to_the_sdk():
    others = "-m 1g --memory-swap 3g --memory-reservation 1m --shm-size 1m --cpus 1 -c 2 --cpu-period 1000"
    others += " --cpu-quota 1000 --cpuset-cpus 0 --pids-limit 9 --runtime runc -h box"
    options, plain = of(UNSAFE.replace("|", "") + others, allow_unsafe=True), ContainerOptions()
    for name in vars(options).keys() - {"mounts", "variables", "unsafe", "platform"}:  # It picks the image.
        assert parameters_of(replace(plain, **{name: getattr(options, name)})) != parameters_of(plain), name


def test_the_sdk_takes_every_parameter_in_the_table():
    from docker.models.containers import _create_container_args

    safe = (
        "-m 1g --memory-reservation 1m --shm-size 1m -c 2 --cpu-period 1000 --cpu-quota 1000 --runtime runc"
    )
    text = " ".join(
        [*UNSAFE.split("|"), safe, "--cpuset-cpus 0 -h box --ulimit nofile=64:128 --network bridge"]
    )
    parameters = parameters_of(of(text, allow_unsafe=True))
    sent = _create_container_args({"image": "x", "version": "1.41", **parameters})["host_config"]
    assert sent["Ulimits"][-1] == {"Name": "nofile", "Soft": 64, "Hard": 128}
    assert sent["DeviceRequests"][0]["Count"] == -1
    assert sent["PortBindings"] == {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": "8080"}]}
    assert sent["SecurityOpt"] == ["seccomp=unconfined", "no-new-privileges=false"]


@pytest.mark.parametrize("name", [*REFUSED, "-d", "-it"])
def test_options_that_would_break_the_worker_are_always_refused(name):
    with pytest.raises(ConfigError, match=f"option {name} in 10_test is refused"):
        of(f"{name} x", allow_unsafe=True)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("--memroy 1g", "Did you mean --memory"),
        ("--frobnicate", "--frobnicate in 10_test is not one"),
        ("--memory", "needs a value"),
        ("--memory --privileged", "needs a value"),
        ("--memory 0", "above zero"),
        ("--cpus 0,5", "such as 0.5"),
        ("--pids-limit -1", "above zero"),
        ("-e SECRET", "--pass-env"),
        ("--user nobody", "give numbers"),
        ("-e A=@{llmfun_home}", "@{llmfun_home} is not a magic word"),
        ("-v @{llmfun}/../..:/x", "must stay inside"),
        ("-v @{llmfun}/llmfun:/x", "holds only"),
        ("-v @{llmfun_workarea}/link:/x", "whole workarea"),
        ("-v workarea:/x", "absolute path"),
        ("-v @{llmfun_workarea}:/x/../.llmfun/lib", "the worker needs"),
        ("-v /srv:/workarea", "--in-place"),
        ("--tmpfs //workarea/", "hide the workarea"),
        ("-w /src", "always start in /workarea"),
    ],
)
def test_a_bad_value_gets_its_fix(text, advice):
    with pytest.raises(ConfigError, match=re.escape(advice)):
        of(text, allow_unsafe=True)


def test_a_misnamed_group_is_not_dropped():
    with pytest.raises(ConfigError, match="10_network"):
        translate({"network": ["--network", "none"]}, allow_unsafe=False)


def test_magic_words_name_volumes_as_sources_and_paths_elsewhere():
    options = of("-v @{llmfun_workarea}:/src:ro --mount src=@{llmfun}/images,dst=/i -e A=@{llmfun}")
    resources = Mount("resources", "/i", True, "images")
    assert list(options.mounts.values()) == [
        Mount("workarea", "/workarea"),
        Mount("workarea", "/src", True),
        resources,
    ]
    assert options.variables == {"A": str(RESOURCES)}


def test_magic_words_are_substituted_once():
    assert substitute("@{a}", {"a": "@{b}", "b": "no"}) == "@{b}"


PIECES = [
    *(
        "0",
        "1",
        "1000",
        "root",
        "host",
        "none",
        "true",
        "false",
        "1g",
        "/",
        "/etc",
        "/x",
        "..",
        ":",
        "=",
        ",",
    ),
    *(
        "ro",
        "ALL",
        "A=b",
        "@{llmfun}",
        "@{llmfun_workarea}",
        "no-new-privileges",
        "seccomp=unconfined",
        " ",
        "'",
    ),
    *("type=bind", "source=", "target=", "-", "--privileged"),
]
VALUES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join) | st.text(max_size=6)
OPTIONS = st.tuples(st.sampled_from([*SWITCHES, *VALUED, *ALIASES]), VALUES, st.booleans())
HARMLESS = {
    "mem_reservation",
    "shm_size",
    "nano_cpus",
    "cpu_shares",
    "cpu_period",
    "cpu_quota",
    "cpuset_cpus",
}
HARMLESS |= {"mem_limit", "memswap_limit", "pids_limit", "ulimits", "tmpfs", "runtime", "hostname", "user"}


@settings(max_examples=150)
@given(st.lists(OPTIONS, min_size=4, max_size=12))
def test_whatever_is_accepted_without_consent_keeps_the_hardening(options):
    accepted = []
    for name, value, joined in options:
        words = [f"{name}={value}"] if joined else [name, value]
        try:
            translate({"10_x": words}, allow_unsafe=False)
        except ConfigError:
            continue
        accepted += words
    translation = translate({"10_x": accepted}, allow_unsafe=False)
    hardened = {"privileged": False, "ipc_mode": "private", **parameters_of(ContainerOptions())}
    laid = parameters_of(translation)
    assert {key for key in laid if laid[key] != hardened.get(key)} <= HARMLESS
    assert all(int(number) for number in laid["user"].split(":"))
    assert laid["mem_limit"] > 0 and laid["pids_limit"] > 0
    assert {mount.source for mount in translation.mounts.values()} <= {"workarea", "resources"}
