"""kubeadm's configuration for a node, patched as kind patches it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import jsonpatch

from hangar._client.kind.schema import Patched, text_of
from hangar._kube import manifest_files
from hangar._kube.objects import Object, dig
from hangar._support import yamltext
from hangar._support.errors import BadInput

COMPONENTS = ("apiServer", "controllerManager", "scheduler")
CLUSTER, KUBELET = "ClusterConfiguration", "KubeletConfiguration"
INIT, JOIN = "InitConfiguration", "JoinConfiguration"

_HEADER = ("apiVersion", "kind", "metadata")
_FLAGS = ("extraArgs", "kubeletExtraArgs")
_KUBEADM = "kubeadm.k8s.io"
_OTHER_VERSIONS = {
    KUBELET: "kubelet.config.k8s.io/v1beta1",
    "KubeProxyConfiguration": "kubeproxy.config.k8s.io/v1alpha1",
}
_HONOURED = {
    *(f"{CLUSTER}.{c}.{field}" for c in COMPONENTS for field in ("extraArgs", "extraVolumes")),
    *(f"{CLUSTER}.networking.{field}" for field in ("dnsDomain", "podSubnet", "serviceSubnet")),
    *(f"{kind}.nodeRegistration.kubeletExtraArgs" for kind in (INIT, JOIN)),
    f"{CLUSTER}.apiServer.certSANs",
}


def kubeadm_version(minor: int) -> str:
    """The one in which kind writes the configuration for that Kubernetes."""
    return f"{_KUBEADM}/{'v1beta4' if minor >= 36 else 'v1beta3'}"


def _pairs(given: Any, where: str) -> list[tuple[str, Any]]:
    """v1beta3 has a mapping, and v1beta4 a list."""
    try:
        pairs = (
            given.items()
            if isinstance(given, dict)
            else [(item["name"], item.get("value")) for item in given or []]
        )
        if not any(isinstance(value, dict | list) for _, value in pairs):
            return [(str(name), value) for name, value in pairs]
    except (KeyError, TypeError):
        pass
    raise BadInput(
        f"{where} is neither flags with their values, nor a list of name and value. Correct it."
    )


def arguments(given: Any, where: str) -> list[tuple[str, str]]:
    return [(name, text_of(value)) for name, value in _pairs(given, where) if value is not None]


def steps(text: str, where: str) -> list[Any]:
    match [manifest_files.as_json(where, d) for d in yamltext.load_all(text.encode(), where)]:
        case [list() as listed]:
            return listed
    raise BadInput(f"{where} is not a list of JSON patch operations. Correct it.")


class _Patch(NamedTuple):
    where: str
    kind: str
    api_version: str
    content: Object | list[Any]
    """A merge patch, or the operations of a JSON patch."""

    def fields(self) -> Iterator[str]:
        if isinstance(self.content, list):
            paths = [str(dig(step, "path")).split("/")[1:3] for step in self.content]
            # What a whole section gets is looked at field by field, as in a merge patch.
            parts = [
                {path[0]: dig(step, "value") if len(path) == 1 else {path[1]: None}}
                for step, path in zip(self.content, paths, strict=True)
                if path
            ]
        else:
            parts = [self.content]
        for section, fields in (item for part in parts for item in part.items()):
            for name in fields if isinstance(fields, dict) else [""]:
                yield f"{self.kind}.{section}.{name}".rstrip(".")


def _read(section: Patched, source: str, prefix: str) -> Iterator[_Patch]:
    """In kind's order: merge patches first."""
    for number, text in enumerate(section.kubeadm_config_patches):
        where = f"{prefix}kubeadmConfigPatches[{number}]"
        for document in yamltext.load_all(text.encode(), f"{source}: {where}"):
            if not isinstance(dig(document, "kind"), str):
                raise BadInput(f"{source}: {where} has no kind. Add one, such as {CLUSTER}.")
            body = manifest_files.as_json(f"{source}: {where}", document, keep_nulls=True)
            _, kind, version = (body.pop(name, None) for name in reversed(_HEADER))
            yield _Patch(where, kind, str(version or ""), body)
    for number, patch in enumerate(section.json_patches):
        where = f"{prefix}kubeadmConfigPatchesJSON6902[{number}]"
        version = f"{patch.group}/{patch.version}" if patch.group else patch.version
        yield _Patch(where, patch.kind, version, steps(patch.patch, f"{source}: {where}"))


class Patches:
    """Those of one place in the file: its top, or one node."""

    def __init__(self, section: Patched, source: str, prefix: str, kubeadm: str) -> None:
        self._source, self._kubeadm = source, kubeadm
        given = list(_read(section, source, prefix))
        self._matching = [patch for patch in given if self._matches(patch)]
        self.kinds = {patch.kind for patch in self._matching}
        # Files often have a patch for each version, and then nothing is amiss.
        self.unhonoured = [
            f"{patch.where}, which is for {patch.api_version}, while kind would use "
            f"{self._version_of(patch.kind)}"
            for patch in given
            if patch.kind not in self.kinds
        ]
        self.unhonoured += [
            f"{patch.where} {field}"
            for patch in self._matching
            for field in patch.fields()
            if patch.kind != KUBELET and field not in _HONOURED
        ]

    def _version_of(self, kind: str) -> str:
        return _OTHER_VERSIONS.get(kind, self._kubeadm)

    def _matches(self, patch: _Patch) -> bool:
        ours = self._version_of(patch.kind)
        return patch.api_version in ("", ours, ours[: ours.index("/") + 1])

    def _merged(self, target: Any, patch: Any, name: str, where: str) -> Any:
        """RFC 7386, except that flags merge by name and certSANs add up."""
        if name in _FLAGS:
            flags = dict(_pairs(target, where)) | dict(_pairs(patch, where))
            flags = {flag: value for flag, value in flags.items() if value is not None}
            if self._kubeadm.endswith("v1beta3"):
                return flags
            return [{"name": flag, "value": value} for flag, value in flags.items()]
        if name == "certSANs" and isinstance(target, list) and isinstance(patch, list):
            return target + patch
        if not isinstance(patch, dict):
            return patch
        result = dict(target) if isinstance(target, dict) else {}
        for field, value in patch.items():
            if value is None:
                result.pop(field, None)
            else:
                result[field] = self._merged(result.get(field), value, field, f"{where}.{field}")
        return result

    def _operated_on(self, document: Object, step: Any, where: str) -> Object:
        # kind's documents have more fields than ours, so one to replace may be missing.
        for attempt in [step, step | {"op": "add"}] if dig(step, "op") == "replace" else [step]:
            try:
                if isinstance(result := jsonpatch.apply_patch(document, [attempt]), dict):
                    return result
            except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError):
                continue
        if not any(place.startswith(f"{where} ") for place in self.unhonoured):
            self.unhonoured.append(f"{where} {dig(step, 'op')} {dig(step, 'path')}")
        return document

    def applied_to(self, kind: str, document: Object) -> Object:
        document = self._merged({}, deepcopy(document), "", kind)
        for patch in self._matching:
            if patch.kind == kind and isinstance(patch.content, dict):
                where = f"{self._source}: {patch.where} {kind}"
                document = self._merged(document, patch.content, "", where)
            elif patch.kind == kind:
                for step in patch.content:
                    document = self._operated_on(document, step, patch.where)
        return document
