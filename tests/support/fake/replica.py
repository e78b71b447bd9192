"""One replica of the real operator, without its listeners, its certificate and kopf's thread."""

import asyncio
from base64 import b64decode
from functools import partial
from types import SimpleNamespace

import orjson
from aiohttp import web

from dgd_admission.api.names import MANAGER
from dgd_admission.clients.kube.errors import ApiError
from dgd_admission.controller import app
from dgd_admission.controller.cache import kopf_watch, watches
from dgd_admission.controller.runtime.health import LoopHealth
from dgd_admission.controller.runtime.lease import Election
from dgd_admission.controller.runtime.tasks import forever
from dgd_admission.controller.shedder import loop as shedder
from dgd_admission.controller.shedder import rate
from dgd_admission.controller.tuner import loop as tuner
from dgd_admission.controller.webhooks import load
from tests.support.fake import dynamo, patches
from tests.support.fake.session import Session


def isolate(monkeypatch, clock, frontends, look=None):
    """Plain watches take kopf's place. The leader runs nothing that needs a network.

    The tuner runs only with a `look` that stands in for what it makes of Prometheus.
    """
    monkeypatch.setattr(watches, "_BY_KOPF", ())
    monkeypatch.setattr(kopf_watch, "run", lambda *_: forever())
    monkeypatch.setattr(app, "LEADER_TASKS", (shedder.run, tuner.run) if look else (shedder.run,))
    monkeypatch.setattr(tuner, "evaluate", look or tuner.evaluate)
    monkeypatch.setattr(shedder, "FrontendClient", frontends.client)
    monkeypatch.setattr(rate, "due", frontends.due)
    monkeypatch.setattr(load, "FrontendClient", frontends.client)
    monkeypatch.setattr(app, "Election", partial(Election, clock=clock))
    monkeypatch.setattr(app, "LoopHealth", partial(LoopHealth, clock))


class Replica:
    def __init__(self, server, settings):
        self._clock = clock = server.store.clock
        self.skew = 0
        """The seconds by which the replica's wall clock is ahead."""
        self.session = Session(server, MANAGER, dynamo.log)
        self.operator = app.Operator(self.session.api(), settings)
        self.operator.ctx.now = lambda: clock.now(self.skew)
        self.operator.certificates.run = forever
        routes = self.operator.webhooks.app().router.routes()
        self._handlers = {route.resource.canonical: route.handler for route in routes}
        self._terminated = asyncio.Event()
        self.task = clock.loop.create_task(self.operator._operate(self._terminated))

    @property
    def alive(self):
        return not (self.session.cut_off or self._terminated.is_set())

    def terminate(self):
        """Stops the replica as SIGTERM does, so that the replica releases the Lease."""
        self._terminated.set()

    def kill(self):
        self.session.cut_off = True
        self.task.cancel()

    async def review(self, path, request, old, new):
        """Calls a webhook as the API server does, and returns the object that it allows."""
        obj = new or old
        asked = {
            "uid": "review",
            "kind": {"kind": obj["kind"]},
            "namespace": request.key.namespace,
            "name": request.key.name,
            "operation": "CREATE" if not old else "UPDATE" if new else "DELETE",
            "userInfo": {"username": request.actor},
            "object": new,
            "oldObject": old,
            "dryRun": request.dry_run,
            "options": {"fieldManager": request.actor},
        }

        async def read():
            return orjson.dumps({"request": asked})

        try:
            answer = await self._handlers[path](SimpleNamespace(read=read))
        except web.HTTPError as error:
            raise webhook_down(error.text) from error
        response = orjson.loads(answer.body)["response"]
        request.warnings += response.get("warnings", [])
        if not response["allowed"]:
            raise ApiError(403, f"the webhook denied the request: {response['status']['message']}")
        patch = response.get("patch")
        return patches.json_patch(new, orjson.loads(b64decode(patch))) if patch else new


def webhook_down(cause):
    return ApiError(500, f'Internal error occurred: failed calling webhook "ours": {cause}')
