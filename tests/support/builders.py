"""Builds the DGD `chat` from command lines, and has shortcuts to the results of its plan."""

import copy
import shlex

from dgd_admission.admission.dialects import LEGACY_NAMES, PER_RANK_NAMES
from dgd_admission.admission.plan import make_plan
from dgd_admission.api.limits import Limit
from dgd_admission.api.policy import Policy
from dgd_admission.graph.read import read_graph
from tests.support import dgds
from tests.support.dgds import component
from tests.support.dgds import env_list as env_list

REQUEST, WAITING, QUEUE = PER_RANK_NAMES.values()
OLD_REQUEST, OLD_QUEUE = LEGACY_NAMES.values()
NIGHTLY = "1.7.0.dev20261026"


def container(line, env=None, tag="1.7.0", name="main", **fields):
    """A command line is split into `command` and `args` after the program."""
    words = shlex.split(line)
    program = 3 if words[1:2] == ["-m"] else 1
    made = dgds.container(words[:program], words[program:], env, f"example.com/runtime:{tag}")
    made["name"] = name
    return {key: value for key, value in (made | fields).items() if value is not None}


def worker(flags="", engine="vllm", name="worker", kind="worker", pod=None, **fields):
    main = container(f"python3 -m dynamo.{engine} {flags}", **fields)
    return component(name, kind, main, pod=pod)


def scripted(script, shell="/bin/sh -c", pod=None, **fields):
    main = container("", **fields) | {"command": shell.split(), "args": [script]}
    return component("worker", "worker", main, pod=pod)


def frontend(flags="", **fields):
    return worker(flags, "frontend", "frontend", "frontend", **fields)


def dgd(*components, **spec):
    return dgds.dgd("chat", *components, **spec)


def as_v1alpha1(beta):
    alpha = copy.deepcopy(beta) | {"apiVersion": "nvidia.com/v1alpha1"}
    spec = alpha["spec"]
    if "env" in spec:
        spec["envs"] = spec.pop("env")
    spec["services"] = {service.pop("name"): service for service in spec.pop("components")}
    for service in spec["services"].values():
        kind = service["componentType"] = service.pop("type")
        if kind in ("prefill", "decode"):
            service |= {"componentType": "worker", "subComponentType": kind}
        pod = service["extraPodSpec"] = service.pop("podTemplate")["spec"]
        pod["mainContainer"] = pod["containers"].pop(0)
        del pod["mainContainer"]["name"]
        if not pod["containers"]:
            del pod["containers"]
    return alpha


def policy(name="limits", metadata=None, **spec):
    manifest = dgds.policy("chat", **spec) | {"metadata": {"name": name, **(metadata or {})}}
    return Policy.model_validate(manifest)


def mounted(path, name="config"):
    """The arguments of `worker` or `scripted` that mount a ConfigMap as a folder."""
    return {
        "volumeMounts": [{"name": "files", "mountPath": path}],
        "pod": {"volumes": [{"name": "files", "configMap": {"name": name}}]},
    }


def plan_of(subject, limits=None, config_maps=None, **options):
    """Plans a DGD or one component, under a policy or under a policy with these `defaults`."""
    graph = read_graph(subject if "spec" in subject else dgd(subject), config_maps)
    chosen = policy(defaults=limits) if isinstance(limits, dict) else limits
    return make_plan(graph, chosen, **options)


def pool_of(*args, **kwargs):
    (pool,) = plan_of(*args, **kwargs).pools
    return pool


def capacity_of(*args, **kwargs):
    return pool_of(*args, **kwargs).limits[Limit.MAX_NUM_SEQS].value


def gate_of(pool):
    """The request, waiting and queue limits, each as `"4 policy"`."""
    return [f"{pool.limits[limit].value} {pool.limits[limit].origin}" for limit in PER_RANK_NAMES]


def rules_of(*args, **kwargs):
    """The findings' rules, with `!` after an error."""
    findings = plan_of(*args, **kwargs).findings
    return sorted(finding.rule + "!" * (finding.severity == "error") for finding in findings)


def main_of(made, index=0):
    return made["spec"]["components"][index]["podTemplate"]["spec"]["containers"][0]


def env_of(made_container):
    return {entry["name"]: entry.get("value") for entry in made_container.get("env", [])}
