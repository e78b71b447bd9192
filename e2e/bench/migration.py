"""What a migration limit costs under overload. Rendered frontends have Dynamo's default, 0."""

import argparse
import asyncio
import json
from dataclasses import replace

from dgd_admission.api.names import Json
from e2e.rig import cells
from e2e.rig.fixed import Fixed
from e2e.rig.rigs import DISAGGREGATED, TWO_REPLICAS, Workers
from e2e.rig.traffic import Objective

MIGRATION_LIMITS = (0, 1, 3, 8)
_KV = replace(DISAGGREGATED, name="disaggregated-kv", router="kv")
_THREE = replace(
    DISAGGREGATED,
    name="three-decode-replicas",
    pools=(DISAGGREGATED.pools[0], Workers("decode", speedup=0.125, blocks=1280, replicas=3)),
    objective=Objective(ttft=1.0, itl=0.125),
)
_TWO = replace(TWO_REPLICAS, traffic=replace(TWO_REPLICAS.traffic, rate=10.5))
CASES = {
    "one decode replica rejects": (DISAGGREGATED, {"decode": (24, 0)}),
    "three decode replicas reject": (_THREE, {"decode": (12, 0)}),
    "prefill rejects, round-robin": (DISAGGREGATED, {"prefill": (4, 2), "decode": (28, 2)}),
    "prefill rejects, kv router": (_KV, {"prefill": (2, 2), "decode": (28, 2)}),
    "two aggregated replicas reject": (_TWO, {"aggregated": (12, 1)}),
}


async def measure(runner: cells.Runner, case: str, limit: int) -> Json:
    result = await runner.result(Fixed(*CASES[case], migration_limit=limit))
    admitted = result["admitted"]
    prefills = admitted["prefill"] / admitted["decode"] if "prefill" in admitted else 1.0
    figures = {key: result[key] for key in ("goodput", "rejected", "failed", "ttft_p95", "lag_p99")}
    return {"case": case, "migration_limit": limit, **figures, "prefills_per_answer": prefills}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cells.add_arguments(parser)
    args = parser.parse_args()
    runner = cells.Runner(args.jobs, args.resume)
    rows = await asyncio.gather(
        *(measure(runner, case, limit) for case in CASES for limit in MIGRATION_LIMITS)
    )
    for row in rows:
        print(
            "{case:32} migration {migration_limit}  goodput {goodput:5.2f}/s  "
            "529 {rejected:4.0%}  other errors {failed:4.0%}  p95 TTFT {ttft_p95:5.2f} s  "
            "prefills per answer {prefills_per_answer:4.2f}  lag {lag_p99:.3f} s".format(**row)
        )
    print(json.dumps({"runs": rows}))


if __name__ == "__main__":
    asyncio.run(main())
