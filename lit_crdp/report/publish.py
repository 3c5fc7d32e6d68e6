"""Publishing a report to Weights & Biases."""

import io
import os
import secrets
from pathlib import Path
from typing import Any

from PIL import Image

from lit_crdp.errors import RunFailure
from lit_crdp.report import wandb_client
from lit_crdp.report.charts import render
from lit_crdp.report.content import Chart, Report
from lit_crdp.report.folders import Paths, distinct_names
from lit_crdp.report.tables import numbered_slugs
from lit_crdp.report.wandb_preferences import require_online
from lit_crdp.report.wandb_waiting import within
from lit_crdp.runs import fingerprint, read_json, write_json

PUBLISHED = "published.json"
MOST_TITLE = 128


def publish(
    report: Report, paths: Paths, project: str | None = None, entity: str | None = None, timeout: float = 30
) -> str:
    """Create or update the W&B Report on these folders, and return its address. No share link is made."""
    preferred = require_online("publish")
    files = [folder / wandb_client.RUN_RECORD for folder in report.tracked]
    records = [read_json(path) for path in files if path.exists()]
    project = project or next((record["project"] for record in records), preferred.project)
    project = project or wandb_client.PROJECT
    entity = entity or next((record["entity"] for record in records if record["project"] == project), None)
    entity = entity or preferred.entity
    folders = sorted(distinct_names(paths))
    try:
        keys, figures = _log_figures(report, timeout, project=project, entity=entity, dir=folders[0])
        # Panels draw from the runs themselves only if each of them was logged online to this project.
        place = {"mode": "online", "project": project, "entity": figures.entity}
        live = [record["id"] for record in records if place.items() <= record.items()]
        document = _document(report, keys, figures, live if len(live) == len(files) else [])
        return within(timeout, lambda: _save(document, folders))
    except Exception as error:
        raise RunFailure(f"W&B did not take the report ({wandb_client.reason(error)}).") from error


def _log_figures(report: Report, timeout: float, **place: Any) -> tuple[list[str], Any]:
    """A W&B Report shows only what some run has logged, so a new run holds the figures."""
    import wandb

    charts = list(report.blocks(Chart))
    keys = [f"figures/{name}" for name in numbered_slugs(chart.title for chart in charts)]
    name = f"Figures: {report.title}"[:MOST_TITLE]
    with wandb_client.start_run(
        timeout, timeout, "online", id=secrets.token_hex(6), job_type="report", name=name, **place
    ) as run:
        images = [wandb.Image(Image.open(io.BytesIO(render(one, "png"))), caption=one.note) for one in charts]
        run.log(dict(zip(keys, images, strict=True)))
    return keys, run


def _document(report: Report, keys: list[str], figures: Any, live: list[str]) -> Any:
    import wandb_workspaces.reports.v2 as wr

    from lit_crdp.report.wandb_blocks import blocks

    return wr.Report(
        project=figures.project,
        entity=figures.entity,
        title=report.title[:MOST_TITLE],
        description=report.subtitle,
        width="fluid",
        blocks=list(blocks(report, iter(keys), figures.id, live)),
    )


def _save(document: Any, folders: list[Path]) -> str:
    """Keep one report for each set of folders in each project: a new object would make a second one."""
    record = folders[0] / PUBLISHED
    known = read_json(record)["reports"] if record.exists() else {}
    relative = [os.path.relpath(folder, folders[0]) for folder in folders]
    key = fingerprint({"folders": relative, "project": document.project, "entity": document.entity})
    document.id = known.get(key, "")
    document.save()
    write_json(record, {"reports": known | {key: document.id}})
    # The client puts the title into the address unescaped. Only the id after it counts.
    document.title = "report"
    return document.url
