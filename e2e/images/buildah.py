"""Builds images with no container engine and no registry, on a base made with debootstrap."""

import contextlib
import functools
import json
import os
import shutil
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dgd_admission.api.names import Json
from e2e.host.cache import CACHE, cached, locked
from e2e.host.commands import Argument, HostLimitError, run
from e2e.host.programs import require_debian_packages
from e2e.images.recipes import Recipe

BASE = "localhost/python-base:bookworm"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
HUB_SETTINGS = (
    "HF_ENDPOINT",
    "HF_HUB_DISABLE_XET",
    "HF_HUB_DOWNLOAD_TIMEOUT",
    "HF_HUB_ETAG_TIMEOUT",
)
STORE = CACHE / "images"
LAYOUT = STORE / "layout"
"""One OCI layout holds every image, so a layer is exported once."""
BLOBS = LAYOUT / "blobs" / "sha256"
LARGE = 16 * 2**20
CONTAINED = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
"""So that an interrupted build leaves no process running and nothing mounted in the cache."""


def buildah(*arguments: Argument, store: Path = STORE) -> str:
    options = ("--root", store / "storage", "--runroot", store / "run", "--storage-driver=overlay")
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        return run(*CONTAINED, "buildah", *options, *arguments, env={"TMPDIR": scratch}).strip()


def exported(recipe: Recipe) -> Json:
    """The descriptor of the image's manifest in `LAYOUT`. Builds the image where it must."""

    def export(folder: Path) -> None:
        image = build(recipe)
        with locked("images/layout"):
            _export_large_layers(image)
            buildah("push", image, f"oci:{LAYOUT}:newest")
            descriptor = next(
                manifest
                for manifest in json.loads((LAYOUT / "index.json").read_text())["manifests"]
                if "newest" in manifest.get("annotations", {}).values()
            )
        (folder / "descriptor.json").write_text(json.dumps(descriptor))

    _prepare()
    doing = f"Building the image {recipe.name}:{recipe.tag}"
    folder = cached(f"images/built/{recipe.unique_name}", doing, export)
    descriptor: Json = json.loads((folder / "descriptor.json").read_text())
    return descriptor


def _export_large_layers(image: str) -> None:
    """A push compresses every layer anew, unless the layout has that layer uncompressed."""
    manifest = json.loads(json.loads(buildah("inspect", "--type=image", image))["Manifest"])
    sizes = {part["digest"].removeprefix("sha256:"): part["size"] for part in manifest["layers"]}
    missing = [name for name, size in sizes.items() if size > LARGE and not (BLOBS / name).exists()]
    if not missing:
        return
    BLOBS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=STORE) as scratch:
        buildah("push", "--disable-compression", image, f"dir:{scratch}")
        for name in missing:
            Path(scratch, name).rename(BLOBS / name)


def build(recipe: Recipe, store: Path = STORE) -> str:
    """Returns the image's name in that store."""
    _prepare()
    # Builds of one recipe take turns, so that the second finds the first one's layers.
    with locked(f"images/{recipe.name}-{recipe.tag}"), _context(recipe) as context:
        buildah(
            *("build", "--isolation=chroot", "--pull-never", "--force-rm"),
            f"--tag={recipe.named()}",
            f"--layers={'true' if store == STORE else 'false'}",
            f"--build-arg=BASE={BASE}",
            *recipe.build_options,
            *_network_options(context.parent),
            context,
            store=store,
        )
    return recipe.named()


@contextlib.contextmanager
def scratch_store() -> Iterator[Path]:
    """For a large image that is not kept: storing a layer locks all other builds out of a store."""
    _prepare()
    with tempfile.TemporaryDirectory(dir=STORE) as store:
        buildah("push", BASE, f"containers-storage:[overlay@{store}/storage+{store}/run]{BASE}")
        yield Path(store)


@functools.cache
def _prepare() -> None:
    if os.geteuid() != 0:
        raise HostLimitError("building images needs Docker, Podman or root")
    require_debian_packages("building images", "buildah", "debootstrap")
    cached("images/base", "Making a Debian base image", _make_base)


@contextlib.contextmanager
def _context(recipe: Recipe) -> Iterator[Path]:
    """A copy of the recipe's inputs alone: an input that it fails to name fails the build."""
    with tempfile.TemporaryDirectory() as scratch:
        context = Path(scratch, "context")
        context.mkdir()
        for source in recipe.inputs:
            copy = context / source.relative_to(recipe.context)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copyfile(source, copy)
        yield context


def _network_options(scratch: Path) -> list[str]:
    """Lends the build this machine's mirrors and trusted authorities. No layer keeps them."""
    settings = f"[global]\ncert = {CA_BUNDLE}\n"
    if index := os.environ.get("PIP_INDEX_URL"):
        settings += f"index-url = {index}\n"
    (scratch / "pip.conf").write_text(settings)
    return [
        f"--volume={scratch / 'pip.conf'}:/etc/pip.conf:ro",
        f"--volume={ssl.get_default_verify_paths().cafile or CA_BUNDLE}:{CA_BUNDLE}:ro",
        *(f"--build-arg={name}" for name in HUB_SETTINGS if name in os.environ),
    ]


def _make_base(folder: Path) -> None:
    """Stands in for python:3.11-slim-bookworm, which needs a registry."""
    root = folder / "root"
    run(
        *(*CONTAINED, "debootstrap", "--variant=minbase"),
        *("--include=python3,python3-venv,ca-certificates", "bookworm", root),
    )
    unwanted = ("var/cache/apt/archives/*.deb", "var/lib/apt/lists/*_*", "dev/*")
    for pattern in (*unwanted, "usr/share/doc", "usr/share/man", "usr/share/locale"):
        run("rm", "-rf", *root.glob(pattern))
    for copied_from_host in ("resolv.conf", "hostname"):
        (root / "etc" / copied_from_host).write_text("")
    container = buildah("from", "scratch")
    buildah("add", container, root, "/")
    buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    buildah("commit", "--rm", container, BASE)
    shutil.rmtree(root)
