"""Either all files change or none does, and each keeps its owner and mode."""

import os
import resource
from contextlib import contextmanager

import pytest

from dgd_admission.manifests.saving import SaveError, save_all
from dgd_admission.manifests.sources import read_source


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "a.yaml", tmp_path / "b.yaml"]
    for path in paths:
        path.write_text("old: 1\n")
    return paths


def edits(paths, *texts):
    return {read_source(str(path)): text for path, text in zip(paths, texts, strict=True)}


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_write_that_fails_halfway_leaves_every_file_as_it_was(files):
    texts = edits(files, "a: 1", "b: " + "2" * 200)
    with pytest.raises(SaveError, match=r"b\.yaml cannot be.*no file was changed"), room_for(100):
        save_all(texts)
    assert [path.read_text() for path in files] == ["old: 1\n"] * 2


def test_an_edit_made_meanwhile_is_not_overwritten(files):
    texts = edits(files, "a: 1", "b: 2")
    files[1].write_text("theirs: 1\n")
    with pytest.raises(SaveError, match="changed since it was read"):
        save_all(texts)
    assert [path.read_text() for path in files] == ["old: 1\n", "theirs: 1\n"]


def test_owner_mode_and_links_stay(files, tmp_path):
    (link := tmp_path / "link").hardlink_to(files[0])
    if os.geteuid() == 0:
        os.chown(link, 1234, 1234)
        link.chmod(0o444)
    before = link.stat()
    save_all(edits(files, "a: 1", "b: 2"))
    assert link.read_text() == "a: 1"
    assert files[0].stat()[:6] == before[:6]


def test_two_links_to_one_file_cannot_get_different_texts(files):
    files[1].unlink()
    files[1].hardlink_to(files[0])
    with pytest.raises(SaveError):
        save_all(edits(files, "a: 1", "b: 2"))
    assert files[0].read_text() == "old: 1\n"
