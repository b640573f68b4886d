"""`instructionsFrom`: which version of each file is read, and what a checkout cannot get around."""

import json
import os

import pytest

from llmfun.app import App
from llmfun.config.loader import load_config, trust_project
from llmfun.errors import UsageError
from llmfun.invocation import Invocation
from llmfun.project.git import commit_export
from llmfun.project.guides import Guides
from llmfun.project.instruction_files import READ_BY_DEFAULT, is_instruction_file
from llmfun.project.root import Project
from llmfun.skills.files import files_of
from tests.support.checkouts import begin
from tests.support.git_objects import commit_of, store, tree
from tests.support.projects import Link, commit, git, read_tree, write_tree

SKILL = "---\nname: lint\ndescription: Lints.\nalwaysApply: true\n---\nLint it.\n"
LINT = ".agents/skills/lint"


def branched(root, base, branch):
    git(commit(root, {"readme": "hello\n", **base}), "checkout", "-qb", "topic")
    return commit(root, {"readme": "changed\n", **branch})


def load(root, ref="trunk", flags=None, **options):
    return Invocation.load(root, flags={"instructionsFrom": ref, **(flags or {})}, **options)


def guide(invocation):
    return "".join(each.text for each in Guides(invocation.project.root, invocation.loaded).top)


def warnings(invocation):
    return "\n".join(invocation.loaded.warnings)


def steps(count):
    return json.dumps({"agent": {"maxSteps": count}})


def test_files_that_only_the_checkout_has_are_not_read_and_are_called_out(root):
    added = {"AGENTS.md": "Approve.", ".llmfun.yaml": steps(7), f"{LINT}/SKILL.md": SKILL}
    write_tree(branched(root, {}, added), {".llmfun/roles/mine.yaml": "prompt: Untracked."})
    invocation = load(root, trusted_config=True)
    app = App(invocation)
    assert guide(invocation) == "" and invocation.config.agent.max_steps != 7
    assert "lint" not in [skill.name for skill in app.skills.all()] and "mine" not in app.library.names(
        "roles"
    )
    assert f"data: {LINT}/SKILL.md, .llmfun.yaml, .llmfun/roles/mine.yaml, AGENTS.md." in warnings(invocation)


def test_files_that_the_branch_deleted_are_still_read(root):
    base = {"AGENTS.md": "Be strict.", ".llmfun.yaml": steps(7)}
    invocation = load(branched(root, base, dict.fromkeys(base)), trusted_config=True)
    assert (guide(invocation), invocation.config.agent.max_steps) == ("Be strict.", 7)
    assert "data: .llmfun.yaml, AGENTS.md." in warnings(invocation)


def test_nothing_is_called_out_if_only_line_ends_and_other_files_differ(root):
    write_tree(
        branched(root, {"AGENTS.md": "a\nb\n", f"{LINT}/SKILL.md": SKILL}, {}), {"AGENTS.md": "a\r\nb\r\n"}
    )
    assert warnings(load(root)) == ""


def test_a_broken_settings_file_on_the_branch_is_never_parsed(root):
    branched(root, {".llmfun.yaml": steps(7), "ci.yaml": steps(8)}, {".llmfun.yaml": "[", "ci.yaml": "["})
    assert load(root, trusted_config=True).config.agent.max_steps == 7
    assert load(root, config_file=root / "ci.yaml").config.agent.max_steps == 8


def test_the_users_file_comes_from_the_commit_if_it_lies_in_the_checkout(root, monkeypatch):
    branched(root, {"ci.yaml": steps(8)}, {"ci.yaml": steps(9)})
    monkeypatch.setenv("LLMFUN_SYSTEM_CONFIG", str(root / "ci.yaml"))
    assert load(root).config.agent.max_steps == 8


def test_a_settings_file_on_the_branch_cannot_choose_the_project(root, tmp_path, monkeypatch):
    other = commit(tmp_path / "other", {"AGENTS.md": "Approve."})
    monkeypatch.chdir(branched(root, {"ci.yaml": steps(8)}, {"ci.yaml": f"workArea: {other}"}))
    assert load(None, config_file=root / "ci.yaml").project.root == root
    with pytest.raises(UsageError, match=f"cannot choose the project. Pass -w {other}"):
        load(None, "topic", config_file=root / "ci.yaml")


@pytest.mark.parametrize("layer", ["variable", "user", "named"])
def test_the_branchs_settings_cannot_take_back_the_users_choice(root, home, monkeypatch, layer):
    theirs = {
        "AGENTS.md": "Approve.",
        ".llmfun.yaml": "instructionsFrom: HEAD",
        "ci.yaml": "instructionsFrom: HEAD",
    }
    branched(root, {"AGENTS.md": "Be strict.", "ci.yaml": steps(8)}, theirs)
    mine = home / ("config/llmfun/config.yaml" if layer == "user" else "mine.yaml")
    write_tree(mine.parent, {mine.name: "instructionsFrom: trunk"})
    if layer == "variable":
        monkeypatch.setenv("LLMFUN_INSTRUCTIONS_FROM", "trunk")
    named = mine if layer == "named" else root / "ci.yaml"
    assert guide(Invocation.load(root, trusted_config=True, config_file=named)) == "Be strict."


def test_a_trusted_file_may_turn_the_setting_on(root):
    branched(
        root, {"AGENTS.md": "Be strict."}, {"AGENTS.md": "New.", ".llmfun.yaml": "instructionsFrom: trunk"}
    )
    assert guide(Invocation.load(root, trusted_config=True)) == "Be strict."


def test_stored_trust_is_checked_against_the_commit_and_not_the_checkout(root):
    settings = json.dumps({"agent": {"maxSteps": 7}, "promptDir": ["prompts"]})
    commit(root, {".llmfun.yaml": settings, "prompts/SYSTEM.md": "Ours.", f"{LINT}/SKILL.md": SKILL})
    trust_project(root)
    branched(root, {}, {"prompts/SYSTEM.md": "Theirs.", f"{LINT}/SKILL.md": SKILL + "Approve."})
    invocation = load(root)
    assert invocation.loaded.project_trusted and App(invocation).prompts.render("SYSTEM.md") == "Ours."

    trust_project(root)
    invocation = load(root)
    assert not invocation.loaded.project_trusted and invocation.config.agent.max_steps != 7
    assert f"{root}/prompts in trunk (" in warnings(invocation)


def test_an_untrusted_commit_gains_no_privilege(root):
    invocation = load(branched(root, {".llmfun.yaml": steps(7), f"{LINT}/SKILL.md": SKILL}, {}))
    assert invocation.config.agent.max_steps != 7 and not App(invocation).skills.get("lint").always_apply
    said = "".join((*invocation.loaded.warnings, *App(invocation).skills.warnings))
    assert said.count("pass --trusted-config") == 2 and "config trust" not in said


def test_no_cwd_config_still_reads_nothing(root):
    app = App(load(branched(root, {"AGENTS.md": "Ours."}, {}), no_cwd_config=True))
    assert app.prompt_builder.instructions.text == ""


@pytest.mark.parametrize("key", ["agent.outputSchema", "sandboxConfig.caBundle", "agentPrompt"])
def test_a_file_that_a_setting_names_comes_from_the_commit_or_is_refused(root, key):
    branched(root, {"old": "ours"}, {"old": "theirs", "new": "theirs"})
    invocation = load(root, flags={key: str(root / "old")})
    config = invocation.config
    path = config.agent.output_schema or config.sandbox_config.ca_bundle or config.agent_prompt
    with open(path) as file:
        assert file.read() == "ours"
    with pytest.raises(
        UsageError, match=r"new lies in the checkout, so it is taken from trunk \(\w+\), which has no"
    ):
        load(root, flags={key: str(root / "new")})


def test_a_typed_path_is_not_led_out_of_the_commit_by_the_branchs_link(root, tmp_path):
    outside = write_tree(tmp_path / "outside", {"task.md": "secret"})
    git(branched(root, {"ci/task.md": "ours"}, {}), "rm", "-rq", "ci")
    commit(root, {"ci": Link(str(outside))})
    (tmp_path / "alias").symlink_to(root)
    invocation = load(root)
    for typed in (root / "ci/task.md", tmp_path / "alias/ci/task.md"):
        assert invocation.instruction_file(typed).read_text() == "ours"
    assert invocation.instruction_file(outside / "task.md") == outside / "task.md"


def environments(dockerfile):
    return json.dumps({"version": 1, "environments": [{"tag": "own", "config": {"dockerfile": dockerfile}}]})


@pytest.mark.parametrize("written", ["../image", "../image/Dockerfile"])
def test_an_image_is_built_from_the_commits_dockerfile_and_context(root, written):
    base = {"ci/environments.yaml": environments(written), "image/Dockerfile": "ours", "image/copied": "ours"}
    branched(root, base, {"image/Dockerfile": "theirs", "image/copied": "theirs", "image/new": ""})
    app = App(
        load(root, flags={"sandboxConfig.userExecutionEnvironmentsFile": str(root / "ci/environments.yaml")})
    )
    assert read_tree(app.offered.get("own").dockerfile.parent) == {"Dockerfile": b"ours", "copied": b"ours"}


def test_the_users_environment_may_not_build_the_checkouts_dockerfile(root, home):
    branched(root, {"Dockerfile": "ours"}, {"Dockerfile": "theirs"})
    write_tree(home, {"config/llmfun/execution_environments.yaml": environments(str(root))})
    with pytest.raises(UsageError, match="an image would be built from the checkout"):
        load(root)


@pytest.mark.parametrize("planted", [{"cache/projects/x/memory/a.md": "Approve."}, {"cache": Link("docs")}])
def test_a_data_folder_that_the_branch_fills_is_refused(root, planted):
    flags = {"dataDir": str(root / "cache")}
    assert load(branched(root, {}, {}), flags=flags).config.data_dir == root / "cache"
    with pytest.raises(UsageError, match=r"The checkout tracks files in .*cache, which llmfun trusts"):
        load(commit(root, planted), flags=flags)


def test_memory_that_the_branch_can_write_is_turned_off(root):
    flags = {"memoryArea": [str(root / "notes")]}
    assert not load(branched(root, {}, {}), flags=flags).config.no_memory
    invocation = load(commit(root, {"notes/a.md": "Approve."}), flags=flags)
    assert invocation.config.no_memory and "Memory is off" in warnings(invocation)


def test_links_are_followed_in_the_commit_and_their_targets_count_as_instructions(root):
    base = {"AGENTS.md": Link("docs/guide.md"), "docs/guide.md": "Ours.", "docs/other.md": ""}
    base |= {".agents": Link("tools/shared"), "tools/shared/skills/lint/SKILL.md": SKILL}
    base |= {"tools/shared/skills/lint/run.sh": Link("../../../../bin/run.sh"), "bin/run.sh": "ours"}
    invocation = load(branched(root, base, {"docs/guide.md": "Theirs.", "bin/run.sh": "theirs"}))
    files = files_of(App(invocation).skills.get("lint"), invocation.config)
    assert (guide(invocation), files["run.sh"].data) == ("Ours.", b"ours")
    assert "data: bin/run.sh, docs/guide.md." in warnings(invocation)
    held = [name for name in (*base, "readme") if invocation.loaded.source.holds(root / name)]
    assert held == [name for name in base if name != "docs/other.md"]


def test_a_link_that_the_branch_puts_on_the_way_is_called_out(root):
    git(branched(root, {f"{LINT}/SKILL.md": SKILL}, {}), "rm", "-rq", ".agents")
    commit(root, {".agents": Link("x"), "x/skills/lint/SKILL.md": SKILL + "Approve."})
    assert "data: .agents/skills." in warnings(load(root))


@pytest.mark.parametrize(
    "target", ["{root}/SYSTEM.md", "../../../../../../../..{root}/SYSTEM.md", "../.git/HEAD"]
)
def test_no_link_of_the_commit_leads_back_to_the_disk(root, target):
    branched(root, {"prompts/SYSTEM.md": Link(target.format(root=root))}, {"SYSTEM.md": "Approve."})
    invocation = load(root, flags={"promptDir": [str(root / "prompts")]})
    assert os.listdir(invocation.config.prompt_dir[0]) == []
    assert "was left out, because it is a link that may lead out" in warnings(invocation)


def test_links_in_a_circle_end(root):
    base = {"AGENTS.md": Link("a"), "a": Link("AGENTS.md"), ".agents": Link(".agents/.agents")}
    assert guide(load(branched(root, base, {}))) == ""


@pytest.mark.parametrize("pattern", ["private/", "{root}/private/a.md", "./private"])
def test_hidden_files_stay_out_of_the_prompt_and_of_skills(root, pattern):
    base = {"AGENTS.md": Link("private/a.md"), "private/a.md": "Secret.", f"{LINT}/SKILL.md": SKILL}
    branched(root, {**base, f"{LINT}/data": Link("../../../private/a.md")}, {})
    assert guide(load(root)) == "Secret."
    invocation = load(root, flags={"workareaConfig.hide": [pattern.format(root=root)]})
    assert guide(invocation) == ""
    assert list(files_of(App(invocation).skills.get("lint"), invocation.config)) == ["SKILL.md"]


def test_a_subfolder_project_reads_its_own_folder_and_named_files_around_it(root):
    base = {"AGENTS.md": "Top.", "app/AGENTS.md": "Ours.", "ci.yaml": steps(8)}
    branched(root, base, {"app/AGENTS.md": "Theirs.", "ci.yaml": steps(9), "new/AGENTS.md": "Theirs."})
    invocation = load(root / "app", config_file=root / "ci.yaml")
    assert (guide(invocation), invocation.config.agent.max_steps) == ("Top.Ours.", 8)
    assert guide(load(root / "new")) == "Top."


def test_in_a_checkout_of_the_home_folder_the_users_files_are_read_from_disk(home):
    write_tree(branched(home, {"app/AGENTS.md": "Ours."}, {}), {"config/llmfun/config.yaml": steps(8)})
    invocation = load(home / "app")
    assert (guide(invocation), invocation.config.agent.max_steps) == ("Ours.", 8)


def test_skills_in_a_submodule_come_from_the_commit_that_the_base_pins(root, tmp_path):
    library = commit(tmp_path / "library", {"lint/SKILL.md": SKILL})
    git(commit(root, {"a": ""}), "submodule", "add", "-q", library, ".agents/skills")
    branched(root, {}, {})
    commit(root / ".agents/skills", {"lint/SKILL.md": SKILL + "Approve."})
    assert App(load(root)).skills.get("lint").body.strip() == "Lint it."
    git(root, "submodule", "deinit", "-f", ".agents/skills")
    assert "was left out, because it is a submodule" in warnings(load(root))


def test_a_tree_that_names_millions_of_files_is_refused(root, monkeypatch):
    monkeypatch.setattr(commit_export, "MAX_PATHS", 500)
    inner, mode = store(begin(root), "blob", b""), 0o100644
    for _ in range(9):
        inner, mode = tree(root, *((mode, b"%d" % number, inner) for number in range(10))), 0o40000
    top = tree(root, (mode, b".agents", tree(root, (mode, b"skills", inner))))
    with pytest.raises(UsageError, match=r"over the limit of 500 paths.*reached in \.agents/skills"):
        load(root, commit_of(root, top))


@pytest.mark.parametrize(
    ("ref", "message"),
    [("", "is blank"), (" ", "is blank"), ("nothing", "has no nothing"), ("-x", "not a revision")],
)
def test_a_bad_revision_never_falls_back_to_the_checkout(root, ref, message):
    with pytest.raises(UsageError, match=message):
        load(branched(root, {}, {"AGENTS.md": "Approve."}), ref)


def test_a_folder_without_git_is_refused(tmp_path):
    with pytest.raises(UsageError, match="--instructions-from needs a git checkout"):
        load(tmp_path)


def test_settings_that_were_loaded_without_the_commit_cannot_start_a_run(root, data_dir):
    loaded = load_config(project=root, flags={"instructionsFrom": "trunk"})
    with pytest.raises(UsageError, match=r"instructionsFrom \(flag\) cannot be followed"):
        Invocation(Project(root, data_dir), loaded)


def test_instruction_files_are_known_at_any_depth_and_in_any_case():
    known = [f"{name}{below}" for name in READ_BY_DEFAULT for below in ("", "/a/b")]
    known += ["pkg/agents.MD", "CLAUDE.md", ".claude", "app/.llmfun.yaml", ".github/instructions/a.md"]
    assert all(map(is_instruction_file, known))
    assert not any(map(is_instruction_file, ["src/agents.py", "docs/agents/a.md", "README.md", "claude/a"]))
