"""A local tenant without nodes as the cluster, and a manager that runs beside it."""

import http.client
import re
import signal
import subprocess
from contextlib import closing, contextmanager

from hangar._kube.objects import NAMESPACE
from hangar._support import ports

from harness.home import Hangar


def cluster(hangar, directory):
    """The command line of one of its users."""
    hangar("create", "cluster", "--no-merge")
    (config := directory / "cluster.conf").write_text(hangar("kubeconfig", "cluster").stdout)
    user = Hangar(directory, HANGAR_HUB=str(config))
    user.hub.apply(NAMESPACE, NAMESPACE.new("hangar-system"))
    return user


class Manager:
    def __init__(self, directory):
        self.port = ports.allocate(())
        self.log = directory / f"manager-{self.port}.log"

    @property
    def shard(self):
        """The one that it works on, if any."""
        told = re.findall(r'"shard": (\d+)|"standing by"', self.log.read_text())
        return int(told[-1]) if told and told[-1] else None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
        except ConnectionError:
            return False


@contextmanager
def managing(user, *flags):
    manager = Manager(user.directory)
    listening = f"--health-probe-bind-address=127.0.0.1:{manager.port}"
    command = [user.program, "manager", "--metrics-bind-address=0", listening, *flags]
    with manager.log.open("w") as log:
        manager.process = process = subprocess.Popen(command, env=user.env, stdout=log, stderr=log)
    try:
        yield manager
    finally:
        process.terminate()
        process.wait()
    text = manager.log.read_text()
    assert process.returncode in (0, -signal.SIGKILL) and "Traceback" not in text, text
