"""A job's result in Python: its rows for a data frame, and its tables in a notebook."""

from typing import Any

from jinja2 import Environment

from ecn_core.runs.folder import read_run
from ecn_core.runs.reports import report_for

_TABLES = """{% for table in tables %}<table><caption>{{ table.title }}</caption>
<tr>{% for name in table.header %}<th>{{ name }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table><p>{{ table.note }}</p>{% endfor %}"""


class SavedResult:
    out: str

    def rows(self) -> list[dict[str, Any]]:
        """What `ecn export` writes. `pandas.DataFrame` takes it."""
        with read_run(self.out) as folder:
            return list(report_for(folder).rows(folder))

    def _repr_html_(self) -> str:
        with read_run(self.out) as folder:
            tables = report_for(folder).tables(self)
        return Environment(autoescape=True).from_string(_TABLES).render(tables=tables)
