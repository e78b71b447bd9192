"""Reads one container: its environment, its files and the programs that it starts."""

import posixpath
import re
from collections.abc import Sequence
from functools import partial

from dgd_admission.engines import Backend
from dgd_admission.engines.flags import limit_flags_in
from dgd_admission.engines.programs import Program, ProgramKind
from dgd_admission.engines.settings import Launch
from dgd_admission.engines.values import UNKNOWN, Value
from dgd_admission.graph.budget import Budget
from dgd_admission.graph.command import CommandReader, Process, Start
from dgd_admission.graph.env import expand, lookup_in, read_env
from dgd_admission.graph.fields import Field
from dgd_admission.graph.model import ConfigMaps, Container, Slot
from dgd_admission.graph.other_programs import Runs, what_runs
from dgd_admission.graph.shapes import ContainerSpec
from dgd_admission.graph.shell.scope import Scope

_LIMIT_WORD = re.compile("max|limit|chunked")


class ContainerReader:
    def __init__(
        self,
        spec: ContainerSpec,
        pod: Field,
        config_maps: ConfigMaps,
        budget: Budget,
        default_command: Sequence[str] = (),
    ) -> None:
        self.name = spec.name
        self._fields = fields = spec.fields
        self.image = fields.at("image").text() or None
        self._pod = pod
        self._config_maps = config_maps
        budget.path = fields.path
        self._env = read_env(spec.env_lists, fields.at("envFrom"), config_maps, budget)
        self._values = self._env.values()

        command, args = fields.at("command"), fields.at("args")
        lookup = lookup_in(self._values)
        words = [expand(_argument(item), lookup, budget) for item in command.items() + args.items()]
        budget.spend(1 + len(words))
        self.has_command = bool(command.raw)
        self.is_blank = not words
        if words and not self.has_command:
            words[:0] = [Value(text, command.path) for text in default_command]
        scope = Scope(
            variables={name: (value.text,) for name, value in self._values.items()},
            exported=set(self._values),
            directory=fields.at("workingDir").text() or UNKNOWN,
            incomplete=bool(self._env.unread),
        )
        self._process = Process(words, scope, {}, _slot(words))
        self._reader = CommandReader(self._values, self._mounted, budget)
        self._reader.follow(self._process)
        self.faults = tuple(self._reader.faults)

    def starts(self, *kinds: ProgramKind) -> list[Start]:
        return [start for start in self._reader.starts if start.program.kind in kinds]

    def runs(self) -> Runs:
        """Classifies what a container runs, if it is not known to start Dynamo's frontend."""
        mounts = self._fields.at("volumeMounts").items()
        points = tuple(f"{posixpath.normpath(m.at('mountPath').text())}/" for m in mounts)

        def is_mounted(process: Process, file: str) -> bool:
            path = process.scope.absolute(file)
            return f"{path}/".startswith(points) or bool(points and UNKNOWN in path)

        unknown = self._reader.unknown
        found = {what_runs(each.words, partial(is_mounted, each)) for each in unknown}
        found |= {Runs.KNOWN_PROGRAM} if self._reader.starts else set()
        return next((runs for runs in Runs if runs in found), Runs.MAYBE_FRONTEND)

    def entrypoint_start(self, backend: Backend) -> Start:
        """Treats the arguments as those of a stock engine that is the image's entrypoint."""
        return Start(Program(ProgramKind.STOCK, backend, 0), self._process)

    def launch(self, start: Start | None, node_gpus: int | None = 0) -> Launch:
        process = start.process if start else self._process
        return Launch(
            args=start.args if start else (),
            env={**self._values, **process.set_here},
            read_file=partial(self._reader.read_file, process.scope),
            stock=start is not None and start.program.kind == ProgramKind.STOCK,
            node_gpus=node_gpus,
        )

    def container(self) -> Container:
        """Returns the container, with the environment of its worker or else its first program."""
        env = dict(self._env.settings)
        starts = self.starts(ProgramKind.WORKER, ProgramKind.SIDECAR) or self._reader.starts[:1]
        for name in {name for start in starts for name in start.process.set_here}:
            first, *others = (start.process.set_here.get(name) for start in starts)
            if first is None or any(other is None or other.text != first.text for other in others):
                first = Value(UNKNOWN, self._process.words[-1].path, f"{name}=...")
            env[name] = (first, *env.get(name, ()))
        gateless = self.starts(ProgramKind.FRONTEND, ProgramKind.SERVICE)
        words = [*(word for start in gateless for word in start.args), *self._reader.unclaimed]
        return Container(
            self.name,
            self._fields.path,
            self.image,
            env,
            self._env.unread,
            tuple(self._reader.unpassed),
            tuple(limit_flags_in(word for word in words if _LIMIT_WORD.search(word.text))),
        )

    def _mounted(self, path: str) -> str | None:
        """The text of a file that a ConfigMap of the input provides."""
        if not self._config_maps:
            return None
        mounts = {
            posixpath.normpath(mount.at("mountPath").text()): mount
            for mount in self._fields.at("volumeMounts").items()
        }
        point = max((p for p in mounts if f"{path}/".startswith(f"{p}/")), key=len, default=None)
        if point is None:
            return None
        inside = (mounts[point].at("subPath").text() + path.removeprefix(point)).strip("/")
        for volume in self._pod.at("volumes").items():
            if volume.at("name").text() == mounts[point].at("name").text():
                sources = [volume, *volume.at("projected", "sources").items()]
                texts = (self._projected(source.at("configMap"), inside) for source in sources)
                return next((text for text in texts if text is not None), None)
        return None

    def _projected(self, source: Field, path: str) -> str | None:
        keys = {
            item.at("path").text(): item.at("key").text() for item in source.at("items").items()
        }
        data = self._config_maps.get(source.at("name").text(), {})
        text = data.get(keys.get(path, "") if keys else path)
        return text if isinstance(text, str) else None


def _argument(item: Field) -> Value:
    if isinstance(item.raw, dict):  # An unquoted `{{ placeholder }}` or JSON reads as a mapping.
        return Value(UNKNOWN, item.path, "{...}")
    return item.value()


def _slot(words: Sequence[Value]) -> Slot | None:
    """Returns the slot after the last argument, which is in either `command` or `args`."""
    if not words:
        return None
    *path, index = words[-1].path
    return Slot(tuple(path), int(index) + 1)
