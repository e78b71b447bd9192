"""Whether the loops that must keep turning still do."""

import time
from collections.abc import Callable

UNREADY_AFTER = 60.0
"""Three watch timeouts. A replica this far behind should not answer for the others."""
DEAD_AFTER = 180.0


class Health:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._beats: dict[str, float] = {}
        self._watches: set[str] = set()
        self._last_outage = clock()

    def beat(self, loop: str) -> None:
        """The loop has made progress, and is expected to go on doing so."""
        self._beats[loop] = self._clock()

    def watch_beat(self, loop: str) -> None:
        """The beat of a loop that feeds the cache, whose silence also makes the replica unready."""
        self._watches.add(loop)
        self.beat(loop)

    def rest(self, loop: str) -> None:
        """Nothing is expected of the loop until its next beat."""
        self._beats.pop(loop, None)

    def outage(self) -> None:
        """The API server did not answer."""
        self._last_outage = self._clock()

    def watch_ages(self) -> dict[str, float]:
        return {loop: age for loop, age in self.ages().items() if loop in self._watches}

    def stale_watches(self) -> list[str]:
        return [loop for loop, age in self.watch_ages().items() if age > UNREADY_AFTER]

    def stalled(self) -> list[str]:
        """The loops that call for a restart.

        No restart mends the API server, and a crash loop's back-off would keep the webhook down
        for minutes after it came back. So time counts from the end of an outage.
        """
        if self._clock() - self._last_outage <= DEAD_AFTER:
            return []
        return [loop for loop, age in self.ages().items() if age > DEAD_AFTER]

    def ages(self) -> dict[str, float]:
        now = self._clock()
        return {loop: now - at for loop, at in self._beats.items()}
