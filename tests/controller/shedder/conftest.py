from dataclasses import replace

import pytest

from dgd_admission.admission.objectives import Objective, Objectives
from dgd_admission.clients.frontend import FrontendClient
from dgd_admission.controller.shedder.graph import GraphShedder, TickInputs
from dgd_admission.controller.shedder.link import Frontend
from dgd_admission.shedding import law
from tests.support.frontend import MockFrontend


class Loop:
    def __init__(self, client):
        self.client, self.mocks, self.originals, self.now = client, {}, {}, 0
        self.leaving, self.admin_urls = set(), {}
        self.objectives = Objectives(Objective(1, 0.1))
        self.shedder = GraphShedder(client, self.record)

    async def add(self, name, **options):
        """A pod is named for its component, with or without a number."""
        self.mocks[name] = await MockFrontend(**options).listen()
        return self.mocks[name]

    async def record(self, frontend, original):
        self.originals[frontend.name] = original

    @property
    def frontends(self):
        return tuple(
            Frontend(
                name,
                mock.url,
                serving=name not in self.leaving,
                original=self.originals.get(name),
                admin_url=self.admin_urls.get(name, mock.admin_url),
                class_name=self.objectives.class_of(name.rstrip("0123456789")),
            )
            for name, mock in self.mocks.items()
        )

    async def run(self, ticks, **changes):
        for _ in range(ticks):
            self.now += 1
            target = TickInputs(self.objectives, self.frontends)
            await self.shedder.tick(replace(target, **changes), self.now)


@pytest.fixture
async def loop():
    async with FrontendClient() as client:
        made = Loop(client)
        yield made
        made.shedder.close()
    for mock in made.mocks.values():
        await mock.close()


@pytest.fixture
def samples(monkeypatch):
    """Every sample that the control law gets."""
    seen, step = [], law.step

    def spy(state, sample, *rest):
        seen.append(sample)
        return step(state, sample, *rest)

    monkeypatch.setattr(law, "step", spy)
    return seen
