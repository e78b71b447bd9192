"""Setting a variable proves nothing: the workers must say that they run with it."""

from e2e.cluster.kubectl import condition
from e2e.harness import graphs
from e2e.images.recipes import ENGINE, LEGACY_ENGINE


def test_an_image_that_ignores_the_limits_is_caught_also_after_a_restart(
    cluster, operator, kube, legacy_image
):
    impostor = cluster.load(LEGACY_ENGINE, ENGINE.tag)
    kube.apply(
        graphs.policy("chat", defaults={"requestLimit": 4, "queueLimit": 2}),
        graphs.dgd(
            "chat",
            graphs.mocker("aggregated", name="honest"),
            graphs.mocker("aggregated", name="impostor", image=impostor),
        ),
    )
    graphs.wait_for_condition(kube, graphs.POLICY, "chat")
    policy = graphs.wait_for_condition(kube, graphs.POLICY, "chat", "InForce", "False")
    difference = condition(policy, "InForce")["message"]
    assert "requestLimit is not applied, and should be 4" in difference
    honest, caught = policy["status"]["graphs"][0]["pools"]
    assert (honest["inForce"]["status"], caught["inForce"]["reason"]) == ("True", "LimitsDiffer")
    assert honest["reportedCapacity"] == 256  # The manifest does not say.
    assert honest["imageDigests"][0].startswith("sha256:")
    assert honest["imageDigests"] != caught["imageDigests"]

    # With the status gone too, only what was stored on the pods can bring the result back.
    pods = {
        pod["metadata"]["name"]: pod["metadata"]["resourceVersion"] for pod in kube.list("pods")
    }
    operator.restart()
    kube.patch(graphs.POLICY, "chat", [{"op": "remove", "path": "/status"}], "--subresource=status")
    policy = graphs.wait_for_condition(kube, graphs.POLICY, "chat", "InForce", "False")
    assert condition(policy, "InForce")["message"] == difference
    now = {pod["metadata"]["name"]: pod["metadata"]["resourceVersion"] for pod in kube.list("pods")}
    assert now == pods
