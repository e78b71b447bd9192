"""Gives each limit of one pod its value and origin, and works out what to write."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dgd_admission.admission.ceilings import Ceiling, Ceilings
from dgd_admission.admission.dialects import (
    LEGACY_DEFAULT_QUEUE,
    LEGACY_MIN_QUEUE,
    LEGACY_NAMES,
    PER_RANK_NAMES,
    SGLANG_ROUNDS_UP_SINCE,
    VLLM_FLAG_SINCE,
    Defaults,
    Dialect,
    Runtime,
    runtime_for,
    stock_sglang_version,
    stock_vllm_version,
)
from dgd_admission.admission.hand_written import Written, written_limits
from dgd_admission.api.limits import (
    BUDGET,
    ENGINE_LIMITS,
    GATE_LIMITS,
    QUEUE,
    REQUEST,
    UNSET,
    WAITING,
    Limit,
    Limits,
    Origin,
    Resolved,
    counts_requests,
)
from dgd_admission.graph.model import Pod


@dataclass(frozen=True)
class Injection:
    """What is added to one pod template. The values are integers, so no text can be injected."""

    env: Mapping[str, int] = field(default_factory=dict)
    flags: Mapping[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.env or self.flags)


class Resolution:
    """The limits of one pod template. `wanted` is empty unless a policy governs the pool."""

    def __init__(
        self,
        pod: Pod,
        ranks: int | None,
        runtime: Runtime,
        wanted: Limits,
        ceilings: Ceilings,
        binds_unset: bool = False,
    ) -> None:
        """With `binds_unset`, the ceilings also apply to the limits that nobody sets."""
        self.pod = pod
        self.ranks = ranks
        self.runtime = runtime_for(runtime, pod.dynamo)
        self.dialect = self.runtime.dialect
        settings = pod.settings
        implied = settings.gates == 1 and runtime.gateways
        self.gates = settings.tokenizer_workers if implied else settings.gates
        """The processes in front of the engine. Each has its own gate, with the same limits."""
        self.wanted = wanted
        self.governs_gate = counts_requests(wanted)
        """False if no limit, or only a token budget, is wanted. The gate is then left alone."""
        self.ceilings = ceilings
        self.capped: dict[Limit, Ceiling] = {}
        """The derived, tuned and unset limits that would be higher without their ceiling."""
        self.written = written_limits(pod, self.dialect)
        self.sources: dict[Limit, Written] = {}
        """The hand-written setting behind each limit whose origin is the manifest."""
        self.limits = dict.fromkeys(Limit, UNSET)
        self._env: dict[str, int] = {}
        self._flags: dict[str, int] = {}

        for limit in ENGINE_LIMITS:
            self._resolve_engine_limit(limit)
            if binds_unset:
                self._bind_engine_limit(limit)
        self.capacity = self._capacity_per_rank()
        self.intended = self._intended_gate_limits()
        """The gate's limits before they are fitted to what the runtime supports."""
        for limit, resolved in self.intended.items():
            self.limits[limit] = self._express(limit, resolved, self.governs_gate)
        self._fill_in_defaults()
        for limit in GATE_LIMITS if binds_unset else ():
            self._bind_gate_limit(limit)
        self.injection = Injection(dict(sorted(self._env.items())), self._flags)

    def supports(self, limit: Limit) -> bool | None:
        """Whether the engine has the limit's flag. None if that needs an unknown version."""
        if limit not in self.pod.settings.flags:
            return False
        if limit not in VLLM_FLAG_SINCE:
            return True
        in_process = self.pod.engine is self.pod.gate
        version = stock_vllm_version(self.pod.engine.image)
        version = version or (self.runtime.vllm if in_process else None)
        return None if version is None else version >= VLLM_FLAG_SINCE[limit]

    def rounds_capacity_up(self) -> bool | None:
        """Whether SGLang gives each rank at least one sequence. None if its version is unknown."""
        version = stock_sglang_version(self.pod.engine.image)
        version = version or (self.runtime.sglang if self.pod.engine is self.pod.gate else None)
        return None if version is None else version >= SGLANG_ROUNDS_UP_SINCE

    def variable(self, limit: Limit) -> str | None:
        """The name under which this runtime reads one of the gate's limits."""
        return (LEGACY_NAMES if self.dialect == Dialect.LEGACY else PER_RANK_NAMES).get(limit)

    def can_write(self, limit: Limit) -> bool:
        """Whether a flag at the end of the engine's command is sure to take effect."""
        return self.pod.slot is not None and not self.pod.settings.overriding(limit)

    def _resolve_engine_limit(self, limit: Limit) -> None:
        if self.written[limit]:
            source = self.sources[limit] = self.written[limit][0]
            # A budget that was read from the mocker's file is itself the overriding value.
            overridden = self.pod.settings.overriding(limit) and not (
                limit == BUDGET and source.value.via
            )
            self.limits[limit] = Resolved(None if overridden else source.number, Origin.MANIFEST)
        elif (value := self.wanted.get(limit, UNSET).value) and self.can_write(limit):
            self.limits[limit] = self.wanted[limit]
            if self.supports(limit) is not False:
                self._flags[self.pod.settings.flags[limit]] = value
        elif limit == Limit.MAX_NUM_SEQS:
            self.limits[limit] = Resolved(self.pod.settings.default_capacity, Origin.DEFAULT)

    def _bind_engine_limit(self, limit: Limit) -> None:
        """Sets an unset limit to its ceiling, only if that lowers it: more could exhaust a GPU."""
        ceiling, (default, origin) = self.ceilings.get(limit), self.limits[limit]
        if not ceiling or origin != Origin.DEFAULT or self.pod.settings.hidden:
            return
        if limit == Limit.MAX_NUM_ACTIVE_SEQS:
            default = self.limits[Limit.MAX_NUM_SEQS].value
        lowers = limit == Limit.MAX_NUM_QUEUED_REQS or (default or 0) > ceiling.value
        if lowers and self.supports(limit) and self.can_write(limit):
            self.capped[limit] = ceiling
            self.limits[limit] = Resolved(ceiling.value, Origin.DERIVED)
            self._flags[self.pod.settings.flags[limit]] = ceiling.value

    def _bind_gate_limit(self, limit: Limit) -> None:
        """Replaces the runtime's default with the ceiling, if the ceiling is or may be lower."""
        ceiling, (default, origin) = self.ceilings.get(limit), self.limits[limit]
        if not ceiling or origin != Origin.DEFAULT:
            return
        request = self.limits[REQUEST]
        if limit == WAITING and request.value is not None:
            default = min(default or request.value, request.value)
        if limit == QUEUE and self.runtime.defaults == Defaults.LEGACY and request == UNSET:
            return  # That gate has no queue without a request limit.
        if default is None or default > ceiling.value:
            bound = self._express(limit, Resolved(ceiling.value, Origin.DERIVED), writes=True)
            if bound != UNSET:
                self.capped[limit], self.limits[limit] = ceiling, bound
                self._fill_in_defaults()

    def _capacity_per_rank(self) -> int | None:
        total = self.limits[Limit.MAX_NUM_SEQS].value
        if total is None or not self.pod.settings.shares_capacity:
            return total
        return max(total // self.ranks, 1) if self.ranks else None

    def _intended_gate_limits(self) -> dict[Limit, Resolved]:
        limits = {}
        for limit in GATE_LIMITS:
            if source := self._gate_source(limit):
                self.sources[limit] = source
                limits[limit] = Resolved(self._per_rank(source), Origin.MANIFEST)
            elif self.wanted.get(limit, UNSET).value is not None:
                limits[limit] = self._capped(limit, self.wanted[limit])
        if not self.governs_gate:
            return limits

        if REQUEST not in limits and (derived := self._derived_request_limit()):
            limits[REQUEST] = self._capped(REQUEST, Resolved(derived, Origin.DERIVED))
        if request := limits.get(REQUEST, UNSET).value:
            for limit, value in ((WAITING, request), (QUEUE, 2 * request)):
                if limit not in limits:
                    limits[limit] = self._capped(limit, Resolved(value, Origin.DERIVED))
        if not limits.keys() & {REQUEST, WAITING} and QUEUE not in self.sources:
            limits.pop(QUEUE, None)
        return {limit: limits[limit] for limit in GATE_LIMITS if limit in limits}

    def _capped(self, limit: Limit, resolved: Resolved) -> Resolved:
        """Lowers a value to its ceiling, except a policy's value, which gets an error instead."""
        ceiling = self.ceilings.get(limit)
        if (
            not ceiling
            or resolved.origin == Origin.POLICY
            or (resolved.value or 0) <= ceiling.value
        ):
            return resolved
        self.capped[limit] = ceiling
        return resolved._replace(value=ceiling.value)

    def _derived_request_limit(self) -> int | None:
        cap = self.limits[Limit.MAX_NUM_ACTIVE_SEQS].value
        source = self.sources.get(Limit.MAX_NUM_ACTIVE_SEQS)
        if cap is None and source and not source.unsets:
            return None
        runs = min((bound for bound in (cap, self.capacity) if bound), default=None)
        return max(runs // self.gates, 1) if runs and self.gates else None

    def _gate_source(self, limit: Limit) -> Written | None:
        # What a policy injects outranks `envFrom`, as any `env` entry does.
        governs = self.governs_gate
        found = [w for w in self.written[limit] if not (governs and w.value.is_imported)]
        if self.dialect == Dialect.LEGACY:
            found = [w for w in found if w.has_legacy_name] or (found if governs else [])
        return found[0] if found and self.dialect != Dialect.NONE else None

    def _per_rank(self, source: Written) -> int | None:
        if source.number is None or not source.has_legacy_name or self.dialect == Dialect.PER_RANK:
            return source.number
        return self._share(source.limit, source.number)

    def _share(self, limit: Limit, per_process: int) -> int | None:
        """One rank's share of a legacy limit."""
        if self.ranks is None:
            return None
        if limit == QUEUE:
            return max(per_process, LEGACY_MIN_QUEUE) // self.ranks
        return max(per_process // self.ranks, 1)

    def _express(self, limit: Limit, intended: Resolved, writes: bool) -> Resolved:
        """Writes a gate limit in the runtime's dialect, and returns what the pod then gets."""
        source, value = self.sources.get(limit), intended.value
        from_legacy_name = source is not None and source.has_legacy_name
        if self.dialect == Dialect.NONE:
            return UNSET
        if writes and value is not None:
            translate = from_legacy_name and self.dialect == Dialect.UNKNOWN
            if self.dialect != Dialect.LEGACY and (source is None or translate):
                self._env[PER_RANK_NAMES[limit]] = value
            if self.dialect != Dialect.PER_RANK:
                self._write_legacy(limit, value)
        if self.dialect != Dialect.LEGACY or from_legacy_name:
            return intended
        per_process = self._env.get(LEGACY_NAMES.get(limit, ""))
        if per_process is None:
            return UNSET
        return Resolved(self._share(limit, per_process), intended.origin)

    def _write_legacy(self, limit: Limit, value: int) -> None:
        if limit not in LEGACY_NAMES or self.ranks is None or self._has_legacy_name(limit):
            return
        if limit == REQUEST:
            self._env[LEGACY_NAMES[limit]] = value * self.ranks
        elif LEGACY_NAMES[REQUEST] in self._env or self._has_legacy_name(REQUEST):
            self._env[LEGACY_NAMES[limit]] = max(value * self.ranks, LEGACY_MIN_QUEUE)

    def _has_legacy_name(self, limit: Limit) -> bool:
        return any(w.has_legacy_name and not w.value.is_imported for w in self.written[limit])

    def _fill_in_defaults(self) -> None:
        defaults: dict[Limit, int | None] = {}
        if self.runtime.defaults == Defaults.FROM_CAPACITY and self.capacity:
            defaults = {REQUEST: self.capacity, WAITING: self.capacity, QUEUE: 2 * self.capacity}
        elif self.runtime.defaults == Defaults.UNLIMITED:
            defaults = {QUEUE: 0}
        elif self.runtime.defaults == Defaults.LEGACY and self.limits[REQUEST] != UNSET:
            defaults = {QUEUE: self._share(QUEUE, LEGACY_DEFAULT_QUEUE)}
        for limit, value in defaults.items():
            if self.limits[limit] == UNSET:
                self.limits[limit] = Resolved(value, Origin.DEFAULT)
