"""Leave nothing behind when a port goes away; never harm one that stays."""

from importlib import metadata

try:
    VERSION = metadata.version("neutron-ovs-fix")
except metadata.PackageNotFoundError:
    VERSION = "(not installed)"
