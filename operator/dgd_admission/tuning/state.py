"""What the tuner remembers about a graph, stored in an annotation so that it outlasts a restart."""

import json
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, PositiveInt

from dgd_admission.api.limits import Limit
from dgd_admission.api.names import TUNER_STATE_ANNOTATION
from dgd_admission.api.stored import Stored
from dgd_admission.api.tuning_status import LastStep
from dgd_admission.tuning.queueing.points import Point, TrafficShape
from dgd_admission.tuning.subject import GateLimits


def _plausible(points: tuple[Point, ...]) -> tuple[Point, ...]:
    if not all(min(point) >= 0 and point.load and point.first for point in points):
        raise ValueError("not a measurement")
    return points


class Before(Stored):
    """The limits and results before a step whose outcome has not been checked yet."""

    tuned: str
    goodput: float
    offered: PositiveFloat
    replicas: dict[str, PositiveInt] = {}  # noqa: RUF012


class TunerState(Stored):
    last_step: LastStep | None = None
    before: Before | None = None
    engines: str = ""
    lengths: tuple[PositiveFloat, PositiveFloat] | None = None
    """`before` and the fields below are valid only for these lengths and these `engines`."""
    points: dict[str, Annotated[tuple[Point, ...], AfterValidator(_plausible)]] = {}  # noqa: RUF012
    undone: tuple[dict[str, GateLimits], ...] = ()
    """Limits that were tried and made things worse."""
    steps: NonNegativeInt = 0
    """The consecutive steps on traffic of this shape."""

    @classmethod
    def read(cls, annotations: Mapping[str, str], reported: LastStep | None = None) -> Self:
        """Reads the state. `reported` is the last step in the policy's status; the later wins."""
        # Everything in a damaged state can be measured again.
        state = cls.from_text(annotations.get(TUNER_STATE_ANNOTATION, "{}")) or cls()
        if reported and not (state.last_step and state.last_step.time >= reported.time):
            return state.model_copy(update={"last_step": reported, "before": None})
        return state

    def text(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)

    def valid_for(self, shape: TrafficShape, engines: str) -> "TunerState":
        """Drops the evidence if it comes from other workers or from traffic of another shape."""
        if (
            self.engines == engines
            and self.lengths
            and TrafficShape(*self.lengths).resembles(shape)
        ):
            return self
        return TunerState(last_step=self.last_step, engines=engines, lengths=shape)


def tuned_text(gates: Mapping[str, GateLimits]) -> str:
    """Returns the value of `TUNED_ANNOTATION` for these limits."""
    pools = {
        component: {
            Limit.REQUEST_LIMIT: gate.request,
            Limit.WAITING_LIMIT: gate.request,
            Limit.QUEUE_LIMIT: gate.queue,
        }
        for component, gate in gates.items()
    }
    return json.dumps(pools, sort_keys=True, separators=(",", ":"))
