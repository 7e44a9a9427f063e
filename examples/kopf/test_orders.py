import subprocess
import sys

import pytest


@pytest.fixture(params=["naive", "careful"])
def operator(request, hangar_client):
    command = ["kopf", "run", "--standalone", "--namespace=default", f"{request.param}.py"]
    with subprocess.Popen([sys.executable, "-m", *command], env=hangar_client.env) as process:
        yield
        process.kill()


def test_each_order_gets_one_invoice(hangar_cluster, operator, request):
    for number in range(20):
        name = f"{request.node.callspec.id}-{number}"
        hangar_cluster.apply(
            {"apiVersion": "example.com/v1", "kind": "Order", "metadata": {"name": name}}
        )
        hangar_cluster.wait(f"order/{name}", "jsonpath={.status.invoice}", timeout=60)
        invoices = len(hangar_cluster.find("configmaps", selector=f"order={name}"))
        assert invoices == 1, f"Order {name} has {invoices} invoices"
