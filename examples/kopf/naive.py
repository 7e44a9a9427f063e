"""Writes an invoice for each Order. If the answer to that is lost, it writes a second one."""

import kopf
from kubernetes import client, config


@kopf.on.create("orders", backoff=0.2)
def invoice(name: str, namespace: str, **_: object) -> str:
    metadata = {"generateName": "invoice-", "labels": {"order": name}}
    api = client.CoreV1Api(config.new_client_from_config())
    return api.create_namespaced_config_map(namespace, {"metadata": metadata}).metadata.name
