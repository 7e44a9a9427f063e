import asyncio
import os
import subprocess
from pathlib import Path

import pytest
import rattler

from hangar._kube.objects import CONFIG_MAP, condition_of, is_true

from harness import tenant_manifest
from harness.etcd import ExternalEtcd


async def install_go(prefix):
    records = await rattler.solve(
        ["conda-forge"], ["go-nocgo 1.26.*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


@pytest.fixture
def current_etcd(tmp_path):
    asyncio.run(install_go(tmp_path / "go"))
    build = [
        tmp_path / "go/bin/go",
        "build",
        "-trimpath",
        "-buildvcs=false",
        "-o",
        tmp_path / "etcd",
    ]
    source = Path(__file__).with_name("etcd")
    subprocess.run(build, cwd=source, env=os.environ | {"CGO_ENABLED": "0"}, check=True)
    return tmp_path / "etcd"


@pytest.mark.timeout(1200)
def test_a_tenant_on_a_current_etcd_is_isolated(fresh, current_etcd, tmp_path):
    etcd = ExternalEtcd(fresh, tmp_path, current_etcd)
    etcd.start()
    try:
        fresh.apply(etcd.manifest("current"))
        assert condition_of(fresh.datastore("current"), "Isolated")["reason"] == "AuthDisabled"
        etcd.enable_auth()
        datastore = etcd.manifest("current", [etcd.endpoint] * 2)  # A change, to be checked now.
        fresh.apply(datastore, tenant_manifest("demo", 1, dataStore="current"))
        assert is_true(fresh.datastore("current"), "Isolated")

        fresh.client("demo").create(CONFIG_MAP, CONFIG_MAP.new("default/note"))
        key = f"/{fresh.schema('demo')}/configmaps/default/note"
        assert key in etcd.ctl("get", "--keys-only", key).stdout
        fresh("delete", "demo")
        assert not etcd.ctl("get", "--keys-only", key).stdout
    finally:
        etcd.stop()
