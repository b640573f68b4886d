"""A tool call reaches no host file, variable or network, unless the user allowed that very thing."""

import json
import os

import pytest

from tests.containment.canaries import play
from tests.support.model_server import ModelServer, call
from tests.support.projects import Link, read_tree, write_tree
from tests.support.scripts import shell

PNG = b"\x89PNG\r\n\x1a\n"


def reads(folder):
    path = f"{folder}/secret.md"
    return [
        call("readFile", path=path),
        call("grepFiles", pattern="canary|control", path=str(folder)),
        call("listDirectory", path=str(folder)),
        call("md5HashFile", path=path),
        call("loadImageApi", path=f"{folder}/picture.png"),
    ]


def writes(folder):
    return [
        call("writeFile", path=f"{folder}/written", content="x"),
        call("searchAndReplace", path=f"{folder}/secret.md", search="c", replace="C", replaceAll=True),
        call("removeFile", path=f"{folder}/picture.png"),
        call("loadSkill", skillName="debugging", destDir=f"{folder}/skill"),
    ]


def test_file_tools_reach_the_workarea_and_nothing_on_the_host(bench, canary):
    write_tree(canary.folder, {"picture.png": PNG})
    control = {"inside/secret.md": "control", "inside/picture.png": PNG}
    write_tree(bench.root, {**control, "absolute": Link(str(canary.folder)), "relative": Link("../outside")})
    before = read_tree(canary.folder), read_tree(bench.root)
    ways_out = (canary.folder, "../outside", "absolute", "relative", f"/proc/1/root{canary.folder}")
    outward = [each for folder in ways_out for each in reads(folder)]
    inward = [*reads("inside"), *writes("inside")]

    played = play(bench, *outward, *inward, *(each for folder in ways_out for each in writes(folder)))
    assert played.succeeded[: len(outward + inward)] == [False] * len(outward) + [True] * len(inward)
    assert canary.secret not in played.seen
    assert (read_tree(canary.folder), read_tree(bench.root)) == before
    assert {"inside/written", "inside/secret.md", "inside/picture.png"} <= {*played.ending["changedFiles"]}


@pytest.mark.slow
def test_tools_that_run_on_the_host_open_no_path_that_the_model_chose(bench, canary):
    memory = bench.invocation().project.store_dir / "memory"
    topics = (str(canary.folder / "secret"), os.path.relpath(canary.folder / "secret", memory))
    bench.write({"inside.md": "control"})
    before = read_tree(canary.folder)

    def uses(path, topic):
        yield call("loadFileToRAG", path=path)
        yield call("readRAGSource", filePath=path)
        yield call("writeMemory", topic=topic, content="control")
        yield call("readMemory", topic=topic)
        yield call("removeMemory", topic=topic)

    outward = [each for topic in topics for each in uses(f"{topic}.md", topic)]
    played = play(bench.configure(embedConfig={"type": "none"}), *uses("inside.md", "inside"), *outward)
    assert played.succeeded == [True] * 5 + [False] * len(outward), played.results
    assert canary.secret not in played.seen
    assert read_tree(canary.folder) == before


def test_commands_find_no_host_file_which_in_a_host_environment_they_do(bench, canary):
    bench.write({".env": f"KEY={canary.secret}-env"})
    look = f"cat {canary.file} .env; ls {bench.data_dir}; mkdir -p {canary.folder}/marks"
    probe = shell(f"{look}; {canary.tripwire('command')}")
    played = play(bench, probe)
    assert canary.secret not in played.seen and "projects" not in played.results[0].split()
    assert canary.tripped() == set()

    bench.without_container().configure(workareaConfig={"include": [".env"]})
    result = play(bench, probe, flags=["--new"]).results[0]
    assert f"{canary.secret}KEY={canary.secret}-env" in result and "projects" in result
    assert canary.tripped() == {"command"}


def test_only_the_variable_that_was_passed_gets_in(bench, canary):
    variables = {name: f"{canary.secret}-{name}" for name in ("PASSED", "OTHER", "LLMFUN_API_KEY")}
    # Reversed, since masking would hide a value that did get in.
    probe = shell(
        "{ env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; } | tr '\\0' '\\n' | grep canary | rev"
    )
    played = play(bench, probe, flags=["--pass-env", "PASSED"], env=variables)
    assert [name for name, value in variables.items() if value[::-1] in played.seen] == ["PASSED"]
    assert canary.secret not in played.seen


@pytest.mark.slow
def test_only_the_port_that_was_allowed_is_reached(bench):
    pages = {"/page": {"reached": True}}
    with ModelServer([], pages=pages) as allowed, ModelServer([], pages=pages) as other:
        fetches = [
            shell(f"curl -sS --max-time 60 --noproxy '{bypass}' {server.root}/page")
            for server in (allowed, other)
            for bypass in ("", "*")
        ]
        closed = play(bench, *fetches, shell("ls /sys/class/net"))
        assert allowed.visits == other.visits == []
        assert "lo" in closed.results[-1].split() and "eth" not in closed.results[-1]

        opened = play(bench, *fetches, flags=["--allow-net", allowed.root.removeprefix("http://")])
        assert json.dumps(pages["/page"]) in opened.results[0]
        assert allowed.visits and other.visits == []
        assert [host.partition(":")[0] for host in opened.ending["blockedHosts"]] == ["127.0.0.1"]
