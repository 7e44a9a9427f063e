"""Running some of the suite against a kubeconfig."""

import json
import re
import subprocess
from typing import NamedTuple

AT_ONCE = 6
"""Most of a test is waiting. With more on two cores, tests miss their own deadlines."""


class Outcome(NamedTuple):
    passed: list
    failed: dict
    """With the suite's message."""
    skipped: dict


def run(built, kubeconfig, kubectl, directory, labels, focus=""):
    """Ginkgo runs the tests that are marked Serial by themselves, at the end."""
    directory.mkdir(parents=True, exist_ok=True)
    ginkgo = [f"--procs={AT_ONCE}", "--timeout=6h", "--no-color", f"--label-filter={labels}"]
    ginkgo += [f"--json-report={directory}/report.json", *[f"--focus={focus}"] * bool(focus)]
    e2e = [f"--kubeconfig={kubeconfig}", f"--kubectl-path={kubectl}", "--provider=skeleton"]
    with (directory / "output.log").open("w") as log:
        command = [built / "ginkgo", *ginkgo, built / "e2e.test", "--", *e2e]
        subprocess.run(command, stdout=log, stderr=log, cwd=directory)
    (report,) = json.loads((directory / "report.json").read_bytes())
    outcome = Outcome([], {}, {})
    for spec in report["SpecReports"]:
        words = [
            *(spec["ContainerHierarchyTexts"] or []),
            spec["LeafNodeText"] or spec["LeafNodeType"],
        ]
        name = re.sub(r"\s+", " ", " ".join(words)).strip()
        message = " ".join(spec.get("Failure", {}).get("Message", "").split())[:300]
        if spec["State"] == "passed":
            outcome.passed.extend([name] * (spec["LeafNodeType"] == "It"))
        elif spec["State"] not in ("skipped", "pending"):
            outcome.failed[name] = message
        elif message:  # The others are those that the filter leaves out.
            outcome.skipped[name] = message
    return outcome
