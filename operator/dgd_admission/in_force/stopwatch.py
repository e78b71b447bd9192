"""How long a state has lasted, by the times at which we saw it. A node's clock may be far off."""

from collections.abc import Hashable
from datetime import datetime


class Stopwatch:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self.date = now
        """For comparing with the API server's times. `now` may be of any clock."""
        self._started = now
        self._seen: dict[Hashable, datetime] = {}
        self._earlier: dict[Hashable, datetime] = {}

    def lap(self, now: datetime) -> None:
        """Begin another look. A state that the last one did not ask about has ended."""
        self.now, self._earlier, self._seen = now, self._seen, {}

    def seconds(self, state: Hashable) -> float:
        since = self._seen.setdefault(state, self._earlier.get(state, self.now))
        return (self.now - since).total_seconds()

    def inherited(self, state: Hashable) -> bool:
        """Whether the very first look found it, so that it may have lasted any time."""
        self.seconds(state)
        return self._seen[state] == self._started
