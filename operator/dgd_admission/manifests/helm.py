"""Distinguishes a Helm chart's templates from manifests."""

from pathlib import Path

from dgd_admission.manifests.sources import STDIN, Source


def chart_of(source: Source) -> str | None:
    """Returns the chart's folder if `source` is an unrendered template, and otherwise None."""
    if source.name == STDIN or "{{" not in source.text:
        return None
    for paths in (Path(source.name).parents, Path(source.name).resolve().parents):
        for folder in paths:
            if folder.name == "templates" and (folder.parent / "Chart.yaml").exists():
                return str(folder.parent)
    return None
