"""With cert-manager's real controllers, built from its Go module."""

import os
import subprocess
from pathlib import Path

import pytest

from hangar._binaries import conda
from hangar._binaries.cache import Cache
from hangar._kube.objects import CERTIFICATE, SECRET

from harness import eventually
from harness.etcd_cluster import etcd_manifest
from harness.objects import condition_of
from harness.sandbox import daemon

SOURCE = Path(__file__).with_name("cert-manager")


@pytest.fixture
def cert_manager(tmp_path):
    """Its program, and its CRDs."""
    conda.install(Cache.from_environment(), "go-nocgo 1.26.*", tmp_path / "go")

    def go(*arguments):
        env = os.environ | {"CGO_ENABLED": "0", "GOFLAGS": "-buildvcs=false"}
        command = [tmp_path / "go/bin/go", *arguments]
        return subprocess.check_output(command, cwd=SOURCE, env=env, text=True).strip()

    go("build", "-trimpath", "-o", tmp_path / "cert-manager")
    module = Path(go("list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager"))
    return tmp_path / "cert-manager", module.glob("deploy/crds/cert-manager.io_*.yaml")


def issuer(name, **spec):
    return CERTIFICATE.new(f"default/{name}", spec=spec) | {"kind": "Issuer"}


def authority(name):
    spec = {"isCA": True, "commonName": name, "secretName": name, "issuerRef": {"name": "self"}}
    return CERTIFICATE.new(f"default/{name}", spec=spec), issuer(name, ca={"secretName": name})


@pytest.mark.timeout(1200)
def test_certificates_come_from_issuers_and_renew(etcd, cert_manager, tmp_path):
    hangar, (program, crds) = etcd.hangar, cert_manager
    clients = {key: {"name": "clients"} for key in ("serverIssuerRef", "operatorClientIssuerRef")}
    tls = {
        "client": {"certManager": clients},
        "peer": {"certManager": {"issuerRef": {"name": "peers"}}},
    }
    manifest = etcd_manifest(etcd.key, 2, tls=tls, dataStore={"caSecretRef": {"name": "clients"}})
    assert "Install cert-manager" in hangar.apply(manifest, status=1).stderr

    assert hangar.hub_kubectl("create", *(f"--filename={crd}" for crd in crds)).returncode == 0
    assert (
        hangar.hub_kubectl("wait", "--for=condition=Established", "crd", "--all").returncode == 0
    )
    with daemon(program, hangar.hub_kubeconfig, log=tmp_path / "cert-manager.log"):
        assert "cert-manager to issue" in etcd.until("WaitingForCertificates")
        hangar.apply(issuer("self", selfSigned={}), *authority("clients"), *authority("peers"))
        etcd.until("Ready")
        eventually(
            lambda: condition_of(hangar.datastore(etcd.name), "Isolated").get("status") == "True"
        )

        pids, before = etcd.pids(), etcd.client_files["tls.crt"]
        for role in ("server", "operator-client", "peer"):
            hangar.hub.delete(SECRET, f"{etcd.key}-{role}-tls")
        eventually(lambda: etcd.client_files["tls.crt"] != before)
        etcd.until("Ready")
        assert etcd.ctl("put", "still", "serving") and etcd.pids() == pids
