"""The AdmissionReview protocol around `validate`, `mutate`, `keep` and `drain_mark`.

kopf's webhook server is not used: it loads its certificate once, and allows any request to a path
that it does not know.
"""

import asyncio
import logging
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

import orjson
from aiohttp import web

from dgd_admission.admission.choose import identity_of, rank_policies
from dgd_admission.api.enforced import enforced_in
from dgd_admission.api.meta import annotations_of, key_of
from dgd_admission.api.names import PING_ANNOTATION, PING_ANSWER, Json
from dgd_admission.clients.kube.api import Api, ApiError
from dgd_admission.clients.kube.kinds import DGD, NAMESPACE
from dgd_admission.clients.kube.wire import MAX_DEPTH, decode, too_deep
from dgd_admission.controller.context import Context
from dgd_admission.controller.runtime import metrics
from dgd_admission.controller.runtime.tasks import off_loop_if_large, wait_for
from dgd_admission.controller.webhooks.config_maps import config_maps_of
from dgd_admission.controller.webhooks.drain_mark import mark_before_removal
from dgd_admission.controller.webhooks.keep import keep_tuning
from dgd_admission.controller.webhooks.load import below_load
from dgd_admission.controller.webhooks.mutate import mutate
from dgd_admission.controller.webhooks.pending_policies import RecentPolicies
from dgd_admission.controller.webhooks.preview import AdmissionResponse
from dgd_admission.controller.webhooks.validate import review_graph
from dgd_admission.controller.webhooks.validate_policy import review_namespace, review_policy

log = logging.getLogger(__name__)

_MAX_REQUEST = 16 * 1024 * 1024
"""An update carries the object twice, and the API server takes 3 MiB of it."""
_SYNC_WAIT = 3
_MAX_LINES = 20
_MAX_LINE = 1000


class Webhooks:
    def __init__(self, ctx: Context, synced: asyncio.Event, api: Api) -> None:
        """`api` must write whether or not this replica is the leader."""
        self._ctx, self._synced, self._api = ctx, synced, api
        self._recent = RecentPolicies(ctx)
        self.draining = False

    def app(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_REQUEST)
        app.router.add_post("/validate", partial(self._serve, "validate", self._validate))
        app.router.add_post("/mutate", partial(self._serve, "mutate", self._mutate))
        app.router.add_post("/keep", partial(self._serve, "keep", _keep))
        app.router.add_post("/hold", partial(self._serve, "hold", self._mark))
        return app

    async def _serve(
        self, name: str, answer: Callable[[Json], Awaitable[AdmissionResponse]], http: web.Request
    ) -> web.Response:
        started = time.monotonic()
        # An empty cache would pass for "no policy", which lets errors in and strips limits.
        if not (self._synced.is_set() or await wait_for(self._synced, _SYNC_WAIT)):
            raise web.HTTPServiceUnavailable(text="the operator has not listed the cluster yet")
        try:
            request = decode(await http.read())["request"]
            uid = str(request["uid"])
        except (ValueError, KeyError, TypeError):
            raise web.HTTPBadRequest(text="expected an AdmissionReview") from None
        verdict = await answer(request)
        result = "error" if verdict.crashed else "denied" if verdict.denials else "allowed"
        metrics.REVIEWS.labels(name, result).inc()
        metrics.REVIEW_SECONDS.labels(name).observe(time.monotonic() - started)
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": uid, **_response(verdict)},
        }
        response = web.Response(body=orjson.dumps(review), content_type="application/json")
        if self.draining:
            response.force_close()  # The API server's next connection goes to another replica.
        return response

    async def _validate(self, request: Json) -> AdmissionResponse:
        try:
            new, old = request.get("object"), request.get("oldObject")
            is_ping = new and PING_ANNOTATION in annotations_of(new)
            if is_ping and request["kind"]["kind"] != NAMESPACE.kind:
                return AdmissionResponse([PING_ANSWER])
            if old and new and old["metadata"].get("deletionTimestamp"):
                return AdmissionResponse()
            if new and too_deep(new):
                problem = [f"it is nested over {MAX_DEPTH} levels deep and cannot be read"]
                if old and too_deep(old):
                    return AdmissionResponse(warnings=problem)
                return AdmissionResponse(problem)
            await self._recent.catch_up(request.get("namespace") or "")
            if (kind := request["kind"]["kind"]) == DGD.kind:
                verdict = await review_graph(self._ctx, old, request["object"])
            elif kind == NAMESPACE.kind:
                verdict = await review_namespace(self._ctx, request["object"])
            else:
                verdict = await review_policy(self._ctx, old, new)
                if not (verdict.denials or request.get("dryRun")):
                    self._recent.allowed(old, new)
            if not verdict.denials:
                verdict.warnings[:0] = await below_load(self._ctx, verdict.lowered)
            return verdict
        except Exception:
            # A bug of ours must not lock people out of their DGDs.
            log.exception("the check crashed, so the request is allowed", extra=_where(request))
            warning = "dgd-admission failed to check this object; see the operator's log"
            return AdmissionResponse(warnings=[warning], crashed=True)

    async def _mutate(self, request: Json) -> AdmissionResponse:
        try:
            # The policy may have gone through another replica, and a DGD that is created without
            # its limits must be restarted to get them.
            await self._recent.catch_up(
                request["namespace"], everything=request["operation"] == "CREATE"
            )
            new = request["object"]
            # `kubectl replace` drops the record of the policies in force, so use the old object's.
            graph = replace(identity_of(new), enforced=enforced_in(request.get("oldObject") or new))
            policies = rank_policies(graph, self._ctx.cache.policies(key_of(new)))
            config_maps = await config_maps_of(self._ctx, new) if policies else {}
            work = partial(mutate, request, policies, config_maps, self._ctx.found_by(key_of(new)))
            return await off_loop_if_large(new, work)
        except Exception:
            log.exception("the injection crashed, so the request is denied", extra=_where(request))
            denial = "dgd-admission failed to inject this DGD's limits; see the operator's log"
            return AdmissionResponse([denial], crashed=True)

    async def _mark(self, request: Json) -> AdmissionResponse:
        try:
            await mark_before_removal(self._ctx, self._api, request)
        except ApiError as error:
            log.warning("could not mark the worker for draining: %s", error, extra=_where(request))
        except Exception:
            log.exception("marking crashed, so the pod is deleted unmarked", extra=_where(request))
            return AdmissionResponse(crashed=True)
        return AdmissionResponse()


async def _keep(request: Json) -> AdmissionResponse:
    return AdmissionResponse(patch=keep_tuning(request))


def _response(verdict: AdmissionResponse) -> Json:
    response: Json = {"allowed": not verdict.denials}
    if verdict.warnings:
        response["warnings"] = _lines(verdict.warnings)
    if verdict.denials:
        lines = _lines(verdict.denials)
        message = lines[0] if len(lines) == 1 else "".join(f"\n- {line}" for line in lines)
        response["status"] = {"code": 403, "message": message}
    if verdict.patch:
        patch = b64encode(orjson.dumps(verdict.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    return response


def _lines(messages: list[str]) -> list[str]:
    """Truncates messages and makes them printable: they travel in HTTP headers to a terminal."""
    lines = [
        "".join(char if char.isprintable() else " " for char in message[:_MAX_LINE])
        for message in messages[:_MAX_LINES]
    ]
    hidden = len(messages) - len(lines)
    return [*lines, f"and {hidden} more; `dgd-admission check` lists all"] if hidden else lines


def _where(request: Json) -> dict[str, str]:
    return {"object": f"{request.get('namespace')}/{request.get('name')}"}
