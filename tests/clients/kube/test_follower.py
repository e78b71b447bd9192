import contextlib

import pytest

from dgd_admission.api.meta import Key, key_of
from dgd_admission.clients.kube.api import WATCH_SECONDS
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.clients.kube.follower import RETRY_SECONDS, Follower
from dgd_admission.clients.kube.kinds import SERVICE
from tests.support.fake.clock import Clock
from tests.support.fake.server import Failure, Server
from tests.support.fake.session import Session
from tests.support.fake.store import Store

RESYNC = 100


class Names(Follower):
    def __init__(self, server):
        super().__init__(Session(server, "me").api(), SERVICE, "here", resync_seconds=RESYNC)
        self.keys, self.listings, self.errors = set(), 0, []

    def on_object(self, obj):
        self.keys.add(key_of(obj))

    def on_deleted(self, obj):
        self.keys.remove(key_of(obj))

    def on_listed(self, keys, version):
        self.keys &= keys
        self.listings += 1

    def on_error(self, error):
        self.errors.append(error.status)


@pytest.fixture
def clock():
    with contextlib.closing(Clock()) as clock:
        yield clock


@pytest.fixture
def server(clock):
    server = Server(Store(clock))
    server.store.create("admin", SERVICE.new(Key("here", "first")))
    return server


@pytest.fixture
def names(server, clock):
    names = Names(server)
    clock.run(names.relist())
    clock.loop.create_task(names.run())
    return names


def replace_first(store):
    store.delete("admin", SERVICE.new(Key("here", "first")))
    store.create("admin", SERVICE.new(Key("here", "second")))


def test_watches_continue_from_one_listing_until_the_resync(names, server, clock):
    replace_first(server.store)
    clock.advance(RESYNC - 1)
    assert (names.keys, names.listings) == ({("here", "second")}, 1)
    clock.advance(WATCH_SECONDS)
    assert names.listings == 2


@pytest.mark.parametrize(("status", "reported"), [(410, []), (500, [500]), (0, [0])])
def test_what_a_failed_watch_missed_is_listed(names, server, clock, status, reported):
    server.failures.append(Failure(lambda r: r.verb == "watch", ApiError(status, "no"), times=1))
    replace_first(server.store)
    clock.advance(RETRY_SECONDS + 1)
    assert (names.keys, names.listings, names.errors) == ({("here", "second")}, 2, reported)
