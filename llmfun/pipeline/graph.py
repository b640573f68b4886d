"""A pipeline as a checked graph. Every mistake that can be found before a run is found here."""

import hashlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from llmfun.config.shapes import nearest
from llmfun.config.yamlfile import Document
from llmfun.errors import ConfigError
from llmfun.pipeline.definition import Node, PipelineFile
from llmfun.subagents.library import Library
from llmfun.subagents.roles import Role

_Problem = tuple[int, str, str]  # A node's position in the file, its key, and what is wrong.


@dataclass(frozen=True)
class Pipeline:
    name: str
    source: str
    description: str
    nodes: Mapping[str, Node]  # In topological order.
    roles: Mapping[str, Role]  # By node.
    ancestors: Mapping[str, frozenset[str]]

    @classmethod
    def load(cls, library: Library, reference: str) -> "Pipeline":
        name, document = library.pipeline_file(reference)
        written = document.validate(PipelineFile)
        _refuse(document, _wrong_names(written.nodes))
        nodes = _in_order(written.nodes, document)
        roles = {key: _role_of(node, library.role(node.role)) for key, node in nodes.items() if node.role}
        pipeline = cls(name, document.name, written.description, nodes, roles, _ancestors(nodes))
        _refuse(document, _wrong_links(written.nodes, pipeline))
        return pipeline

    @property
    def fingerprint(self) -> str:
        """A hash of the nodes. It leaves roles out, so that a run can resume with another prompt or model."""
        return hashlib.sha256(repr([node.model_dump() for node in self.nodes.values()]).encode()).hexdigest()

    def from_node_on(self, first: str) -> set[str]:
        """Returns the node and all the nodes downstream of it."""
        return {first, *(key for key, ancestors in self.ancestors.items() if first in ancestors)}

    def is_gate(self, key: str) -> bool:
        return key not in self.roles or self.roles[key].review

    def writes(self, key: str) -> bool:
        return key in self.roles and bool(self.roles[key].writes)

    def fields(self, key: str) -> list[str]:
        """Returns the fields of a node that a condition may ask about."""
        schema = self.roles[key].output if key in self.roles else None
        return ["passed", "output", *(schema["properties"] if schema else ())]


def _role_of(node: Node, role: Role) -> Role:
    return role.as_reviewer() if node.review else role


def _refuse(document: Document, problems: Iterator[_Problem]) -> None:
    if lines := [f"{document.where(('nodes', index, key))}: {text}" for index, key, text in problems]:
        raise ConfigError("\n".join(lines))


def _wrong_names(nodes: Sequence[Node]) -> Iterator[_Problem]:
    known = [node.id for node in nodes]
    folded = [name.casefold() for name in known]  # Ids name files, and some disks ignore case.
    for index, node in enumerate(nodes):
        if folded[index] in folded[:index]:
            yield index, "id", f"duplicate id {node.id}. Give each node its own."
        named = [("needs", name) for name in node.needs] + [("when", each.node) for each in node.conditions]
        for key, name in [*named, ("retry", node.retry or node.id)]:
            if name not in known:
                yield index, key, f"{node.id} names the unknown node {name}. {_choose(name, known)}"


def _in_order(nodes: Sequence[Node], document: Document) -> dict[str, Node]:
    by_id = {node.id: node for node in nodes}
    sorter = TopologicalSorter[str]()
    for key in by_id:  # Adding them first makes the file's order break ties.
        sorter.add(key)
    for node in nodes:
        sorter.add(node.id, *node.needs)
    try:
        return {key: by_id[key] for key in sorter.static_order()}
    except CycleError as error:
        cycle = error.args[1]
        where = document.where(("nodes", list(by_id).index(cycle[0]), "needs"))
        raise ConfigError(
            f"{where}: the nodes form a cycle: {' -> '.join(cycle)}. Remove one of these needs. "
            "For a review loop, give the gate `retry: NODE`."
        ) from None


def _ancestors(nodes: Mapping[str, Node]) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = {}
    for key, node in nodes.items():
        found[key] = frozenset(node.needs).union(*(found[need] for need in node.needs))
    return found


def _wrong_links(nodes: Sequence[Node], pipeline: Pipeline) -> Iterator[_Problem]:
    for index, node in enumerate(nodes):
        before = pipeline.ancestors[node.id]
        if node.retry and (node.retry not in before or node.retry not in pipeline.roles):
            yield index, "retry", f"retry must name a node with a role that comes before {node.id}."
        for each in node.conditions:
            if each.node not in before:
                yield index, "when", f"{each.node} does not come before {node.id}. Add it to needs."
            elif each.field not in (fields := pipeline.fields(each.node)):
                yield index, "when", f"{each.node} has no field {each.field}. {_choose(each.field, fields)}"


def _choose(wrong: str, choices: Collection[str]) -> str:
    close = nearest(wrong, choices)
    return f"Did you mean {close}?" if close else f"Choose from: {', '.join(dict.fromkeys(choices))}."
