"""Measures how long a state has lasted by our own clock, since a node's clock may be far off."""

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
        """Begins a new observation. A state that the last one did not ask about has ended."""
        self.now, self._earlier, self._seen = now, self._seen, {}

    def seconds(self, state: Hashable) -> float:
        since = self._seen.setdefault(state, self._earlier.get(state, self.now))
        return (self.now - since).total_seconds()

    def inherited(self, state: Hashable) -> bool:
        """Whether the first observation already found the state, so that its age is unknown."""
        self.seconds(state)
        return self._seen[state] == self._started
