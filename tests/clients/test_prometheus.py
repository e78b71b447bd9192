"""The reader's side of the wire, against a server that answers as gateways to Prometheus do."""

import argparse
import ssl
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from dgd_admission.clients.prometheus import Prometheus, PrometheusError
from dgd_admission.clients.prometheus_settings import PrometheusSettings, add_arguments


def vector(*values, **extra):
    result = [{"metric": {"pod": "a"}, "value": [1, value]} for value in values]
    return web.json_response({"data": {"result": result}, **extra})


def settings(*flags):
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    return PrometheusSettings.from_args(parser.parse_args(flags))


@pytest.fixture
async def gateway(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca")
    state = SimpleNamespace(reply=lambda: vector("1"), requests=[])

    async def answer(request):
        state.requests.append(request)
        return state.reply()

    app = web.Application()
    app.router.add_get("/prefix/api/v1/query", answer)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=context)
    state.url = f"--prometheus-url={server.make_url('/prefix/')}"
    state.reader = lambda *flags: Prometheus(
        settings(state.url, f"--prometheus-ca-file={tmp_path / 'ca'}", *flags)
    )
    yield state
    await server.close()


async def test_queries_carry_the_tenant_headers_and_the_current_token(gateway, tmp_path):
    token = tmp_path / "token"
    reader = gateway.reader(f"--prometheus-token-file={token}", "--prometheus-header=X-Org=a=b")
    for text in ("first\n", "rotated"):
        token.write_text(text)
        await reader.instant("up", 1)
    sent = [(r.headers["Authorization"], r.headers["X-Org"]) for r in gateway.requests]
    assert sent == [("Bearer first", "a=b"), ("Bearer rotated", "a=b")]


async def test_a_certificate_from_an_unknown_authority_is_refused(gateway):
    with pytest.raises(PrometheusError, match="CERTIFICATE_VERIFY_FAILED"):
        await Prometheus(settings(gateway.url)).instant("up", 1)


async def test_samples_that_are_not_numbers_are_left_out(gateway):
    gateway.reply = lambda: vector("NaN", "+Inf", "0", isPartial=False)
    assert [series.value for series in await gateway.reader().instant("up", 1)] == [0]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda: web.json_response({"error": "out of memory"}, status=500), "500 out of memory"),
        (lambda: web.Response(status=403), "check the token"),
        (lambda: web.Response(text="<html>Sign in</html>"), "not from the Prometheus API"),
        (lambda: web.Response(status=302, headers={"Location": "/login"}), "redirect"),
        (lambda: vector("1", warnings=["a store is down"]), "partial.*a store is down"),
        (lambda: vector("1", isPartial=True), "partial"),
    ],
)
async def test_an_incomplete_reply_is_an_error_and_is_not_retried(gateway, reply, cause):
    gateway.reply = reply
    with pytest.raises(PrometheusError, match=cause):
        await gateway.reader().instant("up", 1)
    assert len(gateway.requests) == 1


async def test_an_error_never_shows_a_secret(gateway, tmp_path):
    (tmp_path / "token").write_text("secret\nsecond line")
    with_password = gateway.url.replace("://", "://user:secret@")
    for flag in (f"--prometheus-token-file={tmp_path / 'token'}", with_password):
        gateway.reply = lambda: web.Response(status=500)
        with pytest.raises(PrometheusError) as error:
            await gateway.reader(flag).instant("up", 1)
        assert "secret" not in str(error.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("flag", ["--prometheus-url=prometheus:9090", "--prometheus-header=X: 1"])
def test_a_malformed_flag_gets_an_example(flag, capsys):
    with pytest.raises(SystemExit):
        settings(flag)
    assert "such as" in capsys.readouterr().err
