"""What 100 graphs under Live cost the operator, and whether a frontend that hangs delays others.

The API server and the operator are real. The frontends are mocks with pages of real size, each on
a loopback address of its own, behind pods whose status is written here.
"""

import argparse
import asyncio
import json
from ipaddress import IPv4Address

from dgd_admission.api.meta import Key
from dgd_admission.api.names import Json
from dgd_admission.clients.kube.api import Api, connect
from dgd_admission.clients.kube.kinds import CLUSTER_POLICY, DEPLOYMENT, POD
from e2e.bench.scale import NAMESPACE, Fleet
from e2e.cluster.control_plane import control_plane
from e2e.harness import graphs
from e2e.harness.local_operator import LocalOperator
from e2e.host.commands import HarnessError, say, step
from tests.support.frontend import MockFrontend

SECONDS = 60
_FIRST_ADDRESS = IPv4Address("127.77.0.1")


async def start_frontend(api: Api, graph: str, address: str) -> MockFrontend:
    selector = graphs.selector(graph, "frontend")
    [deployment] = await api.list(DEPLOYMENT, NAMESPACE, label_selector=selector)
    template, name = deployment["spec"]["template"], f"{deployment['metadata']['name']}-0"
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name}
    pod = POD.new(Key(NAMESPACE, name), spec=template["spec"])
    pod["metadata"] |= template["metadata"] | {"ownerReferences": [owner | {"controller": True}]}
    await api.create(pod)
    ready = [{"type": "Ready", "status": "True"}]
    status = {"phase": "Running", "podIP": address, "conditions": ready}
    mock = await MockFrontend().listen(address, 8000)
    await api.patch(POD, NAMESPACE, name, {"status": status}, "status")
    return mock


async def watch(fleet: Fleet, mocks: list[MockFrontend]) -> Json:
    cpu, writes, posts = fleet.cpu_seconds(), fleet.writes(), [len(m.posts) for m in mocks]
    await asyncio.sleep(SECONDS)
    used = fleet.cpu_seconds() - cpu
    made = [len(mock.posts) - before for mock, before in zip(mocks, posts, strict=True)]
    return {
        "cores": round(used / SECONDS, 3),
        "fewest_posts": min(made),
        # A busy machine drops ticks, which lowers `cores` but not the cost of one tick.
        "ms_per_post": round(1000 * used / sum(made), 2) if any(made) else None,
        "writes": await asyncio.to_thread(fleet.writes) - writes,
    }


async def measure(fleet: Fleet) -> Json:
    api = fleet.api
    with step(f"Creating {len(fleet.names)} DGDs under Live"):
        await fleet.create(tuning={"mode": "Live", "ttft": "1s", "itl": "100ms"})
        addresses = (str(_FIRST_ADDRESS + index) for index in range(len(fleet.names)))
        pairs = zip(fleet.names, addresses, strict=True)
        mocks = [await start_frontend(api, *pair) for pair in pairs]
        await asyncio.sleep(20)
        await fleet.settle()
    if not all(mock.posts for mock in mocks):
        raise HarnessError("some frontends got no thresholds")
    with step(f"Watching for {SECONDS} s"):
        figures = {"live": await watch(fleet, mocks)}
    with step("The same, while one frontend hangs"):
        mocks[0].hangs = True
        figures["one_hanging"] = await watch(fleet, mocks[1:])
        mocks[0].hangs = False
    with step("The same, with Live disabled"):
        spec = {"suspend": True, "tuning": {"mode": "Disabled"}}
        await api.patch(CLUSTER_POLICY, None, "all", {"spec": spec})
        await asyncio.sleep(20)
        figures["not_live"] = await watch(fleet, mocks)
    await asyncio.gather(*(mock.close() for mock in mocks))
    return figures


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=100)
    size = parser.parse_args().graphs
    with control_plane() as plane, LocalOperator(plane) as operator:
        async with connect(str(plane.kubeconfig)) as api:
            figures = await measure(Fleet(plane, operator, api, size))
    say(f"A graph that is served on time gets {SECONDS} posts in {SECONDS} s")
    print(json.dumps({"graphs": size, **figures}))


if __name__ == "__main__":
    asyncio.run(main())
