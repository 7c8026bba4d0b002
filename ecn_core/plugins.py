"""`ecn plugins`."""

from ecn_core.options import Json
from ecn_core.registry import installed, origin
from ecn_core.terminal import print_json, print_table


def list_plugins() -> list[dict[str, str]]:
    """Everything registered, without importing any of it."""
    return [
        {"kind": entry.group[4:-1], "name": entry.name, "package": origin(entry), "target": entry.value}
        for entry in sorted(installed(), key=lambda entry: (entry.group, entry.name))
    ]


def plugins_command(as_json: Json = False) -> None:
    """List the installed providers, stages, pipelines, judges and commands."""
    plugins = list_plugins()
    if as_json:
        print_json({"plugins": plugins})
    else:
        print_table(list(plugins[0]), [list(plugin.values()) for plugin in plugins])
