"""neutron-ovs-fix audit. It imports nothing from Neutron, and only fix/ changes a host.

Gathering
  live, saved   a Snapshot, from this host or from each host in saved output
  sources       each host's files, in folders and archives
  dumps, text/  the flows and OVSDB rows in saved text
  assembly      a Snapshot from those
  cuts          signs that a dump is truncated
  addresses     one spelling for each MAC and IP address
  cloud         what Neutron's API says about a host's ports
Judging, all of it pure
  snapshot      what one look at a switch shows
  wiring        what the flows provide for each ofport and local VLAN
  judge         the leftovers: what belongs to no live port, and whom it harms
  health        the problems: what a live port or a bridge lacks
  bindings      more problems: where the switch and the cloud disagree
  trunks, tunnels   more problems: those that lead to no guest any more
  survey        all of these for one look
  findings      leftovers and problems by port, the worst first
Acting and reporting
  fix/          remove the leftovers
  looks         the options and the looks that `audit` and `diagnose` share
  table, tally  the report's rows, and its metrics
  command       connects them
"""
