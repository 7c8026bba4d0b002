"""What the other packages share: errors, the plugin registry, tables, run folders and the `ecn` command."""

from typing import TYPE_CHECKING

from ecn_core.errors import EcnError, InputError, UnavailableError
from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from ecn_core.doctor import diagnose
    from ecn_core.options import RunFlags, with_flags
    from ecn_core.plugins import list_plugins
    from ecn_core.report.blocks import Paragraph, Table
    from ecn_core.report.page import write_report
    from ecn_core.runs.export import export_run
    from ecn_core.runs.folder import Result, RunFolder, Unit, read_run
    from ecn_core.runs.gate import gate_run
    from ecn_core.runs.job import Job
    from ecn_core.runs.plan import Allowance
    from ecn_core.runs.reports import Measure, Report
    from ecn_core.tables.columns import strict_tables

__all__ = [
    "Allowance",
    "EcnError",
    "InputError",
    "Job",
    "Measure",
    "Paragraph",
    "Report",
    "Result",
    "RunFlags",
    "RunFolder",
    "Table",
    "UnavailableError",
    "Unit",
    "diagnose",
    "export_run",
    "gate_run",
    "list_plugins",
    "read_run",
    "strict_tables",
    "with_flags",
    "write_report",
]

__getattr__ = lazy_exports(
    __name__,
    Allowance="ecn_core.runs.plan",
    Job="ecn_core.runs.job",
    Measure="ecn_core.runs.reports",
    Paragraph="ecn_core.report.blocks",
    Report="ecn_core.runs.reports",
    Result="ecn_core.runs.folder",
    RunFlags="ecn_core.options",
    RunFolder="ecn_core.runs.folder",
    Table="ecn_core.report.blocks",
    Unit="ecn_core.runs.folder",
    diagnose="ecn_core.doctor",
    export_run="ecn_core.runs.export",
    gate_run="ecn_core.runs.gate",
    list_plugins="ecn_core.plugins",
    read_run="ecn_core.runs.folder",
    strict_tables="ecn_core.tables.columns",
    with_flags="ecn_core.options",
    write_report="ecn_core.report.page",
)
