"""How the gateway serves a tenant, and whether that may sleep."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hangar._api import names
from hangar._kube.objects import Object, annotations_of, dig
from hangar._pki import keys, lineage
from hangar._pki.certificates import Authority, Identity, KeyPair
from hangar._plan import credentials, flags
from hangar._support import duration
from hangar._support.address import Address
from hangar._workload import Door, Provider, WorkloadStatus

_PROXY = Identity("front-proxy-client")


class Entrance(NamedTuple):
    """The gateway, as the manager knows it."""

    address: Address
    ca: bytes
    proxy_key: bytes

    def __repr__(self) -> str:
        return f"Entrance({self.address})"


class Sleepiness(NamedTuple):
    seconds: float | None = None
    objection: str = ""
    """Why the annotation has no effect."""


def sleepiness(tenant: Object, node_set: Object, entrance: Entrance | None) -> Sleepiness:
    if (asked := annotations_of(tenant).get(names.SLEEP_ANNOTATION)) is None:
        return Sleepiness()
    try:
        seconds = duration.seconds(asked)
    except ValueError:
        seconds = 0
    objections = {
        "It takes a duration of 1s or more, such as 15m": seconds < 1,
        "Sleeping takes the chart's gateway": not entrance,
        "A tenant with nodes stays awake": dig(node_set, "spec.replicas")
        or dig(node_set, "status.nodes"),
        "The gateway cannot hold konnectivity or additionalPorts": (
            dig(tenant, "spec.addons.konnectivity") is not None
            or dig(tenant, "spec.controlPlane.service.additionalPorts")
        ),
    }
    objection = next((text for text, holds in objections.items() if holds), "")
    return Sleepiness(None if objection else seconds, objection)


def _has_own_headers(tenant: Object) -> bool:
    """A client could send those, and the gateway would pass them on under its certificate."""
    extra = dig(tenant, "spec.controlPlane.deployment.extraArgs.apiServer", [])
    named = (flags.flag_name(argument) or "" for argument in extra)
    return any(name.startswith("requestheader-") and "-headers" in name for name in named)


def plan_door(
    tenant: Object,
    key: str,
    secrets: Mapping[str, credentials.Data],
    entrance: Entrance,
    providers: Sequence[Provider],
    workload: WorkloadStatus,
) -> Door:
    certificate, present = b"", workload.door
    # Until then, old replicas may heed headers that the spec no longer names.
    seen = dig(tenant, "status.observedGeneration") == tenant["metadata"]["generation"]
    is_safe = (
        (present and present.proxy_certificate)
        or not workload.replicas
        or (seen and workload.rolled_out)
    )
    if is_safe and not _has_own_headers(tenant):
        pair = credentials.pair_in(secrets[credentials.FRONT_PROXY_CA], "front-proxy-ca")
        authority, certificate = (
            Authority(pair),
            present.proxy_certificate.encode() if present else b"",
        )
        if authority.fault(KeyPair(certificate, entrance.proxy_key), _PROXY):
            certificate = authority.certify(_PROXY, keys.load(entrance.proxy_key)).certificate
    trusted = lineage.trusted(secrets[credentials.CA]).decode(errors="replace")
    return Door(key, trusted, certificate.decode(), tuple(providers))
