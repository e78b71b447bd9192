"""Rules about how limits are written: values, duplicates and what cannot be read."""

from collections.abc import Iterator

from dgd_admission.admission.dialects import GATE_VARIABLES, LEGACY_MIN_QUEUE, Dialect
from dgd_admission.admission.findings import Finding, Rule
from dgd_admission.admission.hand_written import Written, minimum
from dgd_admission.admission.rules.case import Case
from dgd_admission.api.limits import Limit, Origin
from dgd_admission.api.meta import format_path


def invalid_limit(case: Case) -> Iterator[Finding]:
    for limit, settings in case.resolution.written.items():
        for index, written in enumerate(settings):
            overridden = any(other.name == written.name for other in settings[:index])
            # A parser converts every occurrence of a flag, but checks the range of the last only.
            crashes = written.name.startswith("--") and written.value.integer is None
            if not written.value.quoted and not written.invalid:
                message = (
                    f"{written} is not a string, so Kubernetes refuses the DGD; "
                    f'write it in quotes: "{written.number}"'
                )
                yield case.error(Rule.INVALID_LIMIT, written, message)
            elif written.invalid and (crashes or not overridden or not written.value.quoted):
                ignored = written.name in GATE_VARIABLES and not written.has_legacy_name
                outcome = "the gate would ignore it" if ignored else "the worker would refuse it"
                quotes = "" if written.value.quoted else " in quotes"
                message = (
                    f"{written} is not an integer of {minimum(limit)} or more, so {outcome}; "
                    f"write plain digits{quotes}, or remove it"
                )
                yield case.error(Rule.INVALID_LIMIT, written, message)


def unresolved_value(case: Case) -> Iterator[Finding]:
    faulty = [fault.flag.value for fault in case.resolution.pod.settings.faults]
    for source in case.resolution.sources.values():
        if not source.value.exported:
            message = (
                f"the script sets {source.name} without exporting it, so the worker gets it only "
                "if the image defines it too; put `export` before it"
            )
            yield case.warning(Rule.UNRESOLVED_VALUE, source, message)
        elif not source.value.known and source.value not in faulty:
            message = (
                f"{source.name} comes from {source.value}, which cannot be read here, so it is "
                "not checked; write the number, or check the manifest after substitution"
            )
            yield case.warning(Rule.UNRESOLVED_VALUE, source, message)


def shadowed_value(case: Case) -> Iterator[Finding]:
    for limit, winner in case.resolution.sources.items():
        for other in case.resolution.written[limit]:
            if other is not winner and not _agrees(case, winner, other):
                where = format_path(winner.value.path)
                at = "" if winner.value.path == other.value.path else f" at {where}"
                message = f"{other} has no effect, because {winner}{at} overrides it; remove either"
                yield case.warning(Rule.SHADOWED_VALUE, other, message)


def _agrees(case: Case, one: Written, other: Written) -> bool:
    if one.value.text == other.value.text or (one.number or -1) == other.number:
        return True
    if one.has_legacy_name == other.has_legacy_name:
        return False
    # A manifest that must suit either dialect sets both names, the legacy one per process.
    legacy, modern = (one, other) if one.has_legacy_name else (other, one)
    ranks = case.resolution.ranks
    if ranks is None or legacy.number is None or modern.number is None:
        return True
    floor = LEGACY_MIN_QUEUE if one.limit == Limit.QUEUE_LIMIT else 1
    return legacy.number == max(modern.number * ranks, floor)


def shadowed_import(case: Case) -> Iterator[Finding]:
    """Warns that an injected `env` entry overrides `envFrom`, whose values may be unreadable."""
    resolution = case.resolution
    if not resolution.injection.env or resolution.dialect == Dialect.NONE:
        return
    fix = "put the limits that you want to keep in the policy, or in the container's env"
    for config_map in resolution.pod.gate.env_from:
        message = f"the injected limits override any limits in ConfigMap {config_map.name}; {fix}"
        yield case.warning(Rule.SHADOWED_VALUE, config_map, message)
    for limit, settings in resolution.written.items():
        for written in settings:
            replaced = case.is_set(limit) and limit not in resolution.sources
            if written.value.is_imported and replaced and written.number != case.value(limit):
                message = (
                    f"{written} from a ConfigMap has no effect, because the injected limits "
                    f"override it with {case.describe(limit)}; {fix}"
                )
                yield case.warning(Rule.SHADOWED_VALUE, written, message)


def manifest_overrides_policy(case: Case) -> Iterator[Finding]:
    for limit, source in case.resolution.sources.items():
        wanted = case.resolution.wanted.get(limit)
        mine = case.resolution.intended.get(limit, case.resolution.limits[limit]).value
        if wanted and wanted.origin in (Origin.POLICY, Origin.TUNED) and wanted.value != mine:
            message = (
                f"{source} is written in the DGD, so it is kept and {case.describe_wanted(limit)} "
                "does not apply; remove one of them"
            )
            yield case.warning(Rule.MANIFEST_OVERRIDES_POLICY, source, message)
