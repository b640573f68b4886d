"""The settings in upstream's example work, though the files that they name are missing."""

from tests.support.model_server import say, system_of


def test_upstreams_prompt_name_falls_back_with_a_warning(bench, serve, tmp_path):
    bench.without_container()
    server = serve(lambda _: say("ok"))
    bench.configure(agentPrompt="AGENT.md", promptDir=str(tmp_path / "prompt"))
    assert bench.run("-p", "Hi").stderr.count("AGENT.md was not found") == 1
    assert system_of(server.requests[-1]).startswith("You are llmfun")
    (tmp_path / "prompt").mkdir()
    (tmp_path / "prompt/AGENT.md").write_text("My own.")
    assert "AGENT.md" not in bench.run("-p", "Hi").stderr
    assert system_of(server.requests[-1]).startswith("My own.")
    assert "AGNET.md is not in" in bench.configure(agentPrompt="AGNET.md").run("-p", "Hi", expect=2).stderr


def test_the_workarea_of_upstreams_example_is_made_and_no_other(bench, serve, tmp_path):
    bench.without_container()
    serve([say("ok")])
    assert "empty project" in bench.configure(workArea="llmfun/workarea").run("-p", "Hi").stderr
    assert (tmp_path / "llmfun/workarea").is_dir()
    assert "is not a folder" in bench.configure(workArea="wrok").run("-p", "Hi", expect=2).stderr
