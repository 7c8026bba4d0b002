"""One self-contained HTML page for one or several runs."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ecn_core.errors import InputError
from ecn_core.files import PRIVATE, check_free, write_text
from ecn_core.report.blocks import Answer, Replies
from ecn_core.report.overview import overview
from ecn_core.runs.folder import read_run
from ecn_core.runs.reports import report_for


def _packed(answer: Answer) -> dict[str, Any]:
    """Stages and prompts are most of a run's text, and few are ever opened."""
    folds = base64.b64encode(zlib.compress(json.dumps(answer.folds).encode())).decode()
    return vars(answer) | {"folds": folds if answer.folds else None}


def _data(replies: Replies) -> str:
    """JSON that can neither close its script element nor open a comment there."""
    questions = [vars(each) | {"answers": list(map(_packed, each.answers))} for each in replies.questions]
    text = json.dumps({"judges": replies.judges, "questions": questions}, ensure_ascii=False)
    return text.replace("<", "\\u003c")


def _tags(replies: Replies) -> dict[str, list[str]]:
    found: dict[str, dict[str, None]] = {}
    for name, value in (tag for question in replies.questions for tag in question.tags.items()):
        found.setdefault(name, {})[value] = None
    return {name: list(values) for name, values in found.items() if len(values) > 1}


def _render(sections: list[dict[str, Any]]) -> str:
    templates = Environment(
        loader=PackageLoader("ecn_core.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"kind": lambda block: type(block).__name__, "data": _data, "tags": _tags}
    script = (files("ecn_core.report") / "replies.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return templates.get_template("page.html").render(
        sections=sections, script=script, script_hash=script_hash
    )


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
    if measures and (blocks := overview(measures)):
        sections.insert(0, {"title": "All runs", "blocks": blocks, "manifest": ""})
    page = Path(out or Path(runs[0]) / "report.html")
    check_free(page, overwrite, mark="<title>Empathy Cascade report</title>\n<style>")
    write_text(page, _render(sections), PRIVATE)
    return page
