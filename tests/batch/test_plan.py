import pytest

from llmfun.batch.local import LocalExecutor
from llmfun.batch.plan import Plan
from llmfun.batch.task_list import TaskList
from llmfun.errors import UsageError
from tests.batch.support import write_tasks


@pytest.mark.parametrize(
    ("ids", "out", "flags", "message"),
    [
        (["a", "JUnit.xml"], "out", {}, "line 2: the id JUnit.xml is the name of a report"),
        (["a"], "project", {}, "written into the project"),
        (["a", "project"], ".", {}, "written into the project"),
        (["a", "b"], "out", {"sandboxConfig.inPlace": True}, "a project of its own"),
        (["a"], "out", {"sandboxConfig.defaultEnvironment": "cobol"}, "no environment 'cobol'"),
        (["a"], "out", {"model": "openai:some", "baseUrl": "nowhere"}, "baseUrl"),
    ],
)
def test_what_cannot_work_is_found_before_the_start(bench, server, ids, out, flags, message):
    listed = TaskList(write_tasks(bench, dict.fromkeys(ids, "true"))[1])
    plan = Plan(listed, bench.folder / out, bench.config_file, flags=flags)
    with pytest.raises(UsageError, match=message):
        plan.check(LocalExecutor(plan, print).check)
