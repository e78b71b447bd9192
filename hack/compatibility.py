"""The tables of the compatibility page, read from the table that the rules use."""

from collections.abc import Iterable, Sequence

from dgd_admission.admission import dialects
from dgd_admission.admission.dialects import Dialect, Runtime
from dgd_admission.api.limits import ENGINE_LIMITS, GATE_LIMITS
from dgd_admission.engines import Backend
from dgd_admission.engines.programs import read_engine
from dgd_admission.engines.settings import Launch


def render() -> str:
    nightlies = (row for row in dialects.NIGHTLIES.values() if row.dialect != Dialect.UNKNOWN)
    versions = _table(
        ("Dynamo", "Dialect", "With no limit set", "Assumed engine", "Evidence"),
        map(_version, (*dialects.RELEASES.values(), *nightlies)),
    )
    variables = _table(
        ("Limit", "`per-rank`", "`legacy`, counted per process"),
        (
            (
                _code(limit),
                _code(dialects.PER_RANK_NAMES[limit]),
                _code(dialects.LEGACY_NAMES.get(limit)),
            )
            for limit in GATE_LIMITS
        ),
    )
    engines = {
        backend: read_engine(backend, Launch((), {}, lambda _: None)).flags
        for backend in Backend
        if backend != Backend.UNKNOWN
    }
    flags = _table(
        ("Limit", *map(_code, engines)),
        (
            (_code(limit), *(_code(own.get(limit)) for own in engines.values()))
            for limit in ENGINE_LIMITS
        ),
    )
    since = "".join(
        f"- `{engines[Backend.VLLM][limit]}` needs vLLM {major}.{minor} or later.\n"
        for limit, (major, minor) in dialects.VLLM_FLAG_SINCE.items()
    )
    features = _table(
        ("From Dynamo", "What changes"),
        (
            (dialects.version_text(each.since), each.text[0].upper() + each.text[1:])
            for each in dialects.Feature
        ),
    )
    return (
        f"\n## Versions\n\n{versions}\n"
        f"Any other nightly of 1.6.0 is `unknown`. "
        f"The bundled engine is {dialects.BUNDLED_VERSION}.\n\n"
        f"## Variables\n\n{variables}\n"
        f"The `per-rank` gate also reads the legacy names, and counts them per rank. It reads\n"
        f"`{dialects.WAITING_ALIAS}` for the waiting limit.\n\n"
        f"## Engine flags\n\n{flags}\n{since}\n"
        f"## What Live needs\n\n{features}\n"
    )


def _version(row: Runtime) -> tuple[str, ...]:
    vllm = "vLLM {}.{}".format(*row.vllm) if row.vllm else "not known"
    return row.versions, _code(row.dialect), row.defaults, vllm, row.evidence


def _code(text: str | None) -> str:
    return f"`{text}`" if text else "none"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
