"""The real kubeadm, to compare with."""

import subprocess

import yaml

from hangar._kube.objects import CONFIG_MAP

UNUSED_ADDRESS = "192.0.2.1"


def init_phases(hangar, directory, **settings):
    """Runs phases of `kubeadm init`, configured as the tenant `demo` says that it is."""
    published = hangar.client("demo").get(CONFIG_MAP, "kube-system/kubeadm-config")
    cluster = yaml.safe_load(published["data"]["ClusterConfiguration"])
    cluster |= {"certificatesDir": str(directory), "encryptionAlgorithm": "ECDSA-P256", **settings}
    init = {
        "apiVersion": cluster["apiVersion"],
        "kind": "InitConfiguration",
        # kubeadm refuses loopback here. These phases only write the address; none dials it.
        "localAPIEndpoint": {"advertiseAddress": UNUSED_ADDRESS},
        "nodeRegistration": {"name": "demo", "criSocket": f"unix://{directory}/none.sock"},
    }
    (directory / "config.yaml").write_text(yaml.dump_all([init, cluster]))
    program = hangar.tool("kubeadm")

    def phase(*arguments):
        command = [program, "init", "phase", *arguments, "--config", directory / "config.yaml"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return phase
