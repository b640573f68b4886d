"""Registries on loopback for npm, Go and Maven. The first two offer the packages in `NEEDS`."""

import base64
import hashlib
import json
import re
from contextlib import contextmanager
from pathlib import Path

from tests.support.archives import tarball, zipped
from tests.support.loopback import QuietHandler, serving

DEBIAN_MAVEN = Path("/usr/share/maven-repo")
NEEDS = {"one": [], "two": ["deep"], "deep": []}

# A short run of Java spends half its time in the optimising compiler.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


@contextmanager
def registry(content, content_type=None):
    """Serves `content(path, url)`, which is bytes or None. Yields the URL, and the paths asked for."""
    asked = []

    class Handler(QuietHandler):
        def do_GET(self):
            asked.append(self.path)
            body = content(self.path.lstrip("/"), f"http://{self.headers['Host']}")
            headers = {"Content-Type": content_type} if content_type else {}
            self.respond(404 if body is None else 200, body or b"", headers)

        do_HEAD = do_GET

    with serving(Handler) as port:
        yield f"http://127.0.0.1:{port}", asked


def npm(path, url):
    name = path.partition("/")[0]
    if name not in NEEDS:
        return None
    manifest = {"name": name, "version": "1.0.0", "dependencies": dict.fromkeys(NEEDS[name], "1")}
    code = "".join(f"require('{other}');" for other in NEEDS[name])
    return npm_package(manifest, code, path, url)


def npm_package(manifest, code, path, url):
    """Returns the archive or the metadata, whichever `path` asks for."""
    name, _, file = path.partition("/")
    archive = _npm_archive(manifest, code)
    return archive if file else _npm_metadata(manifest, archive, f"{url}/{name}/-/{name}-1.0.0.tgz")


def npm_files(manifest, code, url):
    """Returns the files that make a folder, served at `url`, a registry with that one package."""
    name, archive = manifest["name"], _npm_archive(manifest, code)
    return {name: _npm_metadata(manifest, archive, f"{url}/{name}.tgz"), f"{name}.tgz": archive}


def _npm_archive(manifest, code):
    return tarball({"package/package.json": json.dumps(manifest), "package/index.js": code})


def _npm_metadata(manifest, archive, archive_url):
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
    dist = {"tarball": archive_url, "integrity": integrity, "shasum": hashlib.sha1(archive).hexdigest()}
    versions = {"1.0.0": {**manifest, "dist": dist}}
    return json.dumps(
        {"name": manifest["name"], "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    ).encode()


def go(path, url):
    found = re.fullmatch(r"(example\.org/(\w+))/@v/v1\.0\.0\.(\w+)", path)
    if not found or found[2] not in NEEDS:
        return None
    module, name, kind = found.groups()
    mod = f"module {module}\ngo 1.21\n" + "".join(f"require example.org/{n} v1.0.0\n" for n in NEEDS[name])
    code = f"package {name}\n" + "".join(f'import _ "example.org/{other}"\n' for other in NEEDS[name])
    archive = zipped({f"{module}@v1.0.0/go.mod": mod, f"{module}@v1.0.0/a.go": code})
    return {"info": b'{"Version": "v1.0.0"}', "mod": mod.encode(), "zip": archive}.get(kind)


def maven(path, url):
    """Serves Debian's own Maven repository instead, which has the real plugins and JUnit."""
    file = DEBIAN_MAVEN / path
    if file.name == "maven-metadata.xml" and file.parent.is_dir():
        newest = release(file.parent)
        return f"<metadata><versioning><release>{newest}</release></versioning></metadata>".encode()
    return file.read_bytes() if file.is_file() else None


def release(artifact):
    """Returns an artifact's real version in Debian's repository. The others there only point to it."""
    return max(
        (path.name for path in artifact.iterdir()), key=lambda name: [*map(int, re.findall(r"\d+", name))]
    )
