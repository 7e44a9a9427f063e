"""What Hangar can take from kind's patches to kubeadm's configuration."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from hangar._cli.kind.schema import Patched, text_of
from hangar._kube import manifest_files
from hangar._kube.merge import merged
from hangar._kube.objects import Object, dig
from hangar._support import yamltext
from hangar._support.errors import BadInput

COMPONENTS = ("apiServer", "controllerManager", "scheduler")
_HEADER = ("apiVersion", "kind", "metadata")


def _arguments(given: Any, where: str) -> list[tuple[str, str]]:
    """v1beta3 has a mapping, and v1beta4 a list."""
    try:
        pairs = (
            given.items() if isinstance(given, dict) else [(i["name"], i["value"]) for i in given]
        )
        if not any(isinstance(value, dict | list) for _, value in pairs):
            return [(str(name), text_of(value)) for name, value in pairs]
    except (KeyError, TypeError):
        pass
    raise BadInput(
        f"{where} is neither flags with their values, nor a list of name and value. Correct it."
    )


def _as_document(kind: str, step: Any) -> Object | None:
    """The merge patch that does what a JSON patch's addition would."""
    if dig(step, "op") not in ("add", "replace") or "value" not in step:
        return None
    value, parts = step["value"], str(step.get("path")).split("/")[1:]
    if not 0 < len(parts) < 8 or any(part.isdecimal() for part in parts):
        return None
    for part in reversed(parts):
        value = [value] if part == "-" else {part.replace("~1", "/").replace("~0", "~"): value}
    return {"kind": kind, **value} if isinstance(value, dict) else None


def load(text: str, where: str) -> list[Any]:
    return [manifest_files.as_json(where, d) for d in yamltext.load_all(text.encode(), where)]


def steps(text: str, where: str) -> list[Any]:
    match load(text, where):
        case [list() as listed]:
            return listed
    raise BadInput(f"{where} is not a list of JSON patch operations. Correct it.")


@dataclass
class Patches:
    """Those of one place in the file: its top, or one node."""

    flags: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """By component, or by the kind of configuration for a kubelet."""
    cert_sans: list[str] = field(default_factory=list)
    dns_domain: str | None = None
    kubelet: Object = field(default_factory=dict)
    unhonoured: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, section: Patched, source: str, prefix: str) -> "Patches":
        patches = cls()
        for where, document in patches._documents(section, source, prefix):
            if not isinstance(dig(document, "kind"), str):
                raise BadInput(
                    f"{source}: {where} has no kind. Add one, such as ClusterConfiguration."
                )
            kind = document["kind"]
            body = {name: value for name, value in document.items() if name not in _HEADER}
            if kind == "KubeletConfiguration":
                patches.kubelet = merged(patches.kubelet, body)
            else:
                patches._take(kind, body, source, where)
        return patches

    def _documents(self, section: Patched, source: str, prefix: str) -> Iterator[tuple[str, Any]]:
        for number, text in enumerate(section.kubeadm_config_patches):
            where = f"{prefix}kubeadmConfigPatches[{number}]"
            yield from ((where, document) for document in load(text, f"{source}: {where}"))
        for number, patch in enumerate(section.json_patches):
            where = f"{prefix}kubeadmConfigPatchesJSON6902[{number}]"
            for step in steps(patch.patch, f"{source}: {where}"):
                if document := _as_document(patch.kind, step):
                    yield where, document
                else:
                    self.unhonoured.append(f"{where} {dig(step, 'op')} {dig(step, 'path')}")

    def _take(self, kind: str, body: Object, source: str, where: str) -> None:
        for section, fields in body.items():
            for name, value in fields.items() if isinstance(fields, dict) else [("", fields)]:
                place = f"{where} {kind}.{section}.{name}".rstrip(".")
                match kind, section, name, value:
                    case "ClusterConfiguration", component, "extraArgs", _ if (
                        component in COMPONENTS
                    ):
                        self.flags.setdefault(component, []).extend(
                            _arguments(value, f"{source}: {place}")
                        )
                    case (
                        "InitConfiguration" | "JoinConfiguration",
                        "nodeRegistration",
                        "kubeletExtraArgs",
                        _,
                    ):
                        self.flags.setdefault(kind, []).extend(
                            _arguments(value, f"{source}: {place}")
                        )
                    case "ClusterConfiguration", "apiServer", "certSANs", list():
                        self.cert_sans += map(text_of, value)
                    case "ClusterConfiguration", "networking", "dnsDomain", str():
                        self.dns_domain = value
                    case _:
                        self.unhonoured.append(place)
