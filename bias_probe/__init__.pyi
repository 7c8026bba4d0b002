from .attributes.probe import AttributesProbe as AttributesProbe
from .empathy_gap.probe import EmpathyGapProbe as EmpathyGapProbe
from .logs.probe import LogsProbe as LogsProbe
from .options import TableFlags as TableFlags
from .options import run_probe as run_probe
from .probe import Findings as Findings
from .replies.probe import RepliesProbe as RepliesProbe
from .us_them.probe import UsThemProbe as UsThemProbe
