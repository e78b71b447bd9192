"""Finds the gate and the engine among the containers of a pod template."""

import re
from dataclasses import replace

from dgd_admission.api.limits import Limit
from dgd_admission.engines import Backend
from dgd_admission.engines.dynamo import FrontendSettings, read_frontend, read_worker
from dgd_admission.engines.programs import ProgramKind, read_engine, sidecar_role
from dgd_admission.engines.settings import EngineSettings, Fault, Launch
from dgd_admission.engines.thresholds import ThresholdSettings, read_thresholds
from dgd_admission.engines.token_budget import BudgetTerms
from dgd_admission.engines.values import UNKNOWN, Setting
from dgd_admission.graph.budget import Budget
from dgd_admission.graph.command import Start
from dgd_admission.graph.containers import ContainerReader
from dgd_admission.graph.model import ConfigMaps, Container, Pod, Slot
from dgd_admission.graph.other_programs import Runs
from dgd_admission.graph.shapes import RUNTIME, Template

_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


class PodReader:
    def __init__(
        self, template: Template, component_type: str, config_maps: ConfigMaps, budget: Budget
    ) -> None:
        self.template = template
        main, *others = template.containers
        # What NVIDIA's operator runs where a DGD gives `args` alone.
        default = ["python3"] if component_type == "frontend" else ["/bin/sh", "-c"]
        if template.has_runtime_sidecar:
            default = []
        self._main = ContainerReader(main, template.pod, config_maps, budget, default)
        self._all = [
            self._main,
            *(ContainerReader(c, template.pod, config_maps, budget) for c in others),
        ]

    def running(self, *kinds: ProgramKind) -> ContainerReader | None:
        return next((container for container in self._all if container.starts(*kinds)), None)

    def main_runs(self, kind: ProgramKind) -> bool:
        return bool(self._main.starts(kind))

    def containers(self) -> tuple[Container, ...]:
        return tuple(container.container() for container in self._all)

    def frontend(self, declared: bool) -> FrontendSettings:
        """Reads the pod's frontend. A `declared` frontend with no command runs Dynamo's default."""
        if frontend := self.running(ProgramKind.FRONTEND):
            return read_frontend(frontend.launch(frontend.starts(ProgramKind.FRONTEND)[0]))
        if declared and not self._main.has_command:
            return read_frontend(self._main.launch(None))
        return FrontendSettings()

    def thresholds(self, declared: bool) -> tuple[ThresholdSettings, ...]:
        if frontend := self.running(ProgramKind.FRONTEND):
            starts = frontend.starts(ProgramKind.FRONTEND)
            return tuple(read_thresholds(frontend.launch(start)) for start in starts)
        return (read_thresholds(self._main.launch(None)),) if declared else ()

    def runs(self) -> Runs | None:
        """Classifies what `main` runs, or returns None if the pod runs Dynamo's frontend."""
        is_frontend = self.running(ProgramKind.FRONTEND) or self._main.is_blank
        return None if is_frontend else self._main.runs()

    def pod(self, framework: Backend, node_gpus: int | None) -> Pod:
        """Reads a worker's pod. The DGD's `framework` is the backend if there is no command."""
        named = {container.name: container for container in self._all}
        runtime = named[RUNTIME] if self.template.has_runtime_sidecar else None
        gate = self.running(ProgramKind.WORKER, ProgramKind.SIDECAR) or runtime or self._main
        sidecar = next(iter(gate.starts(ProgramKind.SIDECAR)), None)
        backend = framework if gate.is_blank or gate is runtime else Backend.UNKNOWN
        backend = sidecar.program.backend if sidecar else backend
        engine, starts = self._engine(gate, backend)
        if starts and starts[0].program.backend != Backend.UNKNOWN:
            backend = starts[0].program.backend

        readings = [_settings(backend, engine.launch(s, node_gpus), s) for s in starts]
        settings = _agreed(readings)
        role = sidecar_role(gate.launch(sidecar)) if sidecar or gate is runtime else None
        containers = dict(zip(self._all, self.containers(), strict=True))
        slot, why_no_slot = _slot(starts if backend != Backend.UNKNOWN else [])
        own = next(iter(gate.starts(ProgramKind.WORKER)), sidecar)
        return Pod(
            role_name=self.template.role_name,
            gate=containers[gate],
            engine=containers[engine],
            others=tuple(found for reader, found in containers.items() if reader is not gate),
            backend=backend,
            settings=replace(
                settings, role=role or settings.role, faults=settings.faults + engine.faults
            ),
            dynamo=read_worker(
                gate.launch(own), Backend.UNKNOWN if sidecar else backend, own and own.program
            ),
            slot=slot,
            why_no_slot=why_no_slot,
        )

    def _engine(
        self, gate: ContainerReader, backend: Backend
    ) -> tuple[ContainerReader, list[Start]]:
        if workers := gate.starts(ProgramKind.WORKER):
            return gate, workers
        if stock := self.running(ProgramKind.STOCK):
            return stock, stock.starts(ProgramKind.STOCK)
        for other in self._all if backend != Backend.UNKNOWN else ():
            is_engine = other is self._main or backend in (other.image or "")
            if is_engine and other is not gate and not (other.has_command or other.is_blank):
                return other, [other.entrypoint_start(backend)]
        return self._main, []


def _settings(backend: Backend, launch: Launch, start: Start) -> EngineSettings:
    settings = read_engine(backend, launch)
    if start.process.depth:
        return settings
    # With no shell, `$NAME` of a variable that the container defines is a typo, not a placeholder.
    faults = tuple(
        Fault(flag, f"gets the text {flag.value}, which no shell expands", f"write $({name[1]})")
        for flags in settings.limits.values()
        for flag in flags[:1]
        if (name := _VARIABLE.fullmatch(flag.value.text))
        and flag.name.startswith("--")
        and name[1] in launch.env
        and launch.env[name[1]].known
    )
    return replace(settings, faults=settings.faults + faults) if faults else settings


def _agreed(readings: list[EngineSettings]) -> EngineSettings:
    """Merges the readings of a script's engine commands. What differs between them is unknown."""
    if len(readings) < 2:
        return readings[0] if readings else EngineSettings()
    one = readings[0]

    def limit(name: Limit) -> tuple[Setting, ...]:
        winners = [reading.limits.get(name, ())[:1] for reading in readings]
        if len({tuple(flag.value.text for flag in winner) for winner in winners}) == 1:
            return one.limits.get(name, ())
        flag = next(winner[0] for winner in winners if winner)
        return (Setting(flag.name, flag.value._replace(text=UNKNOWN, written="several values")),)

    return replace(
        one,
        limits={name: limit(name) for name in Limit},
        ranks=one.ranks if len({reading.ranks for reading in readings}) == 1 else None,
        role=one.role if len({reading.role for reading in readings}) == 1 else None,
        model_name=one.model_name if len({each.model_name for each in readings}) == 1 else None,
        budget=one.budget
        if len({reading.budget for reading in readings}) == 1
        else BudgetTerms(chunks=None, shared_by=None),
        faults=tuple(fault for reading in readings for fault in reading.faults),
    )


def _slot(starts: list[Start]) -> tuple[Slot | None, str]:
    if not starts:
        return None, "the command starts no engine that is known"
    if len(starts) > 1:
        return None, "the script starts the engine in more than one place"
    if any(arg.text == "--" for arg in starts[0].args):
        return None, "the engine's arguments contain `--`"
    if starts[0].process.slot is None:
        return None, "the engine's command is not written out in a script that can be edited"
    return starts[0].process.slot, ""
