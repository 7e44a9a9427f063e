import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def cluster(hangar_namespace):
    """A namespace with the operator running in it."""
    command = [sys.executable, Path(__file__).with_name("greeter.py")]
    with subprocess.Popen(command, env=hangar_namespace.env) as operator:
        yield hangar_namespace
        operator.terminate()


def greet(cluster, to):
    greeting = {"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": {"name": "hi"}}
    cluster.apply(greeting | {"spec": {"to": to}})
    cluster.wait("greeting/hi", timeout=60)
    return cluster.get("configmap/hi")["data"]["text"]


def test_it_follows_the_spec(cluster):
    assert greet(cluster, "world") == "Hello, world!"
    # The wait is not fooled by the Ready of the first generation.
    assert greet(cluster, "moon") == "Hello, moon!"


def test_the_config_map_goes_with_its_greeting(cluster):
    """This takes a garbage collector, which envtest does not have."""
    greet(cluster, "world")
    cluster.remove("greeting/hi")
    assert cluster.wait("configmap/hi", "delete", timeout=120) == {}
