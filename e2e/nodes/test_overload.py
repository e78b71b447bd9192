"""What the clients of a rendered frontend meet."""

import urllib.error
import urllib.request

import pytest

from e2e.harness import graphs, load


def test_under_the_kv_router_overload_is_529_and_no_client_can_shed(cluster, operator, kube):
    kube.apply(
        graphs.policy("chat", aggregated={"requestLimit": 2, "queueLimit": 1}),
        graphs.dgd(
            "chat",
            graphs.frontend("--router-mode", "kv"),
            graphs.mocker("aggregated", *graphs.SLOW),
        ),
    )
    graphs.wait_for_condition(kube, graphs.POLICY, "chat")
    with cluster.expose(kube.namespace, "chat-frontend") as url:
        load.wait_until_serving(url)
        tally = load.burst(url, 20, tokens=60)
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"{url}/busy_threshold", timeout=30)
    assert not tally.lost, tally
    assert tally.answered, tally
    assert tally.rejected, tally
