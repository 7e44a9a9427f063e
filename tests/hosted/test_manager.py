"""The manager as a cluster's own, and what it outlasts."""

import json
import os
import re
import signal
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hangar._api.names import MANAGER
from hangar._kube import objects
from hangar._kube.objects import DEPLOYMENT, LEASE, NAMESPACE, SECRET, dig
from hangar._support import ports

from harness import eventually, sandbox, tenant_manifest
from harness.hosting import CHART, SYSTEM
from harness.names import DATASTORE, TENANT
from harness.objects import condition_of, is_true


def versions(hub, name):
    kinds = (TENANT, DEPLOYMENT, objects.SERVICE, objects.DISRUPTION_BUDGET)
    found = [hub.get(kind, f"default/{name}") for kind in kinds] + hub.list(SECRET, "default")[
        "items"
    ]
    return [resource["metadata"]["resourceVersion"] for resource in found]


def test_the_leader_is_killed_in_the_middle_of_a_create(host):
    hangar = host.hangar
    hangar.put(tenant_manifest("kube-public/earlier"))  # A first neighbour lowers a storage limit.
    identity = dig(hangar.hub.get(LEASE, f"{SYSTEM}/{MANAGER}"), "spec.holderIdentity")
    leader, creating = host.leading_process(), hangar.start("create", "half")
    ca = eventually(lambda: hangar.hub.get(SECRET, "default/half-ca"))
    leader.kill()
    assert not is_true(hangar.tenant("half"), "Ready")
    assert (creating.communicate(), creating.returncode)[1] == 0
    assert dig(hangar.hub.get(LEASE, f"{SYSTEM}/{MANAGER}"), "spec.holderIdentity") != identity
    assert hangar.hub.get(SECRET, "default/half-ca") == ca
    assert "default" in hangar("kubectl", "half", "--", "get", "serviceaccounts").stdout

    # And the next leader finds nothing to write.
    before, former = versions(hangar.hub, "half"), host.leader()
    host.cluster.kubectl("delete", "pod", former, "-n", SYSTEM)
    hangar.put(tenant_manifest("kube-public/later"))
    assert versions(hangar.hub, "half") == before


def test_it_outlasts_a_hub_that_is_away_for_longer_than_its_lease(host):
    def restarts():
        pods = host.hangar.hub.list(objects.POD, SYSTEM)["items"]
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods]

    def stands_by():
        return sum(
            line.count("standing by") for log in logs for line in log.read_text().splitlines()
        )

    before, leader = restarts(), host.leading_process()
    (node_root,) = {
        process.pid
        for process in host.cluster.processes("host-worker")
        if process.info["name"] == "kubelet"
    }
    logs = list(Path(f"/proc/{node_root}/root/var/log/pods").glob(f"{SYSTEM}_*/*/*.log"))
    terms = stands_by()
    (server,) = host.home.processes()["tenant.default.host/0/kube-apiserver"]
    os.kill(server, signal.SIGSTOP)
    eventually(lambda: stands_by() > terms)
    os.kill(server, signal.SIGKILL)
    eventually(lambda: not host.cluster.attempt("get", "--raw=/readyz").returncode)
    host.hangar("create", "after")
    assert restarts() == before and leader.is_running()


@contextmanager
def beside(host, *flags):
    """With the chart's rights, and the one more that it needs. Yields what renews its token."""
    kubectl, directory = host.cluster.kubectl, host.directory
    kubectl("create", "clusterrole", "forward", "--verb=get,create", "--resource=pods/portforward")
    kubectl(
        "create",
        "clusterrolebinding",
        "forward",
        "--clusterrole=forward",
        f"--serviceaccount={SYSTEM}:{MANAGER}",
    )

    def renew(anchor):
        kubectl("create", "secret", "generic", anchor, "-n", SYSTEM)
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={anchor}")
        (directory / "draft").write_text(kubectl("create", "token", MANAGER, "-n", SYSTEM, *bound))
        (directory / "draft").replace(directory / "token")

    renew("first")
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"tokenFile": "token"}
    (directory / "manager.kubeconfig").write_text(json.dumps(config))
    process = host.as_user(directory / "manager.kubeconfig").start("manager", *flags)
    try:
        yield renew
    finally:
        process.terminate()
        log = process.communicate()[1]
        assert process.returncode == 0 and "Traceback" not in log, log


def test_beside_the_cluster_with_kamajis_flags_and_a_token_that_rotates(host):
    port = ports.allocate(())
    flags = [
        f"--metrics-bind-address=127.0.0.1:{port}",
        "--health-probe-bind-address=0",
        "--leader-elect",
    ]
    flags += [
        "--datastore=chosen",
        "--max-concurrent-tcp-reconciles=1",
        "--disable-telemetry",
        "--kine-image=a",
    ]
    host.cluster.kubectl("scale", "deployment", MANAGER, "-n", SYSTEM, "--replicas=0")
    try:
        with beside(host, *flags) as renew:
            host.hangar.apply(host.etcd.manifest("chosen"))
            renew("second")
            first = host.hangar.hub.get(SECRET, f"{SYSTEM}/first")
            host.hangar.hub.delete(SECRET, f"{SYSTEM}/first", first["metadata"]["uid"])
            # Longer than a lease, and than the API server remembers a token.
            renewals = set()
            lease = partial(host.hangar.hub.get, LEASE, f"{SYSTEM}/{MANAGER}")
            eventually(lambda: renewals.add(lease()["spec"]["renewTime"]) or len(renewals) > 7)
            host.hangar("create", "remote")
            assert host.hangar.tenant("remote")["status"]["storage"]["dataStoreName"] == "chosen"
            metrics = sandbox.run("curl", "-s", f"127.0.0.1:{port}/metrics")
            assert (
                'hangar_tenants{phase="Ready"} 1.0' in metrics and "hangar_leader 1.0" in metrics
            )
            alerted = set(re.findall(r"hangar_\w+", (CHART / "alerts.yaml").read_text()))
            assert alerted <= set(re.findall(r"# TYPE (\w+)", metrics))
            host.hangar("delete", "remote")
            host.hangar.hub.delete(DATASTORE, "chosen")
    finally:
        host.cluster.kubectl("scale", "deployment", MANAGER, "-n", SYSTEM, "--replicas=2")
        eventually(lambda: host.leader() in host.managers())


def test_a_change_to_all_rolls_one_at_a_time_and_halts_on_a_second_failure(host):
    hangar, keys = host.hangar, ["one/t", "two/t", "six/t"]
    host.install(maxConcurrentRollouts=1)
    tenants = [tenant_manifest(key, 1, dataStore="shared") for key in keys]
    namespaces = [key[:3] for key in keys]
    hangar.apply(*map(NAMESPACE.new, namespaces), host.etcd.manifest("shared"), *tenants)
    for namespace in namespaces:
        host.cluster.kubectl("create", "quota", "tight", "--hard=pods=1", "-n", namespace)

    def reasons():
        return {condition_of(hangar.tenant(key), "UpToDate")["reason"]: key for key in keys}

    def generations():
        return [hangar.hub.get(DEPLOYMENT, key)["metadata"]["generation"] for key in keys]

    hangar.apply(host.etcd.manifest("shared", [host.etcd.endpoint] * 2))
    eventually(lambda: set(reasons()) == {"Rolling", "Halted"})
    held = reasons()["Halted"]
    failed = [key for key in keys if key != held]
    for key in failed:
        assert "exceeded quota" in hangar.until(key, "ReplicasFailing")
    assert is_true(hangar.tenant(held), "Ready")

    before = generations()
    host.install()  # With new managers, and room for three.
    hangar.put(tenant_manifest("later"))
    assert generations() == before and set(reasons()) == {"Rolling", "Halted"}
    pods = host.pod_names("t", held[:3])
    host.cluster.kubectl("delete", "quota", "--all", "-A")
    for key in failed:  # This ends its back-off.
        host.cluster.kubectl("rollout", "restart", "deployment/t", "-n", key[:3])
    eventually(lambda: set(reasons()) == {"UpToDate"}, 180)
    assert not pods & host.pod_names("t", held[:3])
