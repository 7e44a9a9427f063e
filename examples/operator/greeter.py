"""An operator that keeps a ConfigMap for each Greeting in its context's namespace."""

from kubernetes import config, dynamic


def reconcile(api: dynamic.DynamicClient, greeting: dict) -> None:
    metadata = greeting["metadata"]
    place = {"name": metadata["name"], "namespace": metadata["namespace"]}
    owner = {field: greeting[field] for field in ("apiVersion", "kind")}
    owner |= {field: metadata[field] for field in ("name", "uid")}
    card = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": place | {"ownerReferences": [owner]},
        "data": {"text": f"Hello, {greeting['spec']['to']}!"},
    }
    api.resources.get(api_version="v1", kind="ConfigMap").server_side_apply(
        card, field_manager="greeter"
    )
    status = {
        "observedGeneration": metadata["generation"],
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    api.resources.get(api_version="example.com/v1", kind="Greeting").status.patch(
        {"status": status}, content_type="application/merge-patch+json", **place
    )


def main() -> None:
    api = dynamic.DynamicClient(config.new_client_from_config())
    namespace = config.list_kube_config_contexts()[1]["context"].get("namespace", "default")
    greetings = api.resources.get(api_version="example.com/v1", kind="Greeting")
    while True:
        for event in greetings.watch(namespace):
            greeting = event["raw_object"]
            seen = greeting.get("status", {}).get("observedGeneration")
            if event["type"] != "DELETED" and seen != greeting["metadata"]["generation"]:
                reconcile(api, greeting)


if __name__ == "__main__":
    main()
