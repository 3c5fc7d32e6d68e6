"""A report as a W&B Report."""

import io
import json
import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from lit_crdp.errors import RunFailure, UserError
from lit_crdp.report import wandb_client
from lit_crdp.report.charts import render
from lit_crdp.report.content import Block, Chart, Code, Plot, Report, Table, Text
from lit_crdp.report.folders import Paths, distinct_names
from lit_crdp.report.tables import as_markdown, markdown_text, numbered_slugs
from lit_crdp.runs import fingerprint, read_json, write_json

PUBLISHED = "published.json"
MOST_ROWS, MOST_TITLE = 100, 128
_GRID_WIDTHS = {"quarter": 6, "small": 8, "half": 12, "full": 24}


def publish(
    report: Report, paths: Paths, project: str | None = None, entity: str | None = None, timeout: float = 60
) -> str:
    """Create the W&B Report on these folders, or update it, and return its address. Only the team can open it."""
    try:
        wandb_client.require_login()
    except UserError as error:
        raise UserError(f"Cannot publish: {error}.") from None
    records = [
        read_json(path) for run in report.runs if (path := run.path / wandb_client.RUN_RECORD).exists()
    ]
    project = project or next((record["project"] for record in records), wandb_client.PROJECT)
    entity = entity or next((record["entity"] for record in records if record["project"] == project), None)
    folders = sorted(distinct_names(paths))
    try:
        return _publish(report, folders, records, project, entity, timeout)
    except Exception as error:
        raise RunFailure(f"W&B did not take the report ({wandb_client.reason(error)}).") from error


def _publish(
    report: Report, folders: list[Path], records: list[dict], project: str, entity: str | None, timeout: float
) -> str:
    import wandb_workspaces.reports.v2 as wr

    charts = list(report.blocks(Chart))
    keys = [f"figures/{name}" for name in numbered_slugs(chart.title for chart in charts)]
    title = report.title[:MOST_TITLE]
    figures = _upload_figures(
        dict(zip(keys, charts, strict=True)), title, folders[0], project, entity, timeout
    )
    entity = figures.entity
    # Training curves are drawn from the runs themselves, if all of them were logged online to this project.
    live = [
        one["id"]
        for one in records
        if (one["mode"], one["project"], one["entity"]) == ("online", project, entity)
    ]
    grids = _Grids(
        wr, dict(zip(map(id, charts), keys, strict=True)), figures.id, live * (len(live) == len(report.runs))
    )
    document = wr.Report(
        project=project, entity=entity, title=title, description=report.subtitle, width="fluid"
    )
    document.blocks = list(_blocks(wr, report, grids))

    # One report for each set of folders and each project. Relative paths survive a move of them all.
    record = folders[0] / PUBLISHED
    known = read_json(record)["reports"] if record.exists() else {}
    others = [os.path.relpath(folder, folders[0]) for folder in folders]
    key = fingerprint({"folders": others, "project": project, "entity": entity})
    document.id = known.get(key, "")
    wandb_client.within(timeout, document.save)
    write_json(record, {"reports": known | {key: document.id}})
    return wandb_client.within(timeout, lambda: document.url)


def _upload_figures(
    charts: dict[str, Chart], title: str, directory: Path, project: str, entity: str | None, timeout: float
) -> Any:
    """A W&B Report shows only what some run has logged, so a new run holds the figures."""
    import wandb

    images = {key: Image.open(io.BytesIO(render(chart, "png"))) for key, chart in charts.items()}
    place = {"id": secrets.token_hex(6), "project": project, "entity": entity, "dir": directory}
    run = wandb_client.start_run(
        timeout, "online", job_type="report", name=f"Figures: {title}"[:MOST_TITLE], **place
    )
    with run:
        run.log({key: wandb.Image(image, caption=charts[key].note or None) for key, image in images.items()})
    return run


class _Grids:
    """Makes panel grids: native plots of `live` runs where there are any, else the logged figures."""

    def __init__(self, wr: Any, keys: dict[int, str], figures: str, live: list[str]) -> None:
        self._wr, self._keys, self._figures, self._live = wr, keys, figures, live

    def is_live(self, chart: Chart) -> bool:
        return bool(self._live and isinstance(chart, Plot) and chart.logged)

    def of(self, charts: Sequence[Any]) -> Any:
        wr, live = self._wr, self.is_live(charts[0])
        panels, x, y = [], 0, 0
        for chart in charts:
            width = _GRID_WIDTHS[chart.size]
            x, y = (x, y) if x + width <= 24 else (0, y + 10)
            shared = {"title": chart.title, "layout": wr.Layout(x=x, y=y, w=width, h=10)}
            x += width
            if live:
                panels.append(wr.LinePlot(x="epoch", y=list(chart.logged), **shared))
            else:
                panels.append(wr.MediaBrowser(media_keys=[self._keys[id(chart)]], num_columns=1, **shared))
        runs = wr.Runset(filters=f"Metric('ID') in {json.dumps(self._live if live else [self._figures])}")
        return wr.PanelGrid(runsets=[runs], panels=panels, hide_run_sets=not live)


def _blocks(wr: Any, report: Report, grids: _Grids) -> Iterator[Any]:
    yield from (_prose(wr, text) for text in report.verdict)
    if report.highlights:
        row = {highlight.label: f"{highlight.figure} ({highlight.detail})" for highlight in report.highlights}
        yield wr.MarkdownBlock(as_markdown(Table("", [row])))
    for section in report.sections:
        yield wr.H2(section.title)
        for live, blocks in groupby(
            section.blocks, lambda b: grids.is_live(b) if isinstance(b, Chart) else None
        ):
            yield from [_prose(wr, block) for block in blocks] if live is None else [grids.of(list(blocks))]


def _prose(wr: Any, block: Block) -> Any:
    if isinstance(block, Text):
        return wr.CalloutBlock(block.text) if block.warning else wr.P(block.text)
    if isinstance(block, Code):
        return wr.CodeBlock(block.text, language=None)
    assert isinstance(block, Table)
    cut = f" The first {MOST_ROWS} of {len(block.rows):,} rows." * (len(block.rows) > MOST_ROWS)
    table = as_markdown(replace(block, rows=block.rows[:MOST_ROWS]))
    return wr.MarkdownBlock(f"**{markdown_text(block.title)}**\n\n{table}\n{markdown_text(block.note + cut)}")
