"""Pulls and builds under the user's Docker settings: credential helpers, proxies and platforms."""

import json
import os
import secrets

import pytest

from llmfun.config.schema import Config
from llmfun.environments.environment import ContainerOptions, Environment
from llmfun.environments.options import translate
from llmfun.errors import ConfigError, SandboxError
from llmfun.sandbox.docker.credentials import Credentials
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.image_store import ImageStore
from llmfun.sandbox.docker.images import Images
from tests.support.busybox import busybox_image
from tests.support.image_registry import serving_image
from tests.support.network import forget_host_settings

HELPERS = {
    "broken": "echo locked; exit 1",
    "garbled": "echo hello",
    "good": """[ $1 = list ] && echo '{"127.0.0.1:1": "me"}' || echo '{"Username": "me", "Secret": "s"}'""",
}


@pytest.fixture
def configured(tmp_path, monkeypatch):
    """Returns a function that gives `Images` under a Docker config.json, and removes what they made."""
    forget_host_settings(monkeypatch)
    for name, script in HELPERS.items():
        (helper := tmp_path / f"docker-credential-{name}").write_text(f"#!/bin/sh\n{script}\n")
        helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    def configured(docker=None, **settings):
        (tmp_path / "config.json").write_text(json.dumps(docker or {}))
        return Images(Engine(), Config.model_validate({"sandbox_config": settings}), lambda event: None)

    return configured


@pytest.fixture
def dockerfile(tmp_path):
    """Returns a function that gives an environment with some Dockerfile lines over a tiny image."""
    (path := tmp_path / "context" / "Dockerfile").parent.mkdir()
    with busybox_image() as image:

        def dockerfile(lines):
            path.write_text(f"FROM {image}\nLABEL test={secrets.token_hex(4)}\n{lines}\n")
            return Environment("own", "llmfun/custom:own", dockerfile=path)

        yield dockerfile


def remove(image):
    Engine().client.api.remove_image(image, force=True)


@pytest.mark.parametrize("helper", ["absent", "broken", "garbled"])
def test_a_helper_that_fails_stops_no_build_and_no_anonymous_pull(configured, dockerfile, helper):
    images = configured({"credsStore": helper, "credHelpers": {"127.0.0.1:1": helper}})
    remove(images.ensure(dockerfile("")))
    with serving_image() as registry:
        remove(images.ensure(Environment("tiny", f"{registry}/tiny")))
        with pytest.raises(SandboxError, match=f"docker-credential-{helper} (failed|is not installed)"):
            images.ensure(Environment("other", f"{registry}/other"))


def test_a_helper_that_works_is_used_beside_one_that_fails(configured):
    found = Credentials(
        {"credsStore": "good", "credHelpers": {"127.0.0.1:2": "broken"}}
    ).get_all_credentials()
    assert found == {"127.0.0.1:1": {"ServerAddress": "127.0.0.1:1", "Username": "me", "Password": "s"}}


def test_unreadable_credentials_are_named(configured):
    with pytest.raises(SandboxError, match="under `auths` that cannot be read"):
        configured({"auths": {"127.0.0.1:1": {"auth": "bm9jb2xvbg=="}}}).find(Environment("a", "llmfun/base"))


def test_dockers_proxy_wins_in_builds_and_the_hosts_loopback_stays_out(configured, dockerfile, monkeypatch):
    variables = {
        "http_proxy": "http://me:pw@127.0.0.1:1",
        "HTTP_PROXY": "localhost:1",
        "no_proxy": "localhost",
    }
    for name, value in {**variables, "https_proxy": "http://[::1]:1"}.items():
        monkeypatch.setenv(name, value)
    shows = dockerfile('RUN echo "<$http_proxy|$HTTP_PROXY|$https_proxy|$no_proxy>"; false')
    with pytest.raises(SandboxError, match=r"<\|\|\|localhost>"):
        configured().ensure(shows)
    dockers = {"proxies": {"default": {"httpsProxy": "http://127.0.0.1:2", "noProxy": "127.0.0.3"}}}
    with pytest.raises(SandboxError, match=r"<\|\|http://127.0.0.1:2\|127.0.0.3>"):
        configured(dockers).ensure(shows)


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ("RUN --mount=type=cache,target=/c true", "RUN --mount"),
        ("run \\\r\n  --mount=type=tmpfs,target=/c true", "RUN --mount"),
        ("COPY --chmod=755 Dockerfile /", "COPY --chmod"),
        ("RUN <<END\ntrue\nEND", "RUN <<"),
    ],
)
def test_syntax_that_needs_buildkit_is_named_with_the_way_round(configured, dockerfile, lines, named):
    with pytest.raises(SandboxError, match=f"uses `{named}`.*docker buildx build"):
        configured().ensure(dockerfile(lines))


def test_an_error_that_comes_only_as_a_detail_is_read(monkeypatch):
    store = ImageStore(Engine(), lambda event: None)
    monkeypatch.setattr(store.api, "pull", lambda *_, **__: [{"errorDetail": {"message": "disk full"}}])
    with pytest.raises(SandboxError, match="cannot be pulled: disk full"):
        store.pull("127.0.0.1:1/tiny")


@pytest.mark.parametrize("way", ["setting", "option", "variable"])
def test_an_image_for_another_processor_needs_a_platform_and_gets_a_warning(configured, monkeypatch, way):
    with serving_image("s390x") as registry:
        environment = Environment("tiny", f"{registry}/tiny")
        with pytest.raises(
            SandboxError, match=r"not published for linux/.*sandboxConfig\.platform"
        ) as refusal:
            configured().ensure(environment)
        assert "docker login" not in str(refusal.value)
        if way == "option":
            options = translate({"10_a": ["--platform", "linux/s390x"]}, allow_unsafe=False)
            environment = Environment("tiny", environment.image, options=options)
        elif way == "variable":
            monkeypatch.setenv("DOCKER_DEFAULT_PLATFORM", "linux/s390x")
        images = configured(platform="s390x" if way == "setting" else None)
        image = images.ensure(environment)
        try:
            assert "is for linux/s390x, and the engine runs" in images.emulation_warning(environment, image)
            assert images.find(environment) == image
        finally:
            remove(image)


def test_shipped_images_stay_on_the_engines_own_platform(configured):
    base = Environment("base", "llmfun/base")
    assert configured(platform="linux/s390x").ensure(base) == configured().ensure(base)
    with pytest.raises(ConfigError, match="shipped images are built only for"):
        configured().ensure(
            Environment("base", "llmfun/base", options=ContainerOptions(platform="linux/s390x"))
        )
