import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import require


def test_the_printed_command_joins_a_real_kubelet(fresh, tmp_path):
    require(shutil.which("containerd"), "containerd")
    sudo = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    require(not sudo or subprocess.call(["sh", "-c", "sudo -n true"]) == 0, "root, or sudo")
    fresh("tools", "fetch")
    fresh("tools", "fetch", "kubeadm", "kubelet")
    cache = Path(fresh.tool("kubelet")).parents[4]

    (scratch := tmp_path / "node").mkdir()
    here = Path(__file__).parent
    command = [
        *(*sudo, "env", f"PYTHONPATH={here.parent}", f"HANGAR_CACHE={cache}"),
        *(
            "unshare",
            "--net",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ),
        *(sys.executable, here / "join_scenario.py", scratch),
    ]
    try:
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + (scratch / "node.log").read_text()[-4000:]
    finally:
        subprocess.run([*sudo, "rm", "-rf", scratch], check=True)
    assert "This node has joined the cluster" in done.stdout
