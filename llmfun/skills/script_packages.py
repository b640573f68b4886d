"""Installs a script's packages in an empty container, caches them for the project, and copies them in."""

import posixpath
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from llmfun.environments.environment import Setup
from llmfun.environments.hosts import PACKAGES
from llmfun.errors import ToolError
from llmfun.events import Notice, Progress
from llmfun.project.paths import listed
from llmfun.sandbox.base import Command, Sandbox, Stream, succeeded
from llmfun.setup.cache import CACHE_ERRORS, CacheLost, SetupCache, digest_of
from llmfun.setup.plan import Installed
from llmfun.setup.steps import failure_details
from llmfun.skills.dependencies import FROM_IMPORTS, Dependencies
from llmfun.skills.files import SkillFile, skill_dir
from llmfun.skills.old_packages import old_key, old_name, take_over
from llmfun.skills.skill import Skill
from llmfun.text import shorten
from llmfun.workarea.base import Workarea
from llmfun_worker.protocol import CachePackRequest, CacheUnpackRequest

PACKAGE_CACHE = "skill-packages"  # In the project's store.
_KEPT_RESULTS = 12  # For one skill, whose scripts may each need other packages.
_LISTED = re.compile(r"^([\w@/.-]{1,214}) ([\w.+!-]{1,64})$", re.MULTILINE | re.ASCII)
_FAILED = "The script did not run, as its dependencies did not install."
_CLOSED = "To download them, llmfun must be started with --setup, or with --allow-net packages."
_OPEN = "Check each package's name and version."
# Lets the script see the project's own virtual environment too, after its own packages.
_SEE_PROJECT = (
    "import os, sys, sysconfig\n"
    "own = sysconfig.get_path('purelib')\n"
    "if sys.prefix != sys.base_prefix and os.path.isdir(sys.argv[1] + own[len(sys.prefix):]):\n"
    "    with open(sys.argv[1] + own[len(sys.prefix):] + '/project.pth', 'w') as file:\n"
    "        file.write('import site; site.addsitedir(%r)' % own)"
)
_NPM_INSTALL = "npm install --no-audit --no-fund --fetch-retries 1 --loglevel http --install-links"
_LIST_NODE = (
    "for (const [path, each] of Object.entries(require('./node_modules/.package-lock.json').packages))"
    " console.log(path.split('node_modules/').pop(), each.version)"
)


@dataclass(frozen=True)
class Site:
    """Where a skill's packages are wanted."""

    skill: Skill
    files: Mapping[str, SkillFile]
    workarea: Workarea
    sandbox: Sandbox


class Installation(ABC):
    """A folder of packages under HOME, so that it touches neither the project's packages nor the diff.

    No code of the project or the agent is in the container that installs them, so none can reach the
    registries or enter the cache.
    """

    kind: ClassVar[Literal["python", "node"]]

    def __init__(self, site: Site, dependencies: Dependencies, *, online: bool) -> None:
        """If `online`, the registries are open to the install, besides what the user allowed."""
        self._site, self._dependencies, self._online = site, dependencies, online
        environment, settings = site.sandbox.environment, site.workarea.changes.config.sandbox_config
        key = digest_of(
            (self.kind, site.skill.name, dependencies.digest),
            (site.sandbox.image_recipe, environment.toolchains, environment.options.user),
            sorted(set(settings.pass_env)),  # An installer may write one to a file.
        )
        # The key covers all that the install sees of a skill, so its versions can safely share a folder.
        folder = site.workarea.changes.project.store_dir / PACKAGE_CACHE / site.skill.name
        self._cache = SetupCache(folder, key, settings.disk_limit_mb << 20, _KEPT_RESULTS)
        self._name = f".skill-packages-{key}"
        manifest_folder = posixpath.join(skill_dir(site.skill), posixpath.dirname(dependencies.manifest))
        self._beside_manifest = f"./{shlex.quote(manifest_folder)}"
        self._task = f"Installing packages for {site.skill.name}"

    @property
    def _folder(self) -> str:
        """Quoted for use in a shell command."""
        return f'"$HOME"/{self._name}'

    async def ensure(self) -> str:
        """Puts the packages in the sandbox. Returns the line of shell that makes a script use them."""
        if (packages := await self._listed()) is None:
            try:
                await self._restore()
            except CacheLost:
                await self._restore()
            finally:
                self._site.workarea.emit(Progress(self._task, finished=True))
            await self._run(f"cd {self._folder} && {{ {self._list()}; }} > list && mv list done")
            packages = await self._listed() or []
            if packages:
                names = listed([str(package) for package in packages], 50)
                self._site.workarea.emit(Notice(f"Installed for {self._site.skill.name}: {names}."))
        self._site.workarea.installed.update(packages)
        return self._use()

    @abstractmethod
    def _install(self) -> str:
        """Returns the shell that fills the folder."""

    @abstractmethod
    def _list(self) -> str:
        """Returns the shell that prints each package's name and version. It starts in the folder."""

    @abstractmethod
    def _use(self) -> str: ...

    async def _restore(self) -> None:
        async with self._cache.lock():
            await self._run(f"rm -rf {self._folder}")
            if self._cache.is_filled:
                self._site.workarea.emit(Progress(self._task, "from the cache"))
            elif not await self._fill_cache():
                return
        await self._cache.restore(self._site.sandbox, CacheUnpackRequest())

    async def _fill_cache(self) -> bool:
        """Returns False if the packages went straight into the script's sandbox instead."""
        site, own = self._site, self._site.sandbox.environment
        site.workarea.emit(Notice(f"{self._task}: {shorten(str(self._dependencies), 1000)}."))
        environment = replace(
            own.without_project(),
            allow_net=(*own.allow_net, *([PACKAGES] if self._online else [])),
            setup=Setup(timeout=own.setup.timeout),
        )
        inputs = self._dependencies.inputs
        async with site.workarea.empty_sandbox(environment, inputs, skill_dir(site.skill)) as sandbox:
            line = f"mkdir -p {self._beside_manifest} && {self._install()}"
            install = Command(line, own.setup.timeout, 64 << 10)
            result = await sandbox.run(install, self._show)
            if not succeeded(result):
                # The environment's own setup may have installed them, or said where they are.
                if own.setup.commands and not self._online and succeeded(await site.sandbox.run(install)):
                    return False
                raise ToolError(self._failure(failure_details(result, _OPEN * self._online)))
            try:
                await self._cache.save(sandbox, CachePackRequest(whole=[f"home/{self._name}"], added=False))
            except CACHE_ERRORS as error:
                raise ToolError(f"{_FAILED} They could not be stored: {error}") from error
        return True

    def _failure(self, details: str) -> str:
        needs = f"It needs {shorten(str(self._dependencies), 300)}."
        return "\n".join(filter(None, (f"{_FAILED} {needs}", details, "" if self._online else _CLOSED)))

    def _show(self, _: Stream, data: bytes) -> None:
        if lines := data.decode(errors="replace").strip().splitlines():
            self._site.workarea.emit(Progress(self._task, f"({shorten(lines[-1].strip(), 100)})"))

    async def _listed(self) -> list[Installed] | None:
        """Returns the packages in the sandbox's folder, or None if that is missing or incomplete."""
        result = await self._site.sandbox.run(Command(f"cat {self._folder}/done", max_output=256 << 10))
        found = (Installed(self.kind, *pair) for pair in _LISTED.findall(result.stdout))
        return None if result.exit_code else sorted(found)

    async def _run(self, line: str) -> None:
        if (result := await self._site.sandbox.run(Command(line, max_output=2000))).exit_code:
            raise ToolError(f"{_FAILED}\n{result.stderr.strip()}")


class PythonInstallation(Installation):
    kind = "python"

    def use_old_result(self) -> None:
        """Takes what an earlier llmfun cached for the script's declared packages, if there is no newer."""
        site, folder = self._site, self._cache.folder
        take_over(site.skill.file, folder)
        old = SetupCache(folder, old_key(self._dependencies, site.files, site.sandbox.image_id))
        if old.is_filled and not self._cache.is_filled:
            self._cache, self._name = old, old_name(site.skill.file, old.key)

    def _install(self) -> str:
        manifest = ["-r", "requirements.txt"] if self._dependencies.manifest else []
        # It sees the image's packages, so what is already there needs no network.
        return (
            f"python3 -I -m venv --without-pip --system-site-packages {self._folder} && "
            f"cd {self._beside_manifest} && {self._folder}/bin/python3 -m pip install --no-input "
            f"--no-cache-dir --retries 1 --progress-bar off "
            f"{shlex.join([*manifest, '--', *self._dependencies.names])}"
        )

    def _list(self) -> str:
        return r"ls lib/*/site-packages | sed -n 's/^\([^-]*\)-\(.*\)\.dist-info$/\1 \2/p' | tr A-Z_ a-z-"

    def _use(self) -> str:
        see_project = f"python3 -I -c {shlex.quote(_SEE_PROJECT)} {self._folder}"
        return f'{see_project}; export PATH={self._folder}/bin:"$PATH"'


class NodeInstallation(Installation):
    kind = "node"

    def _install(self) -> str:
        # Nobody has vouched for the install scripts of a package that is only imported.
        is_inferred = any(each.source == FROM_IMPORTS for each in self._dependencies.packages)
        options = ["--ignore-scripts"] * is_inferred
        install = f"{_NPM_INSTALL} {shlex.join([*options, '--', *self._dependencies.names])}"
        start = f"cd {self._beside_manifest}" if self._dependencies.manifest else "echo {} > package.json"
        keep = f"mkdir -p node_modules {self._folder} && mv node_modules {self._folder}"
        return f"{start} && {install} && {keep}"

    def _list(self) -> str:
        return f"test ! -e node_modules/.package-lock.json || node -e {shlex.quote(_LIST_NODE)}"

    def _use(self) -> str:
        # `import` ignores NODE_PATH, so the packages have to lie above the script.
        modules = f"{self._folder}/node_modules"
        link = f"{self._beside_manifest}/node_modules"
        return f'ln -sfn {modules} {link}; export PATH={modules}/.bin:"$PATH"'
