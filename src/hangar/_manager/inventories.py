"""The metrics that count tenants, encryptions and etcd clusters."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hangar._api import names
from hangar._controllers.context import Context
from hangar._controllers.etcd.context import EtcdContext
from hangar._controllers.tenant.rollouts import Rollouts
from hangar._kube.objects import condition_of, conditions_of, dig, is_true, key_of
from hangar._plan.encryption.health import reports_of


class Inventory(Collector):
    """Counts from the caches when asked, so that passes pay nothing for it."""

    def __init__(self, context: Context, rollouts: Rollouts) -> None:
        self._context = context
        self._rollouts = rollouts

    def collect(self) -> Iterator[GaugeMetricFamily]:
        managed = list(filter(self._context.manages, self._context.tenants.objects.values()))
        phases = Counter(
            dig(tenant, "status.kubernetesResources.version.status", "Provisioning")
            for tenant in managed
        )
        tenants = GaugeMetricFamily("hangar_tenants", "Tenants by phase.", labels=["phase"])
        for phase, count in phases.items():
            tenants.add_metric([phase], count)
        yield tenants
        stalled = GaugeMetricFamily(
            "hangar_tenant_stalled", "1 for each that needs a hand.", labels=["tenant", "reason"]
        )
        for tenant in managed:
            if reason := condition_of(tenant, names.STALLED).get("reason"):
                stalled.add_metric([key_of(tenant), reason], 1)
        yield stalled
        halted = self._rollouts.is_halted
        yield GaugeMetricFamily(
            "hangar_rollout_halted", "1 while a failed roll holds others.", halted
        )
        for condition in (names.READY, names.ISOLATED):
            gauge = GaugeMetricFamily(
                f"hangar_datastore_{condition.lower()}",
                f"1 if the DataStore is {condition}.",
                labels=["datastore"],
            )
            for name, datastore in self._context.datastores.objects.items():
                gauge.add_metric([name], is_true(datastore, condition))
            yield gauge


class EncryptionInventory(Collector):
    def __init__(self, context: Context) -> None:
        self._encryptions = context.encryptions

    def collect(self) -> Iterator[GaugeMetricFamily]:
        healthy = GaugeMetricFamily(
            "hangar_kms_plugin_healthy",
            "1 if the last report is Healthy, and not stale.",
            labels=["tenant", "replica", "key"],
        )
        objects = GaugeMetricFamily(
            "hangar_encryption_objects", "Under each key. 0 is none.", labels=["tenant", "key"]
        )
        stalled = GaugeMetricFamily(
            "hangar_encryption_stalled",
            "1 for each that needs a hand.",
            labels=["tenant", "reason"],
        )
        for tenant, encryption in self._encryptions.objects.items():
            for report in reports_of(encryption):
                labels = [tenant, report["nodeName"], report["keyID"]]
                healthy.add_metric(labels, report["status"] == "Healthy")
            for key in dig(encryption, "status.keys", []):
                if "objects" in key:
                    objects.add_metric([tenant, key["keyID"]], key["objects"])
            if reason := condition_of(encryption, names.STALLED).get("reason"):
                stalled.add_metric([tenant, reason], 1)
        yield from (healthy, objects, stalled)


class EtcdInventory(Collector):
    def __init__(self, context: EtcdContext) -> None:
        self._clusters = context.clusters

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for condition, name in {
            "Available": "available",
            "Degraded": "degraded",
            "BackedUp": "backed_up",
        }.items():
            gauge = GaugeMetricFamily(
                f"hangar_etcd_{name}", f"1 if the EtcdCluster is {condition}.", labels=["cluster"]
            )
            for key, cluster in self._clusters.objects.items():
                found = conditions_of(cluster).get(condition)
                if found and found["reason"] != "Paused":
                    gauge.add_metric([key], found["status"] == "True")
            yield gauge
