"""One self-contained HTML page for one or several runs."""

import json
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from ecn_core.errors import InputError
from ecn_core.files import PRIVATE, check_free, write_text
from ecn_core.report.blocks import Block, Plot, Table, estimate
from ecn_core.report.plots import Point, interval_plot
from ecn_core.runs.folder import read_run
from ecn_core.runs.reports import Measure, report_for


def _overview(measures: dict[str, list[Measure]]) -> list[Block]:
    panels: dict[str, list[Point]] = {}
    rows = []
    for run, figures in measures.items():
        for m in figures:
            panels.setdefault(m.name, []).append(Point(f"{run}: {m.arm}", m.mean, m.interval))
            rows.append((m.name, m.arm, run, estimate(m.mean, m.interval), m.n, m.unscored))
    if not rows:
        return []
    header = ("figure", "of", "run", "mean [95% interval]", "n", "unscored")
    return [Plot("Means with 95% intervals", interval_plot(panels)), Table("Figures", header, sorted(rows))]


def write_report(
    runs: Sequence[str | Path], out: str | Path | None = None, *, overwrite: bool = False
) -> Path:
    """Write one HTML page, and give its path.

    Args:
        runs: Run folders.
        out: The page. Default: `report.html` in the first run's folder.
        overwrite: Replace a file there that is no report.
    """
    if isinstance(runs, str | Path) or not runs:
        raise InputError("Give a list of run folders.")
    paths = list(dict.fromkeys(Path(run).resolve() for run in runs))
    unique = len({path.name for path in paths}) == len(paths)
    sections, measures = [], {}
    for index, path in enumerate(paths, 1):
        name = path.name if unique else f"{path.name} ({index})"
        with read_run(path) as folder:
            report = report_for(folder)
            manifest = json.dumps(folder.manifest, indent=2, ensure_ascii=False)
            sections.append({"title": name, "blocks": report.page(folder), "manifest": manifest})
            if len(paths) > 1:
                measures[name] = report.measures(folder)
    if overview := _overview(measures):
        sections.insert(0, {"title": "All runs", "blocks": overview, "manifest": ""})
    templates = Environment(
        loader=PackageLoader("ecn_core.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    page = Path(out or Path(runs[0]) / "report.html")
    check_free(page, overwrite, mark="<title>Empathy Cascade report</title>\n<style>")
    write_text(page, templates.get_template("page.html").render(sections=sections), PRIVATE)
    return page
