"""The one rule by which extraArgs join a component's own flags."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

# Without these, an API server with open watches takes a minute to stop.
QUICK_SHUTDOWN = {
    "shutdown-watch-termination-grace-period": "1s",
    "shutdown-send-retry-after": "true",
}
# With that gate on, a watch that names no resourceVersion waits for word of etcd's progress.
NO_STREAMING_LISTS = {"feature-gates": "WatchList=false"}

_SIGNERS = ("kube-apiserver-client", "kubelet-client", "kubelet-serving", "legacy-unknown")
_SIGNING = {f"cluster-signing-{s}-{part}-file" for s in _SIGNERS for part in ("cert", "key")}
_RIVALS = {
    "authorization-mode": {"authorization-config"},
    "enable-admission-plugins": {"admission-control"},
    "cluster-signing-cert-file": _SIGNING,
    "cluster-signing-key-file": _SIGNING,
}
"""Kubernetes refuses each of our flags beside these, which say the same in another way."""


class Merged(NamedTuple):
    args: tuple[str, ...]
    ignored: list[str]
    """The names of the user's flags that were left out."""


def flag_name(argument: str) -> str | None:
    """The name in `--name=value`, normalised as Kubernetes does."""
    if argument.startswith("--"):
        return argument[2:].partition("=")[0].replace("_", "-")
    return None


def render(flags: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"--{name}={value}" for name, value in flags.items())


def merge(wiring: Mapping[str, str], defaults: Mapping[str, str], extra: Sequence[str]) -> Merged:
    """`extra` comes last, in its order. It replaces `defaults`, but no flag of `wiring`."""
    kept: list[str] = []
    ignored: list[str] = []
    value_follows = False
    for argument in extra:
        name = flag_name(argument)
        if name is not None and name in wiring:
            ignored.append(f"--{name}")
        elif not value_follows or argument.startswith("-"):
            kept.append(argument)
        value_follows = name in wiring and "=" not in argument
    given = {flag_name(argument) for argument in kept}
    ours = {
        name: value
        for name, value in (*wiring.items(), *defaults.items())
        if given.isdisjoint({name, *_RIVALS.get(name, ())})
    }
    return Merged((*render(ours), *kept), list(dict.fromkeys(ignored)))


def items(arguments: Sequence[str] | None, name: str) -> list[str]:
    """What the arguments `--name=a,b` or `--name a,b` list."""
    lists = [
        text.partition("=")[2] if "=" in text else following
        for text, following in pairwise([*(arguments or []), ""])
        if flag_name(text) == name and ("=" in text or not following.startswith("-"))
    ]
    return [item.strip() for text in lists for item in text.split(",") if item.strip()]


def feature_gates(arguments: Sequence[str] | None) -> dict[str, bool]:
    """Those that `--feature-gates=..` arguments set for Kubernetes itself."""
    pairs = [p.removeprefix("kube:").partition("=") for p in items(arguments, "feature-gates")]
    return {
        name: value.lower() in ("1", "t", "true") for name, _, value in pairs if name.isalnum()
    }
