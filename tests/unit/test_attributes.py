import pytest

from hangar._kube.attributes import Attributes

WEB = "/apis/apps/v1/namespaces/shop/deployments"


@pytest.mark.parametrize(
    ("method", "target", "expected"),
    [
        ("GET", WEB, "list deployments.apps shop"),
        ("GET", f"{WEB}?watch=false", "list deployments.apps shop"),
        ("GET", f"{WEB}?watch=True", "watch deployments.apps shop"),
        (
            "GET",
            f"{WEB}?watch=1&fieldSelector=a%3Db,metadata.name%3D%3Dweb",
            "watch deployments.apps shop/web",
        ),
        ("GET", f"{WEB}/web?watch=1", "get deployments.apps shop/web"),
        ("PUT", f"{WEB}/web/scale", "update deployments.apps/scale shop/web"),
        ("DELETE", WEB, "deletecollection deployments.apps shop"),
        ("GET", "/api/v1/watch/pods", "watch pods"),
        ("POST", "/api/v1/namespaces", "create namespaces"),
        ("GET", "/api/v1/namespaces/shop", "get namespaces shop/shop"),
        ("PUT", "/api/v1/namespaces/shop/finalize", "update namespaces/finalize shop/shop"),
        ("HEAD", "/api/v1/nodes/a/proxy/x/y", "get nodes/proxy a"),
        ("GET", "/apis/apps/v1?timeout=32s", "get /apis/apps/v1"),
        ("POST", "/", "post /"),
    ],
)
def test_a_request_reads_as_for_an_api_server(method, target, expected):
    assert str(Attributes.of(method, target)) == expected
