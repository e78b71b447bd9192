from datetime import UTC, datetime

import pytest

from dgd_admission.controller.webhooks import tls

NOW = datetime(2027, 1, 1, tzinfo=UTC)
HOSTS = ("dgd-admission.dgd-admission.svc", "127.0.0.1")
PAIR, OTHER = tls.self_signed(HOSTS, NOW), tls.self_signed(HOSTS, NOW)


def test_a_certificate_is_renewed_in_the_last_third_of_its_life():
    assert not tls.needs_renewal(PAIR, HOSTS, NOW + tls.LIFETIME * 0.6)
    assert tls.needs_renewal(PAIR, HOSTS, NOW + tls.LIFETIME * 0.7)


def test_a_certificate_is_renewed_for_a_host_that_it_lacks():
    assert tls.needs_renewal(PAIR, (*HOSTS, "renamed.dgd-admission.svc"), NOW)


@pytest.mark.parametrize(
    "damage",
    [{"key": OTHER.key}, {"key": b""}, {"certificate": PAIR.certificate[:200]}, {"authority": b""}],
    ids=["another key", "no key", "half a certificate", "no authority"],
)
def test_a_damaged_pair_is_renewed(damage):
    assert tls.needs_renewal(PAIR._replace(**damage), HOSTS, NOW)


def test_a_bundle_splits_into_distinct_certificates():
    bundle = b"# ours\n" + PAIR.authority + OTHER.authority + PAIR.authority
    assert tls.split(bundle) == [PAIR.authority, OTHER.authority]
