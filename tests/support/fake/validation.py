"""The few of the API server's own checks that our writes can run into."""

from dgd_admission.clients.kube.errors import ApiError, StatusCause

_IMMUTABLE = {
    "Deployment": ("selector",),
    "PersistentVolumeClaim": ("accessModes", "storageClassName"),
}
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


def check(verb, old, new):
    if new["kind"] == "Deployment":
        _check_probes(verb, new["spec"]["template"]["spec"])
    for field in _IMMUTABLE.get(new["kind"], ()) if old else ():
        if old["spec"].get(field) != new["spec"].get(field):
            raise invalid(new, f"spec.{field}", "field is immutable")
    if sum(bool(o.get("controller")) for o in new["metadata"].get("ownerReferences") or ()) > 1:
        raise invalid(new, "metadata.ownerReferences", "only one reference can be the controller")


def invalid(obj, field, problem):
    message = f'{obj["kind"]} "{obj["metadata"]["name"]}" is invalid: {field}: {problem}'
    return ApiError(422, message, "Invalid", [StatusCause("FieldValueInvalid", field, problem)])


def _check_probes(verb, pod):
    for container in pod["containers"]:
        for probe in filter(None, map(container.get, _PROBES)):
            for name, value in probe.items():
                if name.endswith(("Seconds", "Threshold")) and type(value) is not int:
                    problem = f".{name}: expected numeric (int or float), got string"
                    if verb == "apply":
                        raise ApiError(500, f"failed to create typed patch object: {problem}")
                    raise ApiError(400, problem, "BadRequest")
