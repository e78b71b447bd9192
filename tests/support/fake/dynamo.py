"""The log and the registration of a Dynamo 1.7 worker, derived from its container's spec."""

from tests.support.builders import QUEUE, REQUEST, WAITING, env_of
from tests.support.fake.store import owned_by

_LOGGED = {
    REQUEST: "engine_request_limit",
    WAITING: "engine_request_waiting_limit",
    QUEUE: "request_queue_limit",
}


def gate_limits(container):
    """Returns the gate's limits by the name of their environment variable."""
    return {name: int(value) for name, value in env_of(container).items() if name in _LOGGED}


def flag(container, name, default=None):
    words = " ".join([*container.get("command", ()), *container.get("args", ())]).split()
    values = [words[at + 1] for at, word in enumerate(words[:-1]) if word == name]
    return values[-1] if values else default


def log(pod):
    limits = gate_limits(pod["spec"]["containers"][0])
    fields = " ".join(f"{_LOGGED[name]}={value}" for name, value in limits.items())
    return f"INFO Backend admission gate created {fields}\n" if limits else ""


def registration(pod, **card):
    """Returns a pod's DynamoWorkerMetadata. `card` has values from outside the pod's spec."""
    main, metadata = pod["spec"]["containers"][0], pod["metadata"]
    if "dynamo.frontend" in (*main.get("command", ()), *main.get("args", ())):
        return None
    card = {
        "display_name": flag(main, "--model-name") or flag(main, "--model"),
        "kv_cache_block_size": int(flag(main, "--block-size", 64)),
        "runtime_config": {
            "max_num_seqs": int(flag(main, "--max-num-seqs", 256)),
            "max_num_batched_tokens": int(flag(main, "--max-num-batched-tokens", 8192)),
        },
    } | card
    entry = {"instance_id": int(metadata["uid"].removeprefix("uid-")), "card_json": card}
    own = {key: metadata[key] for key in ("name", "namespace")}
    return {
        "apiVersion": "nvidia.com/v1alpha1",
        "kind": "DynamoWorkerMetadata",
        "metadata": own | {"ownerReferences": owned_by(pod)},
        "spec": {"data": {"model_cards": {"card": entry}}},
    }
