"""The order of a comparison's steps, with the cluster and the load generator scripted."""

import pytest
import yaml

from dgd_admission.api.status import GraphStatus
from dgd_admission.cli.compare import arms, experiment
from dgd_admission.cli.compare.aiperf import Sent
from dgd_admission.cli.compare.pods import Pods
from dgd_admission.cli.compare.report.comparison import Arm, Comparison
from dgd_admission.cli.compare.report.figures import Request, RequestOutcome, Workload
from dgd_admission.cli.errors import CommandError
from dgd_admission.clients.prometheus import PrometheusError
from dgd_admission.graph.read import read_graph
from tests.support.samples import GRAPH


class Script:
    """A is late above 5 requests a second, and B never. Prometheus is down."""

    api = None

    def __init__(self):
        self.settings, self.sent, self.image_of_b = [], [], "sha256:1"

    async def set(self, spec):
        self.settings.append(spec["side"])

    async def policy(self):
        return {}

    async def send(self, workload, arrivals):
        side = self.settings[-1]
        self.sent.append((side, arrivals))
        late = side == "a" and sum(map(workload.measures, arrivals)) > 5 * workload.duration
        ttft = 9 if late else 0.1
        return Sent(
            0, [Request(at, at, at + ttft, RequestOutcome.ANSWERED, ttft) for at in arrivals]
        )

    async def instant(self, query, at):
        raise PrometheusError("Prometheus is down")

    async def pods(self, *_):
        image = self.image_of_b if self.settings[-1] == "b" else "sha256:1"
        return Pods({"decode": [f"decode-{len(self.settings)}"]}, {"decode": [image]}, 0, False)

    async def in_force(self, *_):
        return GraphStatus(name="chat", reason="Serving"), await self.pods()

    async def run(self):
        settings = {side: arms.ArmSetting(Arm(side, {}), {"side": side}) for side in "ab"}
        workload = Workload(8, 8, 2, 20, 0, 1.0, None)
        report = Comparison(
            "default", "chat", {s: each.arm for s, each in settings.items()}, workload
        )
        graph = read_graph(yaml.safe_load(GRAPH))
        comparison = experiment.Experiment(graph, settings, report, self, self, self, 1, print)
        await comparison.run(repeats=3, fixed=None, saturated_at=None)
        return report


@pytest.fixture
def script(monkeypatch):
    script = Script()
    monkeypatch.setattr(experiment, "list_pods", script.pods)
    monkeypatch.setattr(experiment, "wait_in_force", script.in_force)
    return script


async def test_both_arms_get_the_same_arrivals_around_the_saturation_of_a(script):
    report = await script.run()
    assert script.settings == list("abab")
    a, b = ([arrivals for side, arrivals in script.sent[-18:] if side == each] for each in "ab")
    assert a == b
    assert [load.rate for load in report.loads] == [2.38, 4.76, 9.52]
    verdicts = [load.rows()["goodput"].verdict for load in report.loads]
    assert verdicts == ["no clear difference", "no clear difference", "B higher"]
    assert report.caveats() == ["Some estimates are missing. Prometheus is down"]


async def test_another_image_in_the_second_arm_ends_the_comparison(script):
    script.image_of_b = "sha256:2"
    with pytest.raises(CommandError, match="decode now runs another image"):
        await script.run()
    assert {side for side, _ in script.sent} == {"a"}
