"""The first code to run: makes the modules that came over stdin importable, and starts the worker."""

import marshal
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import MAGIC_NUMBER
from types import ModuleType
from typing import Any


class BundleImporter:
    """Imports modules from memory. It uses the host's bytecode if that was made for this Python."""

    def __init__(self, bundle: dict[str, Any]) -> None:
        self._sources: dict[str, bytes] = bundle["sources"]
        self._bytecode: dict[str, bytes] = bundle["bytecode"] if bundle["magic"] == MAGIC_NUMBER else {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        is_package = any(other.startswith(f"{name}.") for other in self._sources)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if name in self._bytecode:
            exec(marshal.loads(self._bytecode[name]), vars(module))
        else:
            exec(compile(self._sources[name], name, "exec"), vars(module))


def start(bundle: dict[str, Any]) -> None:
    sys.meta_path.insert(0, BundleImporter(bundle))
    for name in bundle["sources"]:  # Importing a module registers its operations.
        __import__(name)
    from llmfun_worker.protocol import WorkerSettings
    from llmfun_worker.runtime.main import main

    main(WorkerSettings(**bundle["settings"]))
