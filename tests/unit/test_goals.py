import pytest

from hangar._client import goals
from hangar._client.blueprint import controllers_flag
from hangar._client.targets import Reference
from hangar._kube import readiness
from hangar._support.errors import BadInput


def made(kind="Kite", generation=2, spec=None, **status):
    group = {"Kite": "example.com/v1", "Deployment": "apps/v1", "Job": "batch/v1"}.get(kind, "v1")
    metadata = {"name": "a", "generation": generation, "labels": {"a.b/c-d": "x"}}
    return {
        "apiVersion": group,
        "kind": kind,
        "metadata": metadata,
        "spec": spec or {},
        "status": status,
    }


def ready(status="True", **more):
    return [{"type": "Ready", "status": status, **more}]


def rollout(**counts):
    counts = {
        "replicas": 2,
        "updatedReplicas": 2,
        "availableReplicas": 2,
        "observedGeneration": 2,
    } | counts
    return made("Deployment", spec={"replicas": 2}, **counts)


@pytest.mark.parametrize(
    ("goal", "resource", "met"),
    [
        ("ready", made(), False),
        ("ready", made(conditions=ready()), True),
        ("ready", made(conditions=ready(observedGeneration=1), observedGeneration=2), False),
        ("ready", made(conditions=ready(), observedGeneration=1), False),
        ("ready", made(conditions=ready(observedGeneration=2), observedGeneration=1), True),
        ("ready", made(conditions="broken"), False),
        ("ready", made("ConfigMap"), True),
        ("ready", made("Pod"), False),
        ("ready", made("Job", conditions=[{"type": "Complete", "status": "True"}]), True),
        ("ready", rollout(), True),
        ("ready", rollout(observedGeneration=1), False),
        ("ready", rollout(replicas=3), False),
        ("ready", rollout(availableReplicas=1), False),
        ("condition=ready=false", made(conditions=ready("False")), True),
        ("condition=Ready=False", made(), False),
        ("jsonpath={.status.phase}=Up", made(phase="Up"), True),
        ("jsonpath='{.status.phase}'=Up", made(phase="Up"), True),
        ("jsonpath=status.phase=Up", made(phase="Up"), True),
        ("jsonpath={.status.phase}=Up", made(phase="Up", observedGeneration=1), False),
        ("jsonpath={.status.phase}=a=b", made(phase="a=b"), True),
        ("jsonpath={.status.phase}", made(), False),
        ("jsonpath={.status.phase}", made(phase="any"), True),
        ("jsonpath={.spec.on}=true", made(spec={"on": True}, observedGeneration=1), True),
        ("jsonpath={.status.n[1]}=5", made(n=[4, 5]), True),
        ("jsonpath={.status.n[*]}=5", made(n=[4, 5]), False),
        ("jsonpath={..deep}=1", made(n={"deep": 1}), True),
        (r"jsonpath={.metadata.labels.a\.b/c-d}=x", made(), True),
        (
            'jsonpath={.status.conditions[?(@.type=="Ready")].status}=True',
            made(conditions=ready()),
            True,
        ),
        ("create", made(), True),
        ("delete", made(), False),
    ],
)
def test_goals(goal, resource, met):
    assert goals.parse(goal).judge(resource).met == met


@pytest.mark.parametrize(
    "goal",
    [
        "",
        "up",
        "condition=",
        "condition=A=maybe",
        "jsonpath=",
        "jsonpath={.a[}",
        "jsonpath={.a",
        "x" * 2000,
    ],
)
def test_a_malformed_goal_is_refused(goal):
    with pytest.raises(BadInput):
        goals.parse(goal)


def test_a_secrets_value_is_not_told():
    secret = made("Secret") | {"data": {"word": "a2l0ZQ=="}}
    assert "a2l0" not in goals.parse("jsonpath=.data.word=x").judge(secret).text


@pytest.mark.parametrize(
    ("resource", "ended"),
    [
        (made("Pod", phase="Succeeded"), True),
        (made("Pod", phase="Pending"), False),
        (made(phase="Failed"), True),
        (made(phase="Failed", observedGeneration=1), False),
        (rollout(conditions=[{"type": "Progressing", "status": "False"}]), True),
        (
            rollout(conditions=[{"type": "Progressing", "status": "False"}], observedGeneration=1),
            False,
        ),
    ],
)
def test_terminal_states(resource, ended):
    assert bool(readiness.failure(resource)) == ended


@pytest.mark.parametrize("text", ["pod", "pod/", "pod/a/b", "pod/..", "pod/a,b=c", "/a"])
def test_a_malformed_name_is_refused(text):
    with pytest.raises(BadInput):
        Reference.parse(text, "default")


@pytest.mark.parametrize(
    ("chosen", "flag"),
    [
        ([], "serviceaccount"),
        (["none"], "serviceaccount"),
        (["namespace, job"], "namespace,job,serviceaccount"),
        (["-job"], "-job,*,bootstrapsigner,tokencleaner"),
    ],
)
def test_the_set_of_controllers(chosen, flag):
    assert controllers_flag(chosen) == flag
