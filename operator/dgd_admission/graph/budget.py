"""Bounds the work that one DGD may cause, so that a refusal comes quickly and needs no clock."""

from typing import NoReturn

from dgd_admission.api.meta import FieldPath
from dgd_admission.graph.model import GraphError

MAX_SCRIPT = 64 * 1024
MAX_DEPTH = 64
MAX_STEPS = 100_000
"""A step is about one command, word or variable."""
_CHARACTERS_PER_STEP = 256


class Budget:
    def __init__(self) -> None:
        self.path: FieldPath = ()
        """The field that is being read, which an error points at."""
        self._left = MAX_STEPS

    @property
    def exhausted(self) -> bool:
        return self._left < 0

    def charge(self, steps: int) -> None:
        """Counts work where no exception may be raised; the next `spend` refuses."""
        self._left -= steps

    def spend(self, steps: int, characters: int = 0) -> None:
        self.charge(steps + characters // _CHARACTERS_PER_STEP)
        if self.exhausted:
            self._refuse(f"the DGD's commands and variables take over {MAX_STEPS} steps to follow")

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._refuse(f"the script is nested more than {MAX_DEPTH} levels deep")

    def check_length(self, script: str) -> None:
        if len(script) > MAX_SCRIPT:
            self._refuse(f"the script is longer than {MAX_SCRIPT // 1024} KiB")

    def _refuse(self, problem: str) -> NoReturn:
        raise GraphError(self.path, f"{problem}; move the logic to a file in the image")
