"""What the tests share."""

import os
import time

import pytest

# Tests ask no release site of the world, and their version does not depend on what is reachable.
for project in ("KUBERNETES", "ETCD", "KINE", "COREDNS"):
    os.environ[f"HANGAR_{project}_RELEASES"] = "off"
KUBERNETES = os.environ.setdefault("HANGAR_KUBERNETES_VERSION", "1.34.3")


def eventually(check, seconds=60):
    """The first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {check}"
        time.sleep(0.05)
    return result


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def tenant_manifest(name, replicas=0, *, annotations=None, deployment=None, **spec):
    """Stopped by default: it gets everything but processes, which is quick."""
    namespace, _, name = name.rpartition("/")
    return {
        "apiVersion": "kamaji.clastix.io/v1alpha1",
        "kind": "TenantControlPlane",
        "metadata": {
            "name": name,
            "namespace": namespace or "default",
            **({"annotations": annotations} if annotations else {}),
        },
        "spec": {
            "controlPlane": {
                "deployment": {"replicas": replicas, **(deployment or {})},
                "service": {"serviceType": "ClusterIP"},
            },
            "kubernetes": {"version": f"v{KUBERNETES}", "kubelet": {}},
            **spec,
        },
    }
