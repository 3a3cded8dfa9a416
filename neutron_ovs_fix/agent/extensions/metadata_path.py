"""The metadata_path extension."""

from neutron_ovs_fix.agent.extensions.base import Extension


class MetadataPath(Extension):
    #: It frees a port's address, and would take it from the row again although another
    #: guest has it by then. The two would get each other's metadata.
    keys_in_row = "provider_ip", "provider_mac"
