"""Steps for scripted agents."""

import threading

from tests.support.model_server import call, calls


def shell(line):
    return call("executeCommand", command=line)


def edit(path, content):
    return call("writeFile", path=path, content=content)


def write(path, content):
    """Writes a file, and ends the task."""
    return calls(edit(path, content), call("taskDone", answer=f"wrote {path}"))


def verdict(approved, feedback="Fine."):
    return calls(call("pipelineOutput", approved=approved, feedback=feedback), call("taskDone", answer="ok"))


def delegating(*tasks):
    return [call("listToolTags", tag="agents"), call("delegate", tasks=list(tasks))]


def together(*replies):
    """Steps that are answered only once all of them have been asked for."""
    barrier = threading.Barrier(len(replies))
    return [lambda reply=reply: (barrier.wait(120), reply)[1] for reply in replies]
