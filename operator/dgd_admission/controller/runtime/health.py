"""Tracks the heartbeats of the operator's loops, for the liveness and readiness probes."""

import time
from collections.abc import Callable

UNREADY_AFTER = 60.0
"""Three watch timeouts. A replica whose cache is this stale should not answer webhooks."""
DEAD_AFTER = 180.0


class LoopHealth:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._beats: dict[str, float] = {}
        self._watches: set[str] = set()
        self._last_outage = clock()

    def beat(self, loop: str) -> None:
        """Records that the loop has made progress, and expects further beats from it."""
        self._beats[loop] = self._clock()

    def watch_beat(self, loop: str) -> None:
        """Records a beat of a loop that feeds the cache. Its silence also fails readiness."""
        self._watches.add(loop)
        self.beat(loop)

    def rest(self, loop: str) -> None:
        """Stops monitoring the loop until its next beat."""
        self._beats.pop(loop, None)

    def outage(self) -> None:
        """Records that the API server did not answer."""
        self._last_outage = self._clock()

    def watch_ages(self) -> dict[str, float]:
        return {loop: age for loop, age in self.ages().items() if loop in self._watches}

    def stale_watches(self) -> list[str]:
        return [loop for loop, age in self.watch_ages().items() if age > UNREADY_AFTER]

    def stalled(self) -> list[str]:
        """Returns the loops that have been silent for so long that the pod should restart.

        A restart cannot fix the API server, and a crash loop's back-off would keep the webhook down
        for minutes after an outage. So the time counts from the end of the last outage.
        """
        if self._clock() - self._last_outage <= DEAD_AFTER:
            return []
        return [loop for loop, age in self.ages().items() if age > DEAD_AFTER]

    def ages(self) -> dict[str, float]:
        now = self._clock()
        return {loop: now - at for loop, at in self._beats.items()}
