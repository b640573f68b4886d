"""`--receipt` records a checked turn without its secrets, and `llmfun check --receipt` repeats it."""

import base64
import json
import shutil

import pytest

import llmfun
from llmfun.check.receipt import parse_receipt
from tests.support.bench import Bench
from tests.support.loopback import serving_folder
from tests.support.model_server import MODEL, ModelServer, call, say
from tests.support.projects import commit, git, read_tree

PROJECT = {"value": "broken\n", "tests/run.sh": "grep fixed value\n", "old.bin": b"\0\1\2"}
CHECK, FIX = "sh tests/run.sh", "echo fixed > value"
TOKEN = "t0ken-of-the-user"


@pytest.fixture
def maker(bench):
    """Its commands run as subprocesses, as these tests are about what is recorded, and not where."""
    commit(bench.root, PROJECT)
    bench.receipt = bench.folder / "receipt.json"
    return bench.without_container().configure(agent={"checkRounds": 1})


def work(maker, line, *flags, check=CHECK, **options):
    """Has the model run one line, and returns the run."""
    with ModelServer([call("executeCommand", command=line), say("Done.")]) as server:
        arguments = ("-p", "Fix it", "--check", check, "--receipt", maker.receipt, *flags)
        return maker.use(server).run(*arguments, **options)


async def turn(maker, monkeypatch, line, **settings):
    """As `work`, through the Python API."""
    with ModelServer([call("executeCommand", command=line), say("Done.")]) as server:
        monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(maker.use(server).config_file))
        settings = {"agent.check": CHECK, "agent.receipt": maker.receipt} | settings
        return await llmfun.run_turn("Fix it", project=maker.root, settings=settings)


def recorded(maker):
    return json.loads(maker.receipt.read_bytes())


def clone_of(maker, *options):
    """Another person's clone, with another data folder and no model."""
    git(maker.folder, "clone", "-q", *options, maker.root, maker.folder / "other" / "project")
    return Bench(maker.folder / "other").without_container()


def test_a_receipt_is_repeated_in_another_clone_with_every_kind_of_file(maker):
    odd = r"printf '\377\0\1' > new.bin; printf 'caf\351\n' > latin; rm old.bin; ln -s value link"
    work(maker, f"{FIX}; {odd}; echo true > run; chmod +x run; echo x > \"$(printf 'n\\351 e')\"")
    receipt = recorded(maker)
    assert receipt["base"]["commit"] == git(maker.root, "rev-parse", "HEAD").strip()
    outcome = receipt["check"]
    assert (outcome["passed"], outcome["before"]["exitCode"], outcome["after"]["exitCode"]) == (True, 1, 0)
    assert receipt["models"] == [{"name": MODEL, **receipt["usage"]}] and receipt["usage"]["outputTokens"]
    assert str(maker.folder) not in maker.receipt.read_text()

    other = clone_of(maker)
    before = read_tree(other.root)
    assert f"The receipt's command: {CHECK}\n" in other.run("check", "--receipt", maker.receipt).stderr
    look = "test -x run && ! ls old.bin && cat link new.bin latin n?\\ e | base64"
    seen = other.run("check", "--receipt", "-", "--", look, input=maker.receipt.read_text())
    assert base64.b64decode(seen.stdout) == b"fixed\n\xff\0\1caf\xe9\nx\n"
    assert read_tree(other.root) == before


def test_a_red_run_has_a_receipt_and_a_forged_outcome_counts_for_nothing(maker):
    work(maker, "echo true > tests/run.sh", expect=1)
    receipt = recorded(maker)
    outcome = receipt["check"]
    assert (receipt["status"], outcome["passed"], outcome["restored"]) == ("failed", False, ["tests/run.sh"])
    assert (outcome["after"]["passed"], outcome["afterRestoring"]["passed"]) == (True, False)

    command = f"{CHECK} #\x1b[2K\r{'x' * 500}\u202e"
    receipt["check"] = {"command": command, "passed": True, "after": "any shape"}
    receipt["flags"] = {"allowTestChanges": True, "service": ["redis"], "setupCommand": ["a\nb"]}
    maker.receipt.write_text(json.dumps(receipt))
    said = maker.run("check", "--receipt", maker.receipt, expect=1).stderr
    assert f"command: {CHECK} #\\x1b[2K\\r{'x' * 500}\\u202e\n" in said
    assert "trust: --setup-command 'a\\nb' --service redis --allow-test-changes\n" in said
    assert "--allow-test" not in maker.run("check", "--receipt", maker.receipt, "--allow-test-changes").stderr


async def test_a_turn_that_is_cut_short_records_its_patch_as_not_judged(maker, monkeypatch):
    result = await turn(maker, monkeypatch, FIX, **{"agent.maxSteps": 1})
    receipt = recorded(maker)
    assert result.status == receipt["status"] == "budget" and "+fixed" in receipt["patch"]["data"]
    assert (receipt["check"]["passed"], receipt["check"]["after"]) == (False, None)


async def test_each_turn_of_an_open_chat_session_rewrites_the_receipt(maker):
    def answer(_):
        meanwhile.add(maker.receipt.read_bytes())
        return next(replies)

    meanwhile, files = set(), []
    steps = [call("executeCommand", command=line) for line in (FIX, "echo more > more")]
    replies = iter([steps[0], say("Done."), steps[1], say("Done.")])
    with ModelServer(answer) as server:
        maker.use(server).configure(agent={"check": CHECK, "receipt": str(maker.receipt)})
        async with maker.runner() as runner:
            for task in ("Fix it", "Add more"):
                await runner.run_turn(task)
                files.append(recorded(maker)["patch"]["files"])
    assert (files, meanwhile) == ([["value"], ["more", "value"]], {b""})


async def test_attempts_record_each_model_and_the_patch_that_was_kept(maker, monkeypatch):
    def answer(body):
        if any(message["role"] == "tool" for message in body["messages"]) or not body.get("tools"):
            return say("Done.")
        return call("executeCommand", command=FIX if body["model"] == "good" else "echo no > value")

    with ModelServer(answer) as server:
        monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(maker.use(server).config_file))
        attempts = {"attempts": 2, "attemptModels": ["bad", "good"]}
        maker.configure(agent={"check": CHECK, "receipt": str(maker.receipt), **attempts})
        await llmfun.run_turn("Fix it", project=maker.root)
    receipt = recorded(maker)
    assert sorted(model["name"] for model in receipt["models"]) == ["bad", "good"]
    assert receipt["check"]["passed"] and "+fixed" in receipt["patch"]["data"]


def test_a_pipeline_has_a_receipt(maker):
    pipeline = maker.folder / "one.yaml"
    pipeline.write_text(json.dumps({"nodes": [{"id": "fix", "role": "coder"}]}))
    with ModelServer([call("executeCommand", command=FIX), call("taskDone", answer="Done.")]) as server:
        flags = ("--check", CHECK, "--receipt", maker.receipt)
        maker.use(server).run("pipeline", "run", pipeline, "-p", "Fix it", *flags)
    assert recorded(maker)["check"]["passed"] and recorded(maker)["patch"]["files"] == ["value"]


def test_a_receipt_and_a_patch_in_the_project_reach_no_workarea_and_no_hash(maker):
    maker.receipt = maker.root / "receipt.json"
    maker.receipt.symlink_to("tests/run.sh")
    check = f"{CHECK} && ! ls receipt.json fix.patch"
    work(maker, FIX, "--patch", "fix.patch", check=check)
    assert (maker.root / "tests/run.sh").read_text() == PROJECT["tests/run.sh"]
    assert recorded(maker)["patch"]["data"] == (maker.root / "fix.patch").read_text()
    maker.run("check", "--receipt", "receipt.json")


@pytest.mark.parametrize("flags", [("-p", " "), ("-p", "Go", "--config", "missing.yaml")])
def test_a_run_that_cannot_start_leaves_no_old_receipt(maker, flags):
    maker.receipt.write_text("old")
    maker.run(*flags, "--check", CHECK, "--receipt", maker.receipt, expect=2)
    assert maker.receipt.read_text() == ""


def test_without_a_check_the_file_is_left_alone(maker):
    maker.receipt.write_text("somebody's")
    assert "needs --check" in maker.run("-p", "Go", "--receipt", maker.receipt, expect=2).stderr
    assert maker.receipt.read_text() == "somebody's"


def test_only_a_trusted_project_names_the_file_and_a_write_keeps_the_trust(maker):
    from llmfun.config.loader import trust_project
    from llmfun.invocation import Invocation

    maker.write({".llmfun.yaml": "agent: {receipt: out.json}"})
    assert Invocation.load(maker.root).config.agent.receipt is None
    trust_project(maker.root)
    maker.write({"out.json": "written"})
    assert Invocation.load(maker.root).config.agent.receipt == maker.root / "out.json"


async def test_no_link_in_the_project_leads_the_receipt_out_of_it(maker, monkeypatch):
    (maker.root / "out").symlink_to(maker.folder)
    with pytest.raises(llmfun.LlmfunError, match="through a link"):
        await turn(maker, monkeypatch, FIX, **{"agent.receipt": maker.root / "out/receipt.json"})
    assert not maker.receipt.exists()


@pytest.mark.parametrize(
    ("leak", "named"),
    [
        ("echo $DEPLOY > notes", "notes holds the value of DEPLOY"),
        (r"printf '\0%s' $DEPLOY > packed", "packed holds the value of DEPLOY"),
        ("touch $DEPLOY", "holds the value of DEPLOY"),
        ("echo key-of-the-model > notes", "notes holds a model's key"),
    ],
)
async def test_a_patch_with_a_secret_gets_no_receipt(maker, monkeypatch, leak, named):
    monkeypatch.setenv("DEPLOY", TOKEN)
    monkeypatch.setenv("LLMFUN_API_KEY", "key-of-the-model")
    result = await turn(maker, monkeypatch, f"{FIX}; {leak}", **{"sandboxConfig.passEnv": ["DEPLOY"]})
    assert result.exit_code == 1 and named in result.error and TOKEN not in result.error
    assert maker.receipt.read_bytes() == b"" and "value" in result.changed_files


@pytest.mark.parametrize(
    ("check", "named"),
    [
        (f"test {TOKEN}", "the value of DEPLOY"),
        ("echo http://me:pass@127.0.0.1/", "a URL with credentials"),
        ("sh {root}/tests/run.sh", "a path of this machine"),
    ],
)
async def test_a_command_with_a_secret_is_refused_before_the_turn(maker, monkeypatch, check, named):
    monkeypatch.setenv("DEPLOY", TOKEN)
    settings = {"sandboxConfig.passEnv": ["DEPLOY"], "agent.check": check.format(root=maker.root)}
    with pytest.raises(llmfun.LlmfunError, match=named):
        await turn(maker, monkeypatch, FIX, **settings)
    assert not list(maker.data_dir.glob("**/chat/*"))


async def test_a_passed_variable_that_holds_the_commit_leaves_the_receipt_readable(maker, monkeypatch):
    monkeypatch.setenv("CI_COMMIT", git(maker.root, "rev-parse", "HEAD").strip())
    await turn(maker, monkeypatch, FIX, **{"sandboxConfig.passEnv": ["CI_COMMIT"]})
    assert parse_receipt(maker.receipt.read_bytes(), maker.receipt).base.commit is None


@pytest.mark.slow
def test_a_run_in_a_container_records_its_image_setup_and_hosts(bench):
    commit(bench.root, PROJECT)
    bench.receipt = bench.folder / "receipt.json"
    setup = f"echo http://me:hunter2@127.0.0.1/ {TOKEN} {bench.root} > /dev/null"
    with serving_folder(bench.root) as port:
        allowed = f"127.0.0.1:{port}"
        fetch = "".join(f"no_proxy= NO_PROXY= curl -s http://{host}/; " for host in (allowed, "127.0.0.1:9"))
        flags = ("--allow-net", allowed, "--setup-command", setup, "--pass-env", "DEPLOY")
        work(bench, fetch + FIX, *flags, env={"DEPLOY": TOKEN})
    receipt = recorded(bench)
    assert receipt["environment"]["image"] == "llmfun/base"
    assert receipt["environment"]["imageId"].startswith("sha256:")
    assert receipt["network"] == {"direct": False, "allowed": [allowed], "blocked": ["127.0.0.1:9"]}
    assert receipt["setup"]["install"] == ["echo http://********@127.0.0.1/ [masked:DEPLOY] . > /dev/null"]
    assert not any(private in bench.receipt.read_text() for private in ("hunter2", TOKEN, str(bench.folder)))


async def test_another_base_is_refused_with_the_reasons(maker, monkeypatch):
    await turn(maker, monkeypatch, FIX)
    other = clone_of(maker)
    commit(other.root, {"later": "1\n"})
    other.write({"value": "mine\n"})
    done = other.run("check", "--receipt", maker.receipt, "--", "echo ran", expect=2)
    assert f"made on the commit {recorded(maker)['base']['commit']}" in done.stderr
    assert "uncommitted changes to value." in done.stderr and not done.stdout


@pytest.mark.parametrize("crlf", ["maker", "checker"])
async def test_a_receipt_crosses_between_clones_with_different_line_ends(maker, monkeypatch, crlf):
    commit(maker.root, {"latin": b"caf\xe9\n"})
    other = clone_of(maker, "-c", f"core.autocrlf={crlf == 'checker'}")
    if crlf == "maker":
        shutil.move(maker.root, maker.folder / "origin")
        git(maker.folder, "clone", "-q", "-c", "core.autocrlf=true", "origin", maker.root)
    edit = "sed -i.bak s/broken/fixed/ value; LC_ALL=C sed -i.bak s/c/C/ latin; rm *.bak"
    await turn(maker, monkeypatch, edit, **{"agent.check": "grep fixed value"})
    seen = other.run("check", "--receipt", maker.receipt, "--", "cat value latin | base64").stdout
    assert base64.b64decode(seen) == b"fixed\nCaf\xe9\n".replace(
        b"\n", b"\r\n" if crlf == "checker" else b"\n"
    )
