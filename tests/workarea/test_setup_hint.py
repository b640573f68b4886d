from llmfun.setup import resolve
from llmfun.workarea.setup_hint import files_that_need_setup
from tests.support.projects import open_changes, write_tree


def test_setup_is_detected_again_only_if_a_path_or_a_file_that_was_read_changes(tmp_path, monkeypatch):
    runs, detect = [], resolve.detected_plan
    monkeypatch.setattr(resolve, "detected_plan", lambda files: runs.append(1) or detect(files))
    root = tmp_path / "project"
    root.mkdir()
    changes = open_changes(root, tmp_path / "data")
    for edit, sources, detections in [
        ({"notes.txt": "one"}, "", 1),
        ({"web/package.json": '{"dependencies": {"a": "1"}}'}, "web/package.json", 2),
        ({"notes.txt": "other"}, "web/package.json", 2),
        ({"web/package.json": '{"dependencies": {"ab": "1"}}'}, "web/package.json", 3),
    ]:
        write_tree(root, edit)
        changes.flow_in()
        assert (files_that_need_setup(changes), len(runs)) == (sources, detections), edit
    changes.close()
