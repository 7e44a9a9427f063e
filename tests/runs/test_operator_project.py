"""An operator's project as it lies: kustomizations, finalizers, owners, rights and webhooks."""

import json
import re
import shutil
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from hangar import HangarError

CONFIG = Path(__file__).parents[2] / "examples/kubebuilder/config"
SUITE = """
def greeting(name, **metadata):
    metadata["name"] = name
    return {"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": metadata}

def test_owners(hangar_namespace):
    (owner,) = hangar_namespace.apply(greeting("owner"))
    reference = {"apiVersion": "example.com/v1", "kind": "Greeting", "name": "owner"}
    owned = {"name": "owned", "ownerReferences": [reference | {"uid": owner["metadata"]["uid"]}]}
    hangar_namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": owned})
    hangar_namespace.remove("greeting/owner")
    hangar_namespace.settle(timeout=20)  # By itself, Kubernetes would look after 30 s.
    assert "owned" not in hangar_namespace.kubectl("get", "configmaps")

def test_finalizer(hangar_namespace):
    hangar_namespace.apply(greeting("held", finalizers=["example.com/clean-up"]), greeting("free"))

def test_later(hangar_cluster):
    assert hangar_cluster.kubectl("get", "greetings", "-A", "-o", "name") == ""

def test_denied(hangar_namespace, hangar_client):
    with hangar_client.faults(resource="greetings", delay=0.01):
        hangar_client.find("greetings")
    hangar_client.find("secrets")
"""


def test_the_plugin_takes_kubebuilders_layout(project):
    shutil.copytree(CONFIG, project.directory / "config")
    project.write("test_it.py", SUITE)
    project.write(
        "pytest.ini",
        """
        [pytest]
        hangar_apply = config/crd config/rbac
        hangar_service_account = system/controller-manager
        hangar_finalizer_timeout = 0.2
        """,
    )
    output = project.pytest("--hangar-diagnostics=found", status=1)
    assert "1 failed, 3 passed, 1 warning" in output
    assert "finalizer example.com/clean-up of Greeting test-finalizer-" in output
    first = output.partition("Hangar's diagnosis")[2].splitlines()[1]
    assert first.endswith('{apiGroups: [""], resources: [secrets], verbs: [list]}.')
    assert "list greetings.example.com system: delayed by 0.01 s" in output
    logs = {path.name for path in project.directory.glob("found/*/*/logs/tenant.*/*")}
    assert logs == {
        f"kube-{name}.0.log" for name in ("apiserver", "controller-manager", "scheduler")
    }


def test_run_gives_a_command_its_rights_and_faults(project):
    project.write(
        "check.sh",
        """
        kubectl --kubeconfig "$HANGAR_ADMIN_KUBECONFIG" get secrets || exit 3
        kubectl create configmap lost && exit 4
        kubectl get configmap lost && kubectl get secrets
        """,
    )
    applied = [f"--apply={CONFIG / part}" for part in ("crd", "rbac")]
    rights = "--service-account=system/controller-manager", "--write-roles=roles.yaml"
    fault = "--fault=verb=create,resource=configmaps,answer=lost"
    said = project("run", *applied, *rights, fault, "--", "sh", "check.sh", status=1).stderr
    assert "Injected 1 fault:\n  create configmaps system: carried out, but the" in said
    assert "may not list secrets in namespace system" in said
    role, _ = yaml.safe_load_all((project.directory / "roles.yaml").read_text())
    assert [rule["verbs"] for rule in role["rules"]] == [["create", "get"], ["list"]]


def test_a_broken_kustomization_is_named(project):
    project.write("kustomization.yaml", "resources: [absent.yaml]")
    said = project("run", "--apply=.", "--", "true", status=2).stderr
    assert "The kustomization in . does not build" in said and "absent.yaml" in said


class Hooks(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = review.pop("request")
        if self.path.startswith("/convert"):
            converted = [
                one | {"apiVersion": asked["desiredAPIVersion"]} for one in asked["objects"]
            ]
            objects = [one | {"spec": {"to": "converted"}} for one in converted]
            answer = {"result": {"status": "Success"}, "convertedObjects": objects}
        else:
            answer = {"allowed": asked["name"] != "rude", "status": {"message": "Be polite."}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps(review | {"response": answer | {"uid": asked["uid"]}}).encode()
        )


def test_admission_and_conversion_reach_this_machine(hangar_fresh_cluster):
    cluster = hangar_fresh_cluster
    crd = yaml.safe_load((CONFIG / "crd/bases/example.com_greetings.yaml").read_text())
    crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v2", "storage": False})
    service = {"name": "webhook-service", "namespace": "system", "path": "/convert"}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    served = cluster.webhooks()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(served.cert_dir / "tls.crt", served.cert_dir / "tls.key")
    assert cluster.env["HANGAR_WEBHOOK_PORT"] == str(served.port)
    with ThreadingHTTPServer(("127.0.0.1", served.port), Hooks) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cluster.apply(crd, CONFIG / "webhook")
        greeting = {"apiVersion": "example.com/v1", "kind": "Greeting", "spec": {"to": "Ada"}}
        cluster.apply(greeting | {"metadata": {"name": "kind"}})
        assert cluster.get("greetings.v2.example.com/kind")["spec"] == {"to": "converted"}
        with pytest.raises(HangarError, match="Be polite"):
            cluster.apply(greeting | {"metadata": {"name": "rude"}})
        server.shutdown()


def test_the_plugins_options_hold_under_run(project):
    project.write(
        "test_it.py",
        """
        def test_rights(hangar_client):
            assert "system:controller-manager" in hangar_client.kubectl("auth", "whoami")
        """,
    )
    suite = "pytest", "--hangar-service-account=system/controller-manager"
    fault = f"--apply={CONFIG / 'rbac'}", "--fault=resource=selfsubjectreviews,delay=0.01"
    done = project("run", *fault, "--", *suite)
    assert "create selfsubjectreviews.authentication.k8s.io: delayed" in done.stderr


def test_workers_have_the_seed_that_is_printed(project):
    project.write(
        "test_it.py", "def test_it(pytestconfig): assert not pytestconfig.option.hangar_chaos + 1"
    )
    output = project.pytest("-n1", "--hangar-chaos", status=1)
    seed = re.search(r"--hangar-chaos=(\d+)", output)[1]
    assert f"assert not ({seed} + 1)" in output
