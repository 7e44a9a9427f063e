"""kr8s' suite takes its cluster from a fixture that is not in its package."""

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
    return Cluster()
