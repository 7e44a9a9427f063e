"""The versions that an upgrade goes through, and what they take away."""

import re
from collections import Counter
from collections.abc import Sequence

from hangar._binaries.catalog import RELEASES, minor_of
from hangar._support.errors import BadInput

Api = tuple[str, str]
"""An apiVersion and a resource."""

MAX_KUBELET_SKEW = 3
_ADMISSION_POLICIES = "validatingadmissionpolicies validatingadmissionpolicybindings"
_REMOVED = {
    31: {
        "networking.k8s.io/v1alpha1": "ipaddresses servicecidrs",
        "resource.k8s.io/v1alpha2": "podschedulingcontexts resourceclaimparameters resourceclaims "
        "resourceclaimtemplates resourceclasses resourceclassparameters resourceslices",
    },
    32: {
        "admissionregistration.k8s.io/v1alpha1": _ADMISSION_POLICIES,
        "authentication.k8s.io/v1alpha1": "selfsubjectreviews",
        "coordination.k8s.io/v1alpha1": "leasecandidates",
        "flowcontrol.apiserver.k8s.io/v1beta3": "flowschemas prioritylevelconfigurations",
        "resource.k8s.io/v1alpha3": "podschedulingcontexts",
    },
    33: {"authentication.k8s.io/v1beta1": "selfsubjectreviews"},
    34: {
        "admissionregistration.k8s.io/v1beta1": _ADMISSION_POLICIES,
        "resource.k8s.io/v1alpha3": "deviceclasses resourceclaims resourceclaimtemplates "
        "resourceslices",
    },
    35: {
        "certificates.k8s.io/v1alpha1": "podcertificaterequests",
        "storage.k8s.io/v1alpha1": "volumeattributesclasses",
        "storagemigration.k8s.io/v1alpha1": "storageversionmigrations",
    },
    36: {"scheduling.k8s.io/v1alpha1": "workloads"},
    37: {
        "certificates.k8s.io/v1alpha1": "clustertrustbundles",
        "networking.k8s.io/v1beta1": "ipaddresses servicecidrs",
        "scheduling.k8s.io/v1alpha2": "podgroups workloads",
        "storage.k8s.io/v1beta1": "volumeattributesclasses",
    },
}
"""What each release's api/discovery/aggregated_v2.json lacks, and the one before it had."""
_REQUESTS = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)$", re.MULTILINE)


def versions(installed: str, target: str, via: Sequence[str] = ()) -> list[str]:
    """One for each minor version after the installed one, and at least the target."""
    if minor_of(target) < minor_of(installed):
        raise BadInput(
            f"Kubernetes {installed} has run here, and cannot go back to {target}. "
            "Create another tenant for the older one."
        )
    known = {minor: release.version for minor, release in RELEASES.items()}
    known |= {minor_of(version): version.removeprefix("v") for version in via}
    between = range(minor_of(installed) + 1, minor_of(target))
    if unknown := [minor for minor in between if minor not in known]:
        raise BadInput(f"Hangar knows no patch of 1.{unknown[0]}. Upgrade to one of those first.")
    return [*(known[minor] for minor in between), target.removeprefix("v")]


def removed_between(installed: str, target: str) -> dict[Api, str]:
    """Each with the minor version that removes it."""
    return {
        (api_version, resource): f"1.{minor}"
        for minor in range(minor_of(installed) + 1, minor_of(target) + 1)
        for api_version, resources in _REMOVED.get(minor, {}).items()
        for resource in resources.split()
    }


def requests_in(metrics: str, preferred: set[Api]) -> Counter[Api]:
    """Kubernetes' own controllers list and watch everything in its preferred version."""
    counts: Counter[Api] = Counter()
    for text, count in _REQUESTS.findall(metrics):
        labels = dict(re.findall(r'(\w+)="([^"]*)"', text))
        api = f"{labels.get('group')}/{labels.get('version')}", labels.get("resource", "")
        if not (api in preferred and labels.get("verb") in ("LIST", "WATCH")):
            counts[api] += int(float(count))
    return counts
