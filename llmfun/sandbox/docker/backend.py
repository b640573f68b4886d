"""The backend for `type: container`: workers are containers, and workareas are volumes."""

from functools import partial

from docker.types import Mount

from llmfun.config.schema import Config
from llmfun.environments.environment import BASE_IMAGE, HOME, WORKAREA, ContainerOptions, Environment
from llmfun.events import Emit
from llmfun.sandbox.backend import Backend, ImageDefaults, PristineStore, Report, WorkerFactory
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.docker import in_place
from llmfun.sandbox.docker.accounts import Accounts
from llmfun.sandbox.docker.containers import Containers
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.helper_containers import remove_container
from llmfun.sandbox.docker.images import Images
from llmfun.sandbox.docker.machine import machine_of
from llmfun.sandbox.docker.pristine import DockerPristineStore, PristineVolumes, allows_layers
from llmfun.sandbox.docker.toolbox import TOOLBOX_KIND, Toolbox
from llmfun.sandbox.docker.toolchains import ToolchainMounts, ToolchainStore
from llmfun.sandbox.docker.volumes import list_volumes, remove_volume
from llmfun.sandbox.docker.workarea_volumes import PRISTINE_KIND, WorkareaVolumes
from llmfun.sandbox.owner import DATA_FOLDER_LABEL, KIND_LABEL, ResourceOwner

TOOLBOX_EXPIRY_DAYS = 30  # Fixed, not the setting, as other users of the engine may share a toolbox.


class DockerBackend(Backend):
    def __init__(self, config: Config, emit: Emit) -> None:
        super().__init__(config, emit)
        self._engine = Engine()
        self._images = Images(self._engine, config, emit)
        self._stand_ins: set[str] = set()

    def prepare(self, owner: ResourceOwner, environment: Environment, workarea: WorkareaId) -> WorkerFactory:
        image = self._images.ensure(environment)
        toolbox = Toolbox(self._engine, owner, self._images.ensure_reference(BASE_IMAGE), self.emit)
        toolbox.ensure()
        volumes = WorkareaVolumes(self._engine, owner, workarea, environment)
        toolchains = self._toolchains(owner, toolbox, image, environment)
        limits = self.config.sandbox_config
        warning = self._images.emulation_warning(environment, image)
        recipe = self._images.recipe(environment, image)

        def containers(final: Environment) -> Containers:
            has_user = self._images.has_our_user(final) and final.options.user == ContainerOptions.user
            accounts = None if has_user else Accounts(self._engine, owner, image, final.options)
            return Containers(self._engine, toolbox, toolchains, volumes, image, limits, final, accounts)

        if not (project := workarea.mounted):
            return WorkerFactory(
                WORKAREA, HOME, containers(environment).start, volumes.release, image, warning, recipe
            )
        mounting = containers(
            in_place.mount_project(environment, project, self._engine.facts, self.config.data_dir)
        )
        start = partial(in_place.start_marked, project, mounting.start)
        warning = f"{in_place.WARNING} {warning}".strip()
        return WorkerFactory(WORKAREA, HOME, start, volumes.release, image, warning, recipe)

    def pristine_store(
        self, owner: ResourceOwner, environment: Environment, workarea: WorkareaId
    ) -> PristineStore | None:
        limits = self.config.sandbox_config
        if not limits.pristine_limit_mb or not allows_layers(environment.options):
            return None
        return DockerPristineStore(self._engine, owner, limits, environment, workarea)

    def sweep(self, owner: ResourceOwner, expiry_days: float) -> dict[str, int]:
        ours = f"{DATA_FOLDER_LABEL}={owner.folder_id}"
        with self._engine.doing("list containers"):
            found = self._engine.client.api.containers(all=True, filters={"label": ours})
        # A running container ends by itself. One that never started does not, and blocks its volumes.
        stranded = [c["Id"] for c in found if c["State"] != "running" and owner.is_orphan(c["Labels"])]
        for container_id in stranded:
            remove_container(self._engine, container_id)
        volumes = list_volumes(self._engine, ours)
        copies = {name for name, labels in volumes.items() if labels.get(KIND_LABEL) == PRISTINE_KIND}
        old = [name for name in volumes.keys() - copies if owner.is_expired(name, volumes[name], expiry_days)]
        toolboxes = list_volumes(self._engine, f"{KIND_LABEL}={TOOLBOX_KIND}")
        old += [name for name in toolboxes if (owner.idle_days(name) or 0) > TOOLBOX_EXPIRY_DAYS]
        removed = [name for name in old if remove_volume(self._engine, name)]
        for name in removed:
            owner.forget(name)
        toolchains = self._store(owner).sweep(expiry_days)
        limit = self.config.sandbox_config.pristine_limit_mb << 20
        pristine = PristineVolumes(self._engine, owner).sweep(expiry_days, limit) if copies else 0
        return {"containers": len(stranded), "volumes": len(removed) + toolchains + pristine}

    def examine(self, environment: Environment, report: Report) -> bool:
        facts = self._engine.facts
        name = f"{'rootless ' * facts.rootless}{facts.name} {facts.version} ({facts.architecture})"
        report("engine", f"{name} at {self._engine.endpoint}", True)
        limits = {"memory": facts.limits_memory, "processes": facts.limits_processes}
        if lacking := " or ".join(name for name, enforced in limits.items() if not enforced):
            advice = "Use cgroup v2, and delegate its controllers if the engine is rootless."
            report("limits", f"The engine cannot limit {lacking}. {advice}", False)
        else:
            report("limits", "the engine can limit memory and processes", True)
        for needed in (environment, Environment("base", BASE_IMAGE)):
            if not self._images.find(needed):
                advice = "The first run builds or pulls it, as does `llmfun images build`."
                report("image", f"{needed.image} is not here yet, so no sandbox was tried. {advice}", False)
                return False
        report("image", f"{environment.image}, for {environment.tag}", True)
        return True

    def find_image(self, environment: Environment) -> str | None:
        return self._images.find(environment)

    def ensure_image(self, environment: Environment) -> str:
        return self._images.ensure(environment)

    def defaults_of(self, environment: Environment) -> ImageDefaults:
        image = self._images.ensure(environment)
        with self._engine.doing("examine the image"):
            config = self._engine.client.images.get(image).attrs["Config"] or {}
        entrypoint, rest, volumes = (tuple(config.get(key) or ()) for key in ("Entrypoint", "Cmd", "Volumes"))
        return ImageDefaults((*entrypoint, *rest), config.get("WorkingDir") or "", volumes, entrypoint)

    def close(self) -> None:
        self._engine.close()

    def _store(self, owner: ResourceOwner) -> ToolchainStore:
        return ToolchainStore(self._engine, owner, self.config, self.emit, self._stand_ins)

    def _toolchains(
        self, owner: ResourceOwner, toolbox: Toolbox, image: str, environment: Environment
    ) -> ToolchainMounts:
        store = self._store(owner)

        def install() -> list[Mount]:
            machine = machine_of(self._engine, owner, toolbox, image, environment)
            base = self._images.ensure_reference(BASE_IMAGE)  # No other image may touch the store.
            return [store.mount(packages, machine, base) for packages in environment.package_sets]

        return ToolchainMounts(store, install if environment.package_sets else list)
