"""An overloaded graph `chat` that one tuning step mends, whoever makes its pods."""

import asyncio

from dgd_admission.api.names import Json
from e2e.cluster.kubectl import Kubectl
from e2e.harness import graphs
from e2e.host.wait import wait_until
from e2e.rig.traffic import Load, Objective, Traffic

ENGINE = (
    *("--max-num-seqs", "32", "--block-size", "16", "--num-gpu-blocks-override", "640"),
    *("--speedup-ratio", "0.15"),
)
TRAFFIC = Traffic(7, 256, 24)
OBJECTIVE = Objective(ttft=3, itl=0.2)
TUNING = {"mode": "Recommend", "ttft": "3s", "itl": "200ms", "cooldown": "1m"}
MAX_REQUEST_LIMIT = 9
"""Well short of the objective's edge, so that one step is enough on a busy machine too."""
_BOUNDS = {"aggregated": {"maxRequestLimit": MAX_REQUEST_LIMIT}}
POLICY = graphs.policy("chat", tuning=TUNING | {"mode": "Apply", "bounds": _BOUNDS})
MENDED_GOODPUT = 1.2


async def wait_for_a_step(kube: Kubectl) -> None:
    """Until the only worker reports tuned limits."""

    def in_force() -> bool:
        status = kube.get(graphs.POLICY, "chat")["status"]
        [pool] = status["graphs"][0]["pools"]
        assert pool["limits"]["requestLimit"]["origin"] == "tuned", status["tuning"]
        assert pool["inForce"]["status"] == "True", pool
        return len(graphs.pod_names(kube, "chat", "aggregated")) == 1

    await asyncio.to_thread(wait_until, in_force, "a step", timeout=600)
    await asyncio.to_thread(graphs.wait_for_condition, kube, graphs.POLICY, "chat")


async def measure_mended(load: Load) -> Json:
    for _ in range(10):  # A busy machine can make any ten seconds miss the objective.
        if (after := await load.measure(10, OBJECTIVE))["goodput"] > MENDED_GOODPUT:
            break
    return after
