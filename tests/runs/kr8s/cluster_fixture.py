"""kr8s' suite uses two fixtures that are not in its package."""

import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest


class Cluster:
    kubeconfig_path = Path(os.environ["KUBECONFIG"])
    kubectl_path = shutil.which("kubectl")

    def kubectl(self, *arguments):
        command = [self.kubectl_path, f"--kubeconfig={self.kubeconfig_path}", *arguments]
        return subprocess.check_output(command, text=True)


@pytest.fixture(scope="session")
def k8s_cluster():
    """It expects kind's, whose control plane runs as pods in kube-system."""
    cluster, place = Cluster(), "--namespace=kube-system"
    cluster.kubectl("wait", place, "--for=create", "serviceaccount/default")
    cluster.kubectl("run", place, "system", "--image=none", "--labels=component=kube-apiserver")
    cluster.kubectl("wait", place, "--for=condition=Ready", "pod/system")
    return cluster


@pytest.fixture
def ensure_gc():
    yield
    gc.collect()
