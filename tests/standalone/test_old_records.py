"""The records that release 8e5ce48 stored are migrated as they are read."""

import json

import pytest

from dgd_admission.admission.resolve import Injection
from dgd_admission.api.names import RECORD_ANNOTATION
from dgd_admission.standalone.revision import RevisionRecord
from tests.support.builders import REQUEST, dgd, scripted, worker
from tests.support.rendering import rendered

OLD_FIELDS = ("spec", "card", "scope", "bundled_image", "limits", "serial", "proven", "template")


def records(pool, limits, **old_fields):
    """A pool's record as this release stores it, and as it is read from 8e5ce48's fields."""
    objects = rendered(dgd(pool), defaults=limits)
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    stored = json.loads(deployment["metadata"]["annotations"][RECORD_ANNOTATION])
    old = {key: stored[key] for key in OLD_FIELDS} | {"migration_limit": 0} | old_fields
    as_old = {"metadata": {"annotations": {RECORD_ANNOTATION: json.dumps(old)}}}
    return RevisionRecord.of(deployment), RevisionRecord.of(as_old)


@pytest.mark.parametrize(
    ("pool", "limits", "flags"),
    [
        (worker(), {"maxNumSeqs": 64, "maxNumActiveSeqs": 8}, 2),
        (worker(engine="sglang"), {"maxNumSeqs": 64}, 1),
        (worker(engine="trtllm"), {"maxNumSeqs": 64}, 1),
        (scripted("python3 -m dynamo.vllm; sleep 1"), {"maxNumSeqs": 64}, 1),
        (worker("--max-num-seqs 32"), {"maxNumSeqs": 64}, 0),
    ],
    ids=["vllm", "sglang", "trtllm", "script", "hand-written"],
)
def test_what_was_injected_is_recovered_from_the_template(pool, limits, flags):
    new, old = records(pool, limits | {"requestLimit": 4})

    assert old.injected == new.injected
    assert (old.injected.env[REQUEST], len(old.injected.flags)) == (4, flags)


def test_a_pool_without_limits_had_nothing_injected():
    _, old = records(worker(env={REQUEST: "4"}), {})

    assert (old.injected or Injection()) == Injection()


def test_a_containers_last_words_move_out_of_the_message_that_events_repeat():
    _, old = records(worker(), {}, halted="pod a keeps crashing\ntoken=private")

    assert (old.halted, old.halted_detail) == ("pod a keeps crashing", "token=private")
