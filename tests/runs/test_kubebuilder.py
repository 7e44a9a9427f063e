"""The Go example, on the real controller-runtime."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.golang import go, go_environment

HOW_TO = (Path(__file__).parents[2] / "docs/how-to/envtest.md").read_text()
RIGHTS = "--apply=config/rbac", "--service-account=system/controller-manager"


@pytest.fixture
def greeter(example):
    project = example("kubebuilder")
    project.env = go_environment(project.env)
    return project


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", HOW_TO, re.DOTALL)


def edit_as_the_how_to_says(project):
    suite = project.directory / "internal/controller/suite_test.go"
    lines, at = suite.read_text().splitlines(), 0
    for line in filter(None, blocks("diff")[0].splitlines()):
        mark, text = line[0], line[1:].strip()
        if mark == "+":
            lines.insert(at := at + 1, text)
        else:
            at = [one.strip() for one in lines].index(text)
            if mark == "-":
                del lines[at]
                at -= 1
    suite.write_text("\n".join(lines))


def shell(project, command):
    done = subprocess.run(
        command, shell=True, cwd=project.directory, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_how_to(greeter):
    greeter.env["GOFLAGS"] += " -count=1"
    on_envtest, unchanged, with_rights = blocks("sh")[:3]
    typed = [line for line in blocks("diff")[0].splitlines() if line.startswith("+")]
    assert len([*typed, *unchanged.splitlines(), *with_rights.splitlines()]) < 10
    assert "ok  " in shell(greeter, on_envtest).stdout
    assert "ok  " in shell(greeter, unchanged).stdout
    edit_as_the_how_to_says(greeter)
    assert "Never used in ClusterRole manager-role" in shell(greeter, with_rights).stderr


def test_hangartest(greeter):
    assert shell(greeter, "go test -count=1 -v ./test").stdout.count("--- PASS") == 2


def test_a_missing_rule_is_named_and_the_printed_roles_need_every_verb(greeter):
    edit_as_the_how_to_says(greeter)
    go(greeter.directory, "test", "-c", "./internal/controller")
    role_file = greeter.directory / "config/rbac/role.yaml"

    def run(*options, status=0):
        suite = "sh", "-c", "cd internal/controller && ../../controller.test"
        return greeter("run", *RIGHTS, *options, "--", *suite, status=status).stderr

    def run_without(roles, number, verb=None):
        role, binding = yaml.safe_load_all(roles)
        rule = role["rules"].pop(number)
        if verbs := [one for one in rule["verbs"] if verb not in (None, one)]:
            role["rules"].append(rule | {"verbs": verbs})
        role_file.write_text(yaml.dump_all([role, binding]))
        said = run(status=1).splitlines()
        first = next(line for line in said if not line.startswith(("Tenant", "Starting")))
        assert f"resources: [{rule['resources'][0]}], verbs: [{verb or ''}" in first

    run("--write-roles=smallest.yaml")
    run_without(role_file.read_text(), 2)
    role_file.write_text(smallest := (greeter.directory / "smallest.yaml").read_text())
    assert "Denied" not in run()
    rules = next(yaml.safe_load_all(smallest))["rules"]
    assert [rule["verbs"] for rule in rules] == [
        ["create", "update", "watch"],
        ["watch"],
        ["update"],
    ]
    for number, rule in enumerate(rules):
        for verb in rule["verbs"]:
            run_without(smallest, number, verb)


def test_the_program_finds_its_certificates_and_survives_chaos(greeter):
    go(greeter.directory, "build", "-o", "greeter", "./cmd")
    greeter.write(
        "check.py",
        """
        import os, subprocess, time, hangar

        admin = hangar.Cluster(os.environ["HANGAR_ADMIN_KUBECONFIG"])
        with subprocess.Popen("./greeter") as operator:
            try:
                while subprocess.run(["bash", "-c", "</dev/tcp/127.0.0.1/9443"]).returncode:
                    assert operator.poll() is None
                    time.sleep(0.1)
                for number in range(30):
                    named = {"metadata": {"name": f"g{number}"}}
                    admin.apply({"apiVersion": "example.com/v1", "kind": "Greeting"} | named)
                    greeted = "jsonpath={.data.text}=Hello, world!"
                    admin.wait(f"configmap/g{number}", greeted, timeout=60)
            finally:
                operator.kill()
        """,
    )
    applied = "--apply=config/crd", "--apply=config/webhook", "--webhooks"
    faults = "--chaos=3", "--fault=resource=configmaps,watch=expired,count=1"
    said = greeter("run", *applied, *faults, "--", "python", "check.py").stderr
    assert "watch configmaps: expired" in said
    assert not re.search("unable to decode(?!.*stream error)", said)  # That is from a cut.
