"""What `Retry-After` does for the `openai` client, under a passing and a lasting overload."""

import argparse
import asyncio
import json

from dgd_admission.api.names import Json
from dgd_admission.standalone.guard import RETRY_AFTER
from e2e.host import dynamo
from e2e.rig import cells, guard
from e2e.rig.retries import Arm, Overload

WAITS = (range(1, 2), range(2, 7), range(3, 11), range(5, 16), RETRY_AFTER)
ARMS = {
    "no retries": Arm(range(0), retries=0),
    "no header": Arm(range(0)),
    **{f"{wait[0]} to {wait[-1]} s": Arm(wait) for wait in WAITS},
}


async def measure(seed: int) -> Json:
    arms = tuple(ARMS.items())
    overloads = {
        "passing": Overload(load=3, seconds=5, calm_seconds=30, arms=arms, seed=seed),
        "lasting": Overload(load=2, seconds=45, calm_seconds=0, arms=arms, seed=seed),
    }
    results = await asyncio.gather(*map(cells.run_isolated, overloads.values()))
    return dict(zip(overloads, results, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the arrivals")
    seed = parser.parse_args().seed
    dynamo.python()
    dynamo.model()
    guard.install()
    print(json.dumps(asyncio.run(measure(seed))))


if __name__ == "__main__":
    main()
