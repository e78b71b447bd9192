"""What administrators do to DGDs and policies. Each step has its own random generator."""

import copy

from dgd_admission.api.enforced import enforced_in
from dgd_admission.api.names import DGD_KIND, GRAPH_LABEL, POLICY_KIND
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.controller.memory.timers import QUIET_SECONDS
from dgd_admission.standalone.revision import RevisionRecord
from tests.support import dgds
from tests.support.fake.graphs import IMAGE
from tests.support.fake.nodes import CRASHING, MISSING
from tests.support.invariants.announcements import announcements_in
from tests.support.invariants.asked import breaks_ceiling
from tests.support.invariants.excuses import UNBLOCKED, UNRECORDED
from tests.support.invariants.facts import ViolationError, is_preview, name_of, shown
from tests.support.invariants.restarts import TOGETHER_SECONDS
from tests.support.invariants.sizes import RATES
from tests.support.invariants.world import TIER

LIMITS = (4, 8, 16, 32)
TUNED = (5, 9)
_SERVERS_OWN = ("uid", "resourceVersion", "generation", "creationTimestamp")


def some_graph(world, rng):
    return copy.deepcopy(rng.choice(list(world.graphs.values())))


def _set(world, rng, choices, of_pool=True):
    graph = some_graph(world, rng)
    subject = rng.choice(graph.pools) if of_pool else graph
    field = rng.choice(list(choices))
    value = rng.choice([each for each in choices[field] if each != getattr(subject, field)])
    setattr(subject, field, value)
    world.tell(f"apply DGD {graph.name}: {subject.name}.{field} = {value!r}")
    world.put_graph(graph)


def edit_pool(world, rng):
    images = [IMAGE, IMAGE.replace("dynamo", "rebuilt")]
    _set(world, rng, {"image": images, "capacity": [64, 96, 128], "gpus": ["1", 1, "1", "2"]})


def break_pool(world, rng):
    images = [IMAGE, IMAGE, *(IMAGE.replace("dynamo", word) for word in (CRASHING, MISSING))]
    _set(world, rng, {"image": images, "node": [None, None, "gpu-a", "mistyped"]})


def edit_graph(world, rng):
    _set(world, rng, {"log_level": ["info", "debug"], "selected": [True, False]}, of_pool=False)


def change_model(world, rng):
    _set(world, rng, {"model": ["first", "second", "third"]}, of_pool=False)


def scale(world, rng):
    if rng.random() < 0.2:
        _set(world, rng, {"frontends": [1, 2]}, of_pool=False)
    else:
        _set(world, rng, {"replicas": [0, 1, 1, 2, 2, 3, 3, 4]})


def rename_pool(world, rng):
    graph = some_graph(world, rng)
    pool = rng.choice(graph.pools)
    old, pool.name = pool.name, f"{pool.role}-b" if pool.name == pool.role else pool.role
    world.tell(f"apply DGD {graph.name}: rename {old} to {pool.name}")
    world.put_graph(graph)


def declare_claim(world, rng):
    """Declares or removes a volume claim, which has the same name in both graphs."""
    graph = some_graph(world, rng)
    claim = {"name": "weights", "size": rng.choice(["1Gi", "2Gi"]), "create": rng.random() < 0.7}
    graph.claims = [claim] if world.cluster.standalone and rng.random() < 0.8 else []
    world.tell(f"apply DGD {graph.name}: pvcs = {graph.claims}")
    world.put_graph(graph)


def replace_graph(world, rng):
    graph = some_graph(world, rng)
    world.tell(f"replace DGD {graph.name}")
    world.put_graph(graph, "replace")


def delete_graph(world, rng):
    graph, orphan = some_graph(world, rng), rng.random() < 0.3 and world.cluster.standalone
    world.tell(f"delete DGD {graph.name}{', orphaning' * orphan}")
    world.write("delete", DGD_KIND, graph.name, orphan=orphan, graph=graph.name)
    if rng.random() < 0.6:
        world.cluster.run(rng.choice([0, 1, 3]))
        world.tell(f"create DGD {graph.name} again")
        world.put_graph(graph)


def back_up(world, rng):
    world.tell("back up the DGDs and policies")
    world.backup = dict(world.graphs), [*world.dgds(), *world.policies()]


def restore(world, rng):
    """Restores a backup as `kubectl get -o yaml` prints it, with the DGDs first."""
    if not world.backup:
        return back_up(world, rng)
    graphs, objects = world.backup
    if rng.random() < 0.5:
        world.tell("delete all DGDs and policies")
        for obj in (*world.dgds(), *world.policies()):
            graph = name_of(obj) if obj["kind"] == DGD_KIND else None
            world.write("delete", obj["kind"], name_of(obj), graph=graph)
        world.cluster.run(rng.choice([0, 2, 10]))
    for obj in objects:
        graph = name_of(obj) if obj["kind"] == DGD_KIND else None
        verb = "replace" if world.cluster.get(obj["kind"], name_of(obj)) else "create"
        world.tell(f"{verb} {obj['kind']} {name_of(obj)} from the backup")
        if world.write(verb, _as_manifest(obj), graph=graph) and graph:
            world.graphs[graph] = graphs[graph]
    return None


def set_limits(world, rng):
    graph = some_graph(world, rng)
    pool, limits = rng.choice(graph.pools), {"requestLimit": rng.choice(LIMITS)}
    if rng.random() < 0.25:
        limits["maxNumBatchedTokens"] = rng.choice([512, 1024])
    if rng.random() < 0.25:
        limits |= rng.choice([{"queueLimit": 0}, {"queueLimit": 6}, {"waitingLimit": 3}])
    by_name = {"components": {pool.name: limits}}
    spec = rng.choice(
        [{"defaults": limits}] * 3
        + [{pool.role: limits}, by_name]
        + [{"components": {pool.name: {}}}]
    )
    if rng.random() < 0.15:
        spec = spec | {"rollout": {"allowDowntime": True}}
    policy = dgds.policy(graph.name, **spec)
    if spec.get("components") is None and rng.random() < 0.5:
        policy["metadata"]["name"] = rng.choice(["fleet", "fleet", "rival"])
        policy["spec"]["target"] = {"selector": {"matchLabels": TIER}}
    put_policy(world, policy)


def ask_for_advice(world, rng):
    policy = dgds.policy(some_graph(world, rng).name, tuning={"mode": "Recommend", "ttft": "1s"})
    policy["metadata"]["name"] += "-advice"
    # Other steps may have edited that policy, and overwriting their edits is more than advice.
    stored = world.cluster.get(POLICY_KIND, name_of(policy)) or policy
    (_put_harmless if stored["spec"] == policy["spec"] else put_policy)(world, policy)


def preview(world, rng):
    settings = [{"defaults": {"requestLimit": rng.choice(LIMITS)}}, {"tuning": some_objective(rng)}]
    spec = rng.choice([*settings, settings[0] | settings[1]])
    spec = spec | rng.choice([{}, {}, {"rollout": {"allowDowntime": True, "drain": True}}])
    policy = dgds.policy(some_graph(world, rng).name, mode="Audit", **spec)
    policy["metadata"]["name"] += "-preview"
    if not (stored := world.cluster.get(POLICY_KIND, name_of(policy))) or is_preview(stored):
        _put_harmless(world, policy)


def _put_harmless(world, policy, verb="apply"):
    """Invariant 9. A policy that sets nothing shows what any write would announce right now."""
    nothing = dgds.cluster_policy("nothing")
    try:
        warnings = world.cluster.dry_run(nothing)
    except ApiError:
        return
    pending = {each[:3] for text in warnings for each in announcements_in(text, None)}
    suspended = any(each["spec"].get("suspend") for each in world.policies())
    settled = world.now - max(world.damaged, *world.edited.values()) > world.longest_lag + 1
    blocked = {name_of(dgd) for dgd in world.dgds() if breaks_ceiling(world, dgd)} | {
        each["metadata"].get("labels", {}).get(GRAPH_LABEL)
        for each in world.cluster.all("Deployment")
        if (record := RevisionRecord.of(each)) and record.halted
    }
    unrecorded = {
        name_of(dgd)
        for dgd in world.dgds()
        if world.now < world.slowed_until and shown(policy) not in enforced_in(dgd).sources
    }
    waiting = {each[:3] for time, each in world.announced if world.now - time < QUIET_SECONDS}
    heard = len(world.announced)
    put_policy(world, policy, verb)
    for _, each in world.announced[heard:] if settled and not suspended else ():
        if each[:3] in pending:
            continue
        goes_ahead = each[:3] in waiting or (each.graph in blocked and not each.loses_limits)
        if verb == "replace" and goes_ahead:
            world.excuses.use(UNBLOCKED)
        elif verb == "replace" and each.graph in unrecorded:
            world.excuses.use(UNRECORDED)
        else:
            raise ViolationError("9 (a preview or advice takes nothing away)", each.text)


def some_objective(rng):
    tuning = rng.choice([{"ttft": "1s"}, {"ttft": "1s"}, {"ttft": "2s"}, {"itl": "100ms"}])
    tuning |= rng.choice([{}, {}, {}, {"bySize": True}, {"bySize": False}])
    classes = [{"name": "chat", "frontends": ["frontend"], "weight": rng.choice([1, 3])}]
    return tuning | rng.choice([{}, {}, {"percentile": 99}, {"classes": classes}])


def tune_limits(world, rng):
    graph, tuning = some_graph(world, rng), {"mode": "Apply", "ttft": "1s", "cooldown": "10s"}
    world.tuner_finds[graph.name] = limit = rng.choice(TUNED)
    world.tell(f"the tuner would give {graph.name} the request limit {limit}")
    policy = dgds.policy(graph.name, tuning=tuning)
    policy["metadata"]["name"] += "-objective"
    put_policy(world, policy)
    world.cluster.run(rng.choice([0, 15]))


def state_objective(world, rng):
    tuning = some_objective(rng) if rng.random() < 0.9 else {"mode": "Disabled"}
    policy = dgds.policy(some_graph(world, rng).name, tuning=tuning)
    policy["metadata"]["name"] += "-objective"
    if rng.random() < 0.25:
        policy["metadata"]["name"] = "objective"
        policy["spec"]["target"] = {"selector": {"matchLabels": TIER}}
    put_policy(world, policy)


def show_prefill_rate(world, rng):
    """Traffic lets `Live` measure, or stops."""
    rate = world.cluster.frontends.prefill_rate = rng.choice([None, *RATES])
    world.tell(f"low load shows a prefill rate of {rate}")


def admit_by_size(world, rng):
    """Sets an objective and a prefill rate, and waits for the measurement. Few steps wait."""
    state_objective(world, rng)
    show_prefill_rate(world, rng)
    world.cluster.run(rng.choice([15, 30]))


def switch_audit(world, rng):
    if policy := some_policy(world, rng):
        policy["spec"]["mode"] = "Enforce" if policy["spec"].get("mode") == "Audit" else "Audit"
        (_put_harmless if is_preview(policy) else put_policy)(world, policy, "replace")


def delete_policy(world, rng):
    if policy := some_policy(world, rng):
        _delete_policy(world, policy)


def recreate_policy(world, rng):
    """Deletes and recreates a policy as `replace --force` does, at times under another name."""
    if policy := some_policy(world, rng):
        name = name_of(policy)
        _delete_policy(world, policy)
        world.cluster.run(rng.uniform(0, TOGETHER_SECONDS))
        if rng.random() < 0.3:
            policy["metadata"]["name"] = name[:-2] if name.endswith("-b") else f"{name}-b"
        put_policy(world, policy)


def commit_both(world, rng):
    first, second = rng.sample([edit_pool, set_limits], 2)
    first(world, rng)
    world.cluster.run(rng.uniform(0, TOGETHER_SECONDS))
    second(world, rng)


def some_policy(world, rng):
    if policies := world.policies():
        policy = copy.deepcopy(_as_manifest(rng.choice(policies)))
        policy["metadata"].pop("annotations", None)
        return policy
    return None


def put_policy(world, policy, verb="apply"):
    world.tell(f"{verb} policy {name_of(policy)}: {policy['spec']}")
    world.write(verb, policy)


def _delete_policy(world, policy):
    world.tell(f"delete policy {name_of(policy)}")
    world.write("delete", policy["kind"], name_of(policy))


def _as_manifest(obj):
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _SERVERS_OWN}
    return {key: value for key, value in obj.items() if key != "status"} | {"metadata": metadata}


WEIGHTS = {
    edit_pool: 6,
    break_pool: 2,
    edit_graph: 3,
    change_model: 1,
    scale: 5,
    rename_pool: 2,
    declare_claim: 2,
    replace_graph: 2,
    delete_graph: 1,
    back_up: 1,
    restore: 1,
    set_limits: 6,
    ask_for_advice: 2,
    preview: 3,
    tune_limits: 2,
    state_objective: 2,
    show_prefill_rate: 2,
    admit_by_size: 3,
    switch_audit: 2,
    delete_policy: 3,
    recreate_policy: 2,
    commit_both: 2,
}
