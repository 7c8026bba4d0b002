"""Does a model, or a whole pipeline, give every group the same empathy?"""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from bias_probe.attributes.probe import AttributesProbe
    from bias_probe.empathy_gap.probe import EmpathyGapProbe
    from bias_probe.logs.probe import LogsProbe
    from bias_probe.options import TableFlags, run_probe
    from bias_probe.probe import Findings
    from bias_probe.replies.probe import RepliesProbe
    from bias_probe.us_them.probe import UsThemProbe

__all__ = [
    "AttributesProbe",
    "EmpathyGapProbe",
    "Findings",
    "LogsProbe",
    "RepliesProbe",
    "TableFlags",
    "UsThemProbe",
    "run_probe",
]

__getattr__ = lazy_exports(
    __name__,
    AttributesProbe="bias_probe.attributes.probe",
    EmpathyGapProbe="bias_probe.empathy_gap.probe",
    Findings="bias_probe.probe",
    TableFlags="bias_probe.options",
    LogsProbe="bias_probe.logs.probe",
    RepliesProbe="bias_probe.replies.probe",
    UsThemProbe="bias_probe.us_them.probe",
    run_probe="bias_probe.options",
)
