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


def listed(name):
    """The file says why each of them fails."""
    lines = (HERE / name / "known-failures").read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


def test_controller_runtimes_client(project, tmp_path):
    module, program, report = HERE / "controller-runtime", tmp_path / "suite", tmp_path / "report"
    go(module, "test", "-c", "-vet=off", "-o", program, CLIENT)
    directory = go(module, "list", "-f={{.Dir}}", CLIENT).strip()
    suite = program, "-ginkgo.seed=1", f"-ginkgo.json-report={report}"
    run = project.start("run", "--", "env", "-C", directory, *suite)
    output = "".join(run.communicate())
    assert report.exists(), output
    outcomes = {
        " ".join([*spec["ContainerHierarchyTexts"], spec["LeafNodeText"]]): spec["State"]
        for spec in json.loads(report.read_text())[0]["SpecReports"]
        if spec["LeafNodeType"] == "It"
    }
    failed = {name for name, state in outcomes.items() if state not in ("passed", "pending")}
    print(len(outcomes), sum(state == "passed" for state in outcomes.values()), output)
    assert failed == listed("controller-runtime") and len(outcomes) > 400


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
    print(output)
    assert failed == listed("kr8s") and len(cases) > 150
