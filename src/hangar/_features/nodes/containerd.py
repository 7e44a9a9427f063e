"""The configuration of a local node's containerd."""

import tomllib
from functools import reduce

import jsonpatch
import tomli_w

from hangar._features.nodes.resource import NodeSetSpec
from hangar._kube.merge import merged
from hangar._kube.objects import Object
from hangar._local_cluster import IMAGE_CACHE_PORT, PAUSE_VERSION, image_name
from hangar._support.errors import invalid

CRI = "io.containerd.grpc.v1.cri"
_HOSTS = "/etc/containerd/certs.d"
_CACHE = f"http://127.0.0.1:{IMAGE_CACHE_PORT}"


def _defaults() -> Object:
    cri = {
        "sandbox_image": image_name("pause", PAUSE_VERSION),
        "restrict_oom_score_adj": True,
        # A profile would be loaded for the whole machine.
        "disable_apparmor": True,
        "cni": {"bin_dir": "/opt/cni/bin", "conf_dir": "/etc/cni/net.d"},
        "containerd": {"runtimes": {"runc": {"runtime_type": "io.containerd.runc.v2"}}},
    }
    # These look for kernel modules, and may load them.
    unused = [f"io.containerd.snapshotter.v1.{name}" for name in ("aufs", "zfs")]
    return {"version": 2, "disabled_plugins": unused, "plugins": {CRI: cri}}


def _patched(spec: NodeSetSpec) -> Object:
    patches = []
    for number, text in enumerate(spec.containerd.patches):
        try:
            patches.append(tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise invalid(
                f"spec.containerd.patches[{number}] is not TOML: {error}. Correct it."
            ) from error
    # Newer patches come in both dialects, and each containerd takes its own.
    config = reduce(merged, [p for p in patches if p.get("version", 2) == 2], _defaults())
    for number, step in enumerate(spec.containerd.json_patches):
        try:
            config = jsonpatch.apply_patch(config, [step.to_dict()])
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, TypeError) as error:
            raise invalid(
                f"spec.containerd.jsonPatches[{number}] cannot {step.op} {step.path}. "
                "Correct its path."
            ) from error
    return config


def files(spec: NodeSetSpec, host_address: str) -> tuple[str, dict[str, str]]:
    """Its configuration, and the files that it reads again for each pull."""
    config = _patched(spec)
    local = {f"localhost:{port}": f"http://{host_address}:{port}" for port in spec.registry_ports}
    try:
        registry = config["plugins"][CRI].setdefault("registry", {})
        # containerd refuses its older settings for registries beside a directory.
        older = registry.get("mirrors") or any(
            "tls" in c for c in registry.get("configs", {}).values()
        )
        if older and not registry.get("config_path"):
            mirrors = {name: {"endpoint": [url]} for name, url in local.items()}
            registry["mirrors"], hosts = registry.get("mirrors", {}) | mirrors, {}
        else:
            directory = registry.setdefault("config_path", _HOSTS).partition(":")[0]
            # Without a `server`, the registry itself comes after its mirror.
            cached = {"host": {_CACHE: {"capabilities": ["pull", "resolve"]}}}
            settings: dict[str, Object] = dict.fromkeys(spec.registries_to_cache, cached)
            settings |= {name: {"server": url, "host": {url: {}}} for name, url in local.items()}
            hosts = {f"{directory}/{n}/hosts.toml": tomli_w.dumps(s) for n, s in settings.items()}
        return tomli_w.dumps(config), hosts
    except (AttributeError, KeyError, TypeError) as error:
        raise invalid(
            "spec.containerd leaves no usable configuration: a table is gone, or a value is null. "
            "Correct the patches."
        ) from error
