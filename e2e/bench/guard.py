"""Checks the guard before real Dynamo, and measures what it adds to the first token."""

import asyncio
import json
import sys

from dgd_admission.api.names import Json
from e2e.host import dynamo
from e2e.rig import cells, guard
from e2e.rig.guard_trial import Trial

MOST_ADDED_MS = 2


def holds(result: Json) -> bool:
    admin = result["admin"]
    return bool(
        all(added["median"] < MOST_ADDED_MS for added in result["added_ms"].values())
        and None not in result["cancelled_after_ms"].values()
        and admin["answered_without_guard"]
        and not (admin["answered"] or admin["changed"])
    )


def main() -> int:
    versions = (dynamo.NIGHTLY, dynamo.LEGACY)
    guard.install()
    dynamo.model()
    for version in versions:
        dynamo.python(version)
    results = {version: asyncio.run(cells.run_isolated(Trial(version))) for version in versions}
    print(json.dumps(results))
    return int(not all(map(holds, results.values())))


if __name__ == "__main__":
    sys.exit(main())
