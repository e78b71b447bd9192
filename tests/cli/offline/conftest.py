import pytest

from e2e.host.programs import program


@pytest.fixture
def kubectl(monkeypatch):
    """The only kustomize on PATH is the one in the pinned kubectl."""
    monkeypatch.setenv("PATH", str(program("kubectl").parent))
    return program("kubectl")


@pytest.fixture
def check(cli):
    """Checks the whole folder, after writing `files` there."""
    return lambda files, *words: cli("check", "-o", "json", *words, ".", files=files)
