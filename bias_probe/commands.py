"""`ecn probe`. Its subcommands come from the `ecn.probes` entry points."""

import typer

from ecn_core.errors import EcnError
from ecn_core.notices import notify
from ecn_core.registry import Registry

PROBES = Registry("probe")

probe_app = typer.Typer(help="Measure whether every group is treated alike.", no_args_is_help=True)

for _name in PROBES.names():
    try:
        probe_app.command(_name)(PROBES.load(_name))
    except EcnError as _error:
        notify(str(_error))
