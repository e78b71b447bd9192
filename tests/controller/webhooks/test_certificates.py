from base64 import b64decode
from datetime import UTC, datetime, timedelta

from dgd_admission.api.meta import Key
from dgd_admission.clients.kube.kinds import VALIDATING_WEBHOOKS
from dgd_admission.controller.runtime.settings import Settings
from dgd_admission.controller.webhooks import tls
from dgd_admission.controller.webhooks.certificates import OVERLAP, Certificates


class Server:
    """An API server with one webhook."""

    def __init__(self):
        self.client = {}

    async def get(self, kind, namespace, name):
        found = kind.new(Key("", name), webhooks=[{"clientConfig": dict(self.client)}])
        found["metadata"]["resourceVersion"] = "1"
        return found if kind == VALIDATING_WEBHOOKS else None

    async def patch(self, kind, namespace, name, patch):
        self.client["caBundle"] = patch[0]["value"]

    @property
    def trusted(self):
        return set(tls.split(b64decode(self.client["caBundle"])))


def mount(folder, pair):
    folder.mkdir(exist_ok=True)
    for name, pem in zip(("tls.crt", "tls.key", "ca.crt"), pair, strict=True):
        (folder / name).write_bytes(pem)


async def test_a_replica_whose_mounted_secret_lags_leaves_the_new_authority_trusted(tmp_path):
    server, now = Server(), datetime.now(UTC)
    old, new = (tls.self_signed(["127.0.0.1"], now) for _ in range(2))
    folders = [tmp_path / "early", tmp_path / "late"]
    replicas = [Certificates(server, Settings(cert_dir=each), lambda: now) for each in folders]

    async def rounds(count):
        for replica in replicas * count:
            await replica.refresh()
            assert {each.served.authority for each in replicas if each.served} <= server.trusted

    for folder in folders:
        mount(folder, old)
    await rounds(1)
    for pair in (new, old):
        now += timedelta(days=30)
        for folder in folders:
            mount(folder, pair)
            await rounds(3)
            now += timedelta(minutes=1)
        now += OVERLAP
        await rounds(2)
        assert server.trusted == {pair.authority}
