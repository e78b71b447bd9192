import orjson
import pytest

from dgd_admission.clients.kube.errors import ApiError, StatusCause

KINDS = (
    "not_found",
    "conflict",
    "invalid",
    "expired",
    "refused",
    "transient",
    "namespace_terminating",
    "webhook_down",
)


def answer(code, message="no", **fields):
    return ApiError.from_response(code, orjson.dumps({"message": message, **fields}))


@pytest.mark.parametrize(
    ("error", "kinds"),
    [
        (answer(404), {"not_found"}),
        (answer(409), {"conflict"}),
        (answer(410), {"expired"}),
        (answer(422), {"invalid", "refused"}),
        (answer(401), set()),
        (answer(429), {"transient"}),
        (answer(503), {"transient"}),
        (ApiError(0, "no answer"), {"transient"}),
        (answer(500, "failed to create typed patch object: .spec.x"), {"refused"}),
        (answer(500, 'failed calling webhook "a.example"'), {"transient", "webhook_down"}),
        (answer(403, "quota: failed calling webhook is being terminated"), {"refused"}),
        (
            answer(403, details={"causes": [{"reason": "NamespaceTerminating"}]}),
            {"refused", "namespace_terminating"},
        ),
    ],
)
def test_each_error_response_has_exactly_the_expected_properties(error, kinds):
    assert {kind for kind in KINDS if getattr(error, kind)} == kinds


def test_the_reason_and_causes_are_kept():
    cause = {"reason": "FieldValueInvalid", "field": "spec.replicas", "message": "below 0"}
    error = answer(422, reason="Invalid", details={"causes": [cause]})
    assert (error.reason, error.causes) == ("Invalid", (StatusCause(**cause),))


@pytest.mark.parametrize(
    ("body", "message"),
    [(b"Bad Gateway\n", "Bad Gateway"), (b"[1]", "[1]"), (b"{}", "{}"), (b"", "HTTP status 502")],
)
def test_a_proxys_answer_is_quoted(body, message):
    error = ApiError.from_response(502, body)
    assert (error.status, error.message) == (502, message)
