"""The status of a policy, and that of a DGD in standalone mode."""

from typing import Literal

from pydantic import Field

from dgd_admission.api.names import MANAGER
from dgd_admission.api.stored import Stored
from dgd_admission.api.tuning_status import TuningStatus

MAX_GRAPHS = 20
MAX_FINDINGS = 10

Truth = Literal["True", "False", "Unknown"]


class Verdict(Stored):
    """An answer with its cause."""

    status: Truth = Field(description="`True`, `False` or `Unknown`.")
    reason: str = Field(description="The cause, as one word.")
    message: str = Field(default="", description="The cause, and what to do, for people.")


class Condition(Verdict):
    """A Kubernetes condition."""

    type: str = Field(description="`Ready`, `Reconciling`, `Stalled`, `InForce` or `Tuning`.")
    observed_generation: int = Field(description="The generation that it describes.")
    last_transition_time: str = Field(description="When `status` last changed.")


class LimitStatus(Stored):
    """One limit of a pool."""

    value: int | None = Field(default=None, description="Absent where unknown or unlimited.")
    origin: str = Field(description="`manifest`, `tuned`, `policy`, `derived` or `default`.")


class Progress(Stored):
    """How far a pool's pods are from what is wanted."""

    reason: str = Field(description="Where the pool stands, as one word.")
    message: str = Field(default="", description="What it waits for, or what went wrong.")
    replicas: int = Field(description="Pods wanted.")
    updated: int = Field(description="Serving pods that have the wanted spec and limits.")
    serving: int = Field(description="Serving pods of any revision.")


class PoolStatus(Stored):
    """A worker pool's limits, and whether its pods run with them."""

    component: str = Field(description="The component's name in the DGD.")
    role: str = Field(description="`prefill`, `decode`, `aggregated` or `encode`.")
    dialect: str = Field(description="Which gate variables the runtime reads.")
    policy: str | None = Field(default=None, description="The policy that gives it its limits.")
    limits: dict[str, LimitStatus] = Field(description="The limits that pods are given.")
    pending_limits: dict[str, LimitStatus] | None = Field(
        default=None, description="The limits that the policy asks for, while they are held back."
    )
    rollout: Progress | None = Field(default=None, description="The state of the pool's pods.")
    in_force: Verdict = Field(description="Whether the workers report these limits.")
    image_digests: tuple[str, ...] = Field(
        default=(), description="The images that the ready workers run."
    )
    reported_capacity: int | None = Field(
        default=None, description="The lowest `max_num_seqs` that a worker registered, per rank."
    )


class GraphStatus(Stored):
    """The result for one DGD."""

    name: str = Field(description="The DGD's name.")
    observed_generation: int = Field(default=0, description="The DGD's generation.")
    policy: str | None = Field(default=None, description="The policy that governs it.")
    policy_generation: int | None = Field(default=None, description="That policy's generation.")
    reason: str = Field(description="Where the graph stands, as one word.")
    message: str = Field(default="", description="The same, for people.")
    pools: tuple[PoolStatus, ...] = Field(default=(), description="Its worker pools.")
    findings: tuple[str, ...] = Field(
        default=(), description=f"The first {MAX_FINDINGS} findings, errors first."
    )


class Summary(Stored):
    """The gist, for `kubectl get`."""

    graphs: str = Field(description="Ready DGDs out of the targeted ones, such as `2/3`.")
    limits: str = Field(description="Request, waiting and queue limits by pool.")


class PolicyStatus(Stored):
    """What the policy has brought about."""

    observed_generation: int = Field(description="The generation that this status describes.")
    conditions: tuple[Condition, ...] = Field(default=(), description="As kstatus defines them.")
    summary: Summary | None = Field(default=None, description="The gist, for `kubectl get`.")
    graphs: tuple[GraphStatus, ...] = Field(
        default=(), description=f"Up to {MAX_GRAPHS} targeted DGDs, those in trouble first."
    )
    tuning: TuningStatus | None = Field(default=None, description="What the tuner advises.")


class ComponentStatus(Stored):
    """A component's pods, under the names that NVIDIA's operator uses."""

    replicas: int = Field(description="Pods wanted.")
    updated_replicas: int = Field(description="Serving pods of the wanted revision.")
    ready_replicas: int = Field(description="Serving pods of any revision.")


class DgdStatus(Stored):
    """The status of a DGD whose pods we run."""

    managed_by: str = Field(default=MANAGER, description="The operator that runs the pods.")
    state: Literal["pending", "successful", "failed"] = Field(description="The gist.")
    observed_generation: int = Field(description="The generation that this status describes.")
    conditions: tuple[Condition, ...] = Field(default=(), description="As kstatus defines them.")
    components: dict[str, ComponentStatus] = Field(default={}, description="Pods by component.")
    admission: GraphStatus | None = Field(default=None, description="The limits of each pool.")
