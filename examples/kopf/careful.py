"""Writes an invoice for each Order. Its name follows from the Order's, so a retry is harmless."""

from contextlib import suppress

import kopf
from kubernetes import client, config


@kopf.on.create("orders", backoff=0.2)
def invoice(name: str, namespace: str, **_: object) -> str:
    metadata = {"name": f"invoice-{name}", "labels": {"order": name}}
    api = client.CoreV1Api(config.new_client_from_config())
    with suppress(client.exceptions.ConflictException):
        api.create_namespaced_config_map(namespace, {"metadata": metadata})
    return metadata["name"]
