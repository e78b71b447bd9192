"""Known exceptions to the invariants. Each has one cause, covers one graph, and is counted."""

from collections import Counter

UNHEARD = "no webhook answered a write that changed the graph's policies"
RACED = "a write crossed another change of the graph, which a watch had yet to bring"
LOST_EVENT = "the event that announces a measurement or a step could not be written"
LOST_RECORD = "a frontend's record was damaged, so it waits for its policy file"
STRANDED = "a prefill or decode pod went from a Dynamo namespace that can get no partner"
UNBLOCKED = "Audit called off limits that held up or hid other changes, which then went ahead"
UNRECORDED = "a policy turned to Audit before the failing operator could put it into force"
CAUSES = (UNHEARD, RACED, LOST_EVENT, LOST_RECORD, STRANDED, UNBLOCKED, UNRECORDED)


class Excuses:
    def __init__(self):
        self.used = Counter()
        self._open = set()

    def open(self, cause, graph):
        self._open.add((cause, graph))

    def close(self, graph, *causes):
        self._open -= {(cause, graph) for cause in causes}

    def covers(self, graph, *causes):
        """Whether an open excuse applies. This counts a use, so call it only for a violation."""
        cause = next((cause for cause in causes if (cause, graph) in self._open), None)
        if cause:
            self.use(cause)
        return bool(cause)

    def use(self, cause):
        self.used[cause] += 1
