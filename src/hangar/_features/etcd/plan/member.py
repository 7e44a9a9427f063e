"""From an entry in a cluster's status.members to its EtcdMember and its Workload."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from hangar._api import names
from hangar._api.common import Reference
from hangar._features.etcd.plan import pods
from hangar._features.etcd.plan.certificates import Material
from hangar._features.etcd.plan.cluster import PEER, SERVER, Cluster
from hangar._features.etcd.resource.cluster import MemberState
from hangar._features.etcd.resource.member import EtcdMember, EtcdMemberSpec, MemberTls
from hangar._storage.etcd import versions
from hangar._support import flags
from hangar._support.address import Address
from hangar._workload import (
    BIND_ADDRESS,
    Component,
    File,
    Port,
    Probe,
    Template,
    Tool,
    Volume,
    Workload,
    file_at,
    volume_at,
)

_DIRECTORIES = {SERVER: "tls/client", PEER: "tls/peer"}
_FOR_PODS = (
    *("resources", "affinity", "tolerations", "topologySpreadConstraints", "imagePullSecrets"),
    *("storage.medium", "storage.storageClassName"),
)


@dataclass(frozen=True)
class Member:
    """A member with its addresses."""

    cluster: Cluster
    name: str
    state: MemberState
    addresses: Mapping[str, Address]

    def url(self, port: str, host: str | None = None) -> str:
        tls = self.cluster.spec.tls
        secure = {"client": tls.client, "peer": tls.peer}.get(port)
        address = self.addresses[port]
        return f"{'https' if secure else 'http'}://{host or address.host}:{address.port}"

    @property
    def alone(self) -> str:
        """As an initial cluster."""
        return f"{self.name}={self.url('peer')}"


def data_volume(cluster: Cluster, member: str) -> Volume:
    storage = cluster.target.storage
    limit = storage.size if storage.medium else None
    return Volume("data", cluster.claim_key(member), "/var/lib/etcd", limit)


def _tuning(cluster: Cluster) -> dict[str, str]:
    options = cluster.target.options
    mode = options.auto_compaction_mode or "periodic"
    retention = options.auto_compaction_retention or {"periodic": "5m", "revision": "10000"}[mode]
    settings = {
        "auto-compaction-mode": mode,
        "auto-compaction-retention": retention,
        "quota-backend-bytes": cluster.set_quota,
        "snapshot-count": options.snapshot_count,
    }
    return {name: str(value) for name, value in settings.items() if value}


def _is_leaving_3_4(cluster: Cluster) -> bool:
    oldest = cluster.resource.status.version or cluster.target.version
    return oldest.startswith("3.4.") and not versions.same_minor(oldest, cluster.target.version)


def _tls(cluster: Cluster, experimental: str) -> dict[str, str]:
    settings = {}
    sides = [("", SERVER, cluster.mutual)] if cluster.spec.tls.client else []
    if cluster.spec.tls.peer:
        sides.append(("peer-", PEER, True))
        # It goes by reverse DNS, which lags behind new pods, and passes any nameless certificate.
        settings[f"{experimental}peer-skip-client-san-verification"] = "true"
    for prefix, role, mutual in sides:
        settings[f"{prefix}cert-file"] = file_at(f"{_DIRECTORIES[role]}/tls.crt")
        settings[f"{prefix}key-file"] = file_at(f"{_DIRECTORIES[role]}/tls.key")
        if mutual:
            settings[f"{prefix}client-cert-auth"] = "true"
            settings[f"{prefix}trusted-ca-file"] = file_at(f"{_DIRECTORIES[role]}/ca.crt")
    return settings


def _files(cluster: Cluster, in_use: Mapping[str, Material]) -> tuple[File, ...]:
    """etcd reads its certificate for each handshake, and its CAs once."""
    return tuple(
        File(
            f"{directory}/{name}",
            content,
            (cluster.secret_name(role), name),
            live=name != "ca.crt" or (role == SERVER and not cluster.mutual),
        )
        for role, directory in _DIRECTORIES.items()
        if role in in_use
        for name, content in in_use[role].data.items()
    )


def _component(member: Member, spec: EtcdMemberSpec) -> Component:
    version = member.cluster.target.version
    experimental = versions.experimental(version)
    settings = {
        "name": member.name,
        "data-dir": volume_at("data"),
        **{f"listen-{port}-urls": member.url(port, BIND_ADDRESS) for port in member.addresses},
        "advertise-client-urls": member.url("client"),
        "initial-advertise-peer-urls": member.url("peer"),
        "logger": "zap",
        "pre-vote": "true",
        **versions.progress_flag(version),
        **_tuning(member.cluster),
        **(versions.SHEDDING_THE_LOG if _is_leaving_3_4(member.cluster) else {}),
        **_tls(member.cluster, experimental),
    }
    return Component(
        name="etcd",
        tool=Tool("etcd", version),
        args=flags.render(settings),
        # These count only on an empty disk, where "new" would begin a second cluster.
        live_env={
            "ETCD_INITIAL_CLUSTER": spec.initial_cluster,
            "ETCD_INITIAL_CLUSTER_STATE": "new" if member.state == "Seed" else "existing",
            "ETCD_INITIAL_CLUSTER_TOKEN": spec.cluster_token,
        },
        ports=tuple(Port(name, at.port, fixed=True) for name, at in member.addresses.items()),
        # A full cluster still serves reads and deletions.
        readiness=Probe("metrics", "/health?exclude=NOSPACE"),
    )


def workload(
    member: Member,
    spec: EtcdMemberSpec,
    in_use: Mapping[str, Material],
    *,
    runs: bool,
    routed: bool,
    leads: bool = False,
) -> Workload:
    """`spec` is its EtcdMember's."""
    cluster, etcd = member.cluster, _component(member, spec)
    volumes = (data_volume(cluster, member.name),)
    asked = cluster.target.to_dict()
    asked |= {f"storage.{name}": value for name, value in asked["storage"].items()}
    return Workload(
        cluster.member_workload(member.name),
        Template((etcd,), _files(cluster, in_use), "client", volumes),
        replicas=int(runs),
        strategy="manual",
        group=names.workload("etcd", cluster.key),
        routed=routed,
        # A leader would wait in vain to hand over to one that is stopping too.
        stop_order=2 if leads else 1,
        on_cluster=pods.member_pod(cluster, member.name, etcd, routed=routed),
        cluster_options=tuple(f"spec.{path}" for path in _FOR_PODS if asked.get(path)),
    )


def resource(member: Member, initial_cluster: str, *, dormant: bool, was_seed: bool) -> EtcdMember:
    cluster, tls = member.cluster, member.cluster.spec.tls
    seed = was_seed or member.state in ("Seed", "Restoring", "Restored")
    settings: dict[str, Any] = structs.asdict(cluster.target.copy()) | {"replicas": 1}
    spec = EtcdMemberSpec(
        **settings,
        cluster_name=cluster.name,
        cluster_token=cluster.resource.status.cluster_token,
        initial_cluster="" if member.state in ("Joining", "Restoring") else initial_cluster,
        bootstrap=seed,
        dormant=dormant,
        restore=cluster.spec.bootstrap.restore if seed else None,
        tls=MemberTls(
            Reference(cluster.secret_name(SERVER)) if tls.client else None,
            Reference(cluster.secret_name(PEER)) if tls.peer else None,
            cluster.mutual,
        ),
    )
    # So that a cluster that adopts the member does not restart it.
    spec.options.quota_backend_bytes = cluster.set_quota
    return EtcdMember(cluster.owned(cluster.beside(member.name), member.name), spec)
