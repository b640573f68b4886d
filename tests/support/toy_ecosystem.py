"""A tiny ecosystem whose registry is a web server on loopback, to test setup apart from any real one.

`deps.toy` names one package on each line. `build.sh` builds the project, and `test.sh` tests it.
"""

from contextlib import contextmanager

from llmfun.setup import detect
from llmfun.setup.plan import DependencyFetch, SetupPlan, Sourced
from tests.support.loopback import QuietHandler, serving

MANIFEST = "deps.toy"
PROGRAMS = "/home/llmfun/toys"


@contextmanager
def registry(bench):
    """Yields its URL and the paths that it was asked for. Each package is a script that prints its name."""
    asked = []

    class Handler(QuietHandler):
        def do_GET(self):
            asked.append(self.path[1:])
            script = f"#!/bin/sh\necho I am {self.path[1:]}\n"
            self.respond(404 if self.path == "/missing" else 200, script.encode())

    with serving(Handler) as port:
        bench.configure(sandboxConfig={"packageRegistries": [f"127.0.0.1:{port}"]})
        yield f"http://127.0.0.1:{port}", asked


def use_toys(monkeypatch, url):
    def download(names, folder):
        return f"mkdir -p {folder} && for n in {names}; do curl -sSf {url}/$n -o {folder}/$n || exit; done"

    def plan(files, _):
        def steps(*lines):
            return tuple(Sourced(line, MANIFEST) for line in lines)

        if MANIFEST not in files:
            return SetupPlan()
        return SetupPlan(
            programs=steps(PROGRAMS),
            variables=steps(("TOY", "1")),
            install=steps(
                download(f"$(cat {MANIFEST})", PROGRAMS),
                f"chmod +x {PROGRAMS}/* && if [ -e postinstall.sh ]; then sh postinstall.sh; fi",
            ),
            build=steps("sh build.sh") if "build.sh" in files else (),
            tests=steps("sh test.sh"),
            inputs=(MANIFEST,),
            cached=("toy_modules",),
        )

    def fetch(base, head):
        names = tuple(name for name in head.text(MANIFEST).split() if name not in base.text(MANIFEST).split())
        steps = (download("$(cat wanted)", "~/fetched"), "ls -A > ~/fetched/.seen")
        install = (f"install ~/fetched/* {PROGRAMS}",)
        return (
            DependencyFetch(names, "fetched", steps, install, {"wanted": " ".join(names)}) if names else None
        )

    monkeypatch.setattr(detect, "ECOSYSTEMS", (detect.Ecosystem(plan, fetch),))
