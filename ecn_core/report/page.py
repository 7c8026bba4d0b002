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
from ecn_core.report.overview import overview, together
from ecn_core.report.text import latex, markdown
from ecn_core.runs.folder import read_run
from ecn_core.runs.reports import report_for

_TABLES = {".md": markdown, ".tex": latex}
_MOST_CHOICES, _LONGEST_CHOICE = 100, 100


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
    """Those that a reader can choose from in a list, which an id or a long text is not."""
    found: dict[str, dict[str, None]] = {}
    for name, value in (tag for question in replies.questions for tag in question.tags.items()):
        found.setdefault(name, {})[value] = None
    return {
        name: sorted(filter(None, values), key=lambda value: value.zfill(9) if value.isdigit() else value)
        for name, values in found.items()
        if 1 < len(values) <= _MOST_CHOICES and max(map(len, values)) <= _LONGEST_CHOICE
    }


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
    """Write one HTML page, or the results table alone, and give its path.

    Args:
        runs: Run folders.
        out: The page; or the table, if it ends in `.md` or `.tex`. Default: the first run's `report.html`.
        overwrite: Replace a file there that is no report.
    """
    if isinstance(runs, str | Path) or not runs:
        raise InputError("Give a list of run folders.")
    paths = list(dict.fromkeys(Path(run).resolve() for run in runs))
    unique = len({path.name for path in paths}) == len(paths)
    page = Path(out or Path(runs[0]) / "report.html")
    table, sections, measures = _TABLES.get(page.suffix.lower()), [], {}
    for index, path in enumerate(paths, 1):
        name = path.name if unique else f"{path.name} ({index})"
        with read_run(path) as folder:
            report = report_for(folder)
            if table or len(paths) > 1:
                measures[name] = report.measures(folder)
            if not table:
                manifest = json.dumps(folder.manifest, indent=2, ensure_ascii=False)
                sections.append({"title": name, "blocks": report.page(folder), "manifest": manifest})
    if table:
        if not (figures := together(measures) if len(paths) > 1 else measures[name]):
            raise InputError(
                "There are no scores for a table. Add some with `ecn rescore DIR --judges empathy`."
            )
        check_free(page, overwrite)
        write_text(page, table(figures))
        return page
    if measures and (blocks := overview(measures)):
        sections.insert(0, {"title": "All runs", "blocks": blocks, "manifest": ""})
    check_free(page, overwrite, mark="<title>Empathy Cascade report</title>\n<style>")
    write_text(page, _render(sections), PRIVATE)
    return page
