"""What the other packages share: errors, the plugin registry, tables and the `ecn` command."""

from ecn_core.errors import EcnError, InputError, UnavailableError

__all__ = ["EcnError", "InputError", "UnavailableError"]
