"""Gets images into the nodes without reading or unpacking a layer twice.

The cache holds one containerd store with the images unpacked. A new node starts from a hard-linked
copy of it, and a later import sends only the blobs that the node lacks.
"""

import json
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dgd_admission.api.names import Json
from e2e.host.cache import CACHE, fingerprint, locked
from e2e.host.commands import Argument, background, run, step
from e2e.host.wait import wait_until
from e2e.images import buildah
from e2e.images.recipes import Recipe

STORE = CACHE / "images" / "containerd"
DATABASES = (
    "io.containerd.metadata.v1.bolt/meta.db",
    "io.containerd.snapshotter.v1.overlayfs/metadata.db",
)
CONFIG = """\
version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs"]
"""


def seed(roots: Sequence[Path], images: Sequence[Recipe]) -> None:
    """Makes each of `roots` a containerd store that holds the layers of `images`."""
    for image in images:
        buildah.exported(image)
    with locked("images/containerd"):
        for image in images:
            _unpack(image)
        for root in roots:
            run("cp", "--archive", "--link", STORE, root)
            for database in DATABASES:  # The only files that containerd changes in place.
                (root / database).unlink()
                shutil.copyfile(STORE / database, root / database)


def import_image(socket: Path, image: Recipe, name: str) -> None:
    """Gives the containerd at `socket` the image under that name."""
    manifest = buildah.exported(image)
    content = _content(manifest)
    present = _ctr(socket, "content", "list", "--quiet").split()
    missing = {part["digest"] for part in (manifest, content["config"], *content["layers"])}
    missing.difference_update(present)
    named = {**manifest, "annotations": {"io.containerd.image.name": name}}
    with tempfile.TemporaryDirectory(dir=CACHE / "images") as scratch:
        index, archive = Path(scratch, "index.json"), Path(scratch, "image.tar")
        index.write_text(json.dumps({"schemaVersion": 2, "manifests": [named]}))
        with tarfile.open(archive, "w") as tar:
            tar.add(index, index.name)
            for member in ("oci-layout", *map(_blob, missing)):
                tar.add(buildah.LAYOUT / member, member)
        _ctr(socket, "images", "import", archive)


def _unpack(image: Recipe) -> None:
    """Unless the store has its large layers. It replaces an earlier build, so nothing piles up."""
    layers = _content(buildah.exported(image))["layers"]
    large = fingerprint(*(layer["digest"] for layer in layers if layer["size"] > buildah.LARGE))
    repository = f"localhost/seed/{image.name}-{image.tag}"
    marker = STORE / "unpacked" / f"{image.name}-{image.tag}"
    if marker.exists() and marker.read_text() == large:
        return
    marker.parent.mkdir(parents=True, exist_ok=True)
    with step(f"Unpacking {image.name}:{image.tag}"), tempfile.TemporaryDirectory() as scratch:
        socket, config = Path(scratch, "socket"), Path(scratch, "config.toml")
        config.write_text(CONFIG)
        with background(
            *("unshare", "--mount", "containerd", "--config", config, "--root", STORE),
            *("--state", Path(scratch, "state"), "--address", socket),
            log=Path(scratch, "log"),
        ):
            wait_until(socket.exists, "containerd")
            # In this order: the collector would take shared layers from under the import.
            import_image(socket, image, f"{repository}:{large}")
            for name in _ctr(socket, "images", "list", "--quiet").split():
                if name.startswith(f"{repository}:") and name != f"{repository}:{large}":
                    _ctr(socket, "images", "remove", "--sync", name)
    marker.write_text(large)


def _content(manifest: Json) -> Json:
    content: Json = json.loads((buildah.LAYOUT / _blob(manifest["digest"])).read_text())
    return content


def _blob(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _ctr(socket: Path, *arguments: Argument) -> str:
    return run("ctr", "--address", socket, "--namespace", "k8s.io", *arguments)
