"""The suites of two clients, from their published packages."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.golang import go

HERE = Path(__file__).parent
CLIENT = "sigs.k8s.io/controller-runtime/pkg/client"


NEED_CONTAINERS = ("test_pod_logs", "test_adoption", "_exec", "_port_forward")
"""These of kr8s' tests read a log, or run or dial something in a pod."""


def test_controller_runtimes_client(project, tmp_path):
    module, program, report = HERE / "controller-runtime", tmp_path / "suite", tmp_path / "report"
    go(module, "test", "-c", "-vet=off", "-o", program, CLIENT)
    directory = go(module, "list", "-f={{.Dir}}", CLIENT).strip()
    suite = program, "-ginkgo.seed=1", f"-ginkgo.json-report={report}"
    # It is written for envtest, and expects that nobody else changes its Deployments and Nodes.
    project("run", "--controllers=none", "--", "env", "-C", directory, *suite)
    specs = json.loads(report.read_text())[0]["SpecReports"]
    assert sum(spec["State"] == "passed" for spec in specs if spec["LeafNodeType"] == "It") == 312


@pytest.mark.timeout(1800)
def test_kr8s(project, tmp_path):
    venv, report = tmp_path / "venv", tmp_path / "report.xml"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    requirements = f"--requirement={HERE}/kr8s/requirements.txt"
    subprocess.run([venv / "bin/pip", "install", "--quiet", requirements], check=True)
    (package,) = venv.glob("lib/*/site-packages/kr8s")
    project.write("cluster_fixture.py", (HERE / "kr8s/cluster_fixture.py").read_text())
    suite = venv / "bin/python", "-m", "pytest", "-p", "cluster_fixture", package / "tests"
    options = "--asyncio-mode=auto", "--timeout=20", f"--junit-xml={report}", "--tb=line"
    run = project.start("run", "--simulated-nodes=2", "--", *suite, *options)
    output = "".join(run.communicate())
    assert report.exists(), output
    cases = list(ElementTree.parse(report).iter("testcase"))
    failed = {case.get("name") for case in cases if {"failure", "error"} & {c.tag for c in case}}
    print(output.splitlines()[-1:], sorted(failed))
    unexpected = [name for name in failed if not any(part in name for part in NEED_CONTAINERS)]
    assert (unexpected, len(cases)) == ([], 243), output
