"""What the other packages share: errors, the plugin registry, tables, run folders and the `ecn` command."""

from typing import TYPE_CHECKING

from ecn_core.errors import EcnError, InputError, UnavailableError
from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from ecn_core.doctor import diagnose
    from ecn_core.plugins import list_plugins
    from ecn_core.report.page import write_report
    from ecn_core.runs.export import export_run
    from ecn_core.runs.gate import gate_run

__all__ = [
    "EcnError",
    "InputError",
    "UnavailableError",
    "diagnose",
    "export_run",
    "gate_run",
    "list_plugins",
    "write_report",
]

__getattr__ = lazy_exports(
    __name__,
    diagnose="ecn_core.doctor",
    export_run="ecn_core.runs.export",
    gate_run="ecn_core.runs.gate",
    list_plugins="ecn_core.plugins",
    write_report="ecn_core.report.page",
)
