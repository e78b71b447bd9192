import asyncio
import itertools
from types import SimpleNamespace

import pytest

from dgd_admission.api.meta import Key
from dgd_admission.controller.runtime.health import LoopHealth
from dgd_admission.controller.runtime.lease import DURATION, RENEW_DEADLINE, RETRY, Election
from dgd_admission.controller.runtime.tasks import forever, race
from tests.support.fake.server import Server
from tests.support.fake.session import Session
from tests.support.fake.store import Store

KEY = Key("system", "operator")


@pytest.fixture
def server(fake_clock):
    return Server(Store(fake_clock))


@pytest.fixture
def join(server, fake_clock):
    """Starts a candidate. Its `terms` list when each period of leading began and ended."""

    def start():
        session, terms = Session(server, "replica"), []
        election = Election(session.api(), KEY, LoopHealth(fake_clock), fake_clock)

        async def work():
            terms.append([fake_clock(), None])
            try:
                await forever()
            finally:
                terms[-1][1] = fake_clock()

        task = fake_clock.loop.create_task(race(election.run(), election.lead(work)))
        return SimpleNamespace(session=session, election=election, terms=terms, task=task)

    return start


@pytest.fixture
def pair(join, fake_clock):
    leader = join()
    fake_clock.advance(0.7)
    follower = join()
    fake_clock.advance(60)
    return leader, follower


def test_of_candidates_that_start_together_one_leads_and_goes_on_leading(join, fake_clock):
    candidates = [join() for _ in range(3)]
    fake_clock.advance(600)
    assert sorted(len(each.terms) for each in candidates) == [0, 0, 1]
    assert sum(each.election.is_leader() for each in candidates) == 1


def test_a_leader_that_is_cut_off_stops_well_before_the_next_starts(pair, fake_clock, server):
    leader, follower = pair
    leader.session.cut_off, cut = True, fake_clock()
    fake_clock.advance(60)
    [[_, stopped]], [[started, _]] = leader.terms, follower.terms
    assert stopped <= cut + RENEW_DEADLINE
    assert stopped + DURATION - RENEW_DEADLINE <= started <= cut + DURATION + RETRY
    assert server.store.get("Lease", KEY)["spec"]["leaseTransitions"] == 1


def test_a_short_outage_does_not_end_the_term(pair, fake_clock):
    for cut_off, seconds in ((True, RENEW_DEADLINE / 2), (False, 60)):
        for each in pair:
            each.session.cut_off = cut_off
        fake_clock.advance(seconds)
    assert [[end for _, end in each.terms] for each in pair] == [[None], []]


def test_a_frozen_leader_knows_on_waking_and_starts_its_work_afresh(join, fake_clock):
    leader = join()
    fake_clock.advance(5)
    fake_clock.seconds += RENEW_DEADLINE
    assert not leader.election.is_leader()
    fake_clock.advance(5)
    assert [end is None for _, end in leader.terms] == [False, True]


def test_a_leader_that_resigns_is_followed_at_the_next_attempt(pair, fake_clock):
    leader, follower = pair
    leader.task.cancel()
    fake_clock.run(leader.election.resign())
    fake_clock.advance(RETRY + 0.1)
    assert [each.election.is_leader() for each in pair] == [False, True]
    assert len(follower.terms) == 1


def test_a_follower_that_resigns_leaves_the_lease_alone(pair, fake_clock, server):
    leader, follower = pair
    fake_clock.run(follower.election.resign())
    assert server.store.get("Lease", KEY)["spec"]["holderIdentity"] == leader.election.identity


def test_a_deleted_lease_is_not_free_while_its_holder_may_lead(pair, fake_clock, server):
    leader, follower = pair
    leader.session.cut_off = True
    server.store.delete("admin", server.store.get("Lease", KEY))
    fake_clock.advance(60)
    assert leader.terms[0][1] < follower.terms[0][0]


def test_terms_never_overlap_while_candidates_come_and_go(join, fake_clock):
    candidates = [join() for _ in range(3)]

    async def disturb():
        for seconds, victim in zip(range(1, 40), itertools.cycle(candidates)):
            victim.session.cut_off = True
            await asyncio.sleep(seconds)
            victim.session.cut_off = False
            await asyncio.sleep(1.3)

    fake_clock.run(disturb())
    terms = sorted(term for each in candidates for term in each.terms)
    assert len(terms) > 5
    assert all(earlier[1] < later[0] for earlier, later in itertools.pairwise(terms))
