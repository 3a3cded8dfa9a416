"""The agent's decisions. Nothing here does I/O, or imports Neutron or the rest of us.

reading  the switch's rows at one instant
ledger   what the agent holds for each port, and what it has heard about it
planner  compares the two, and says what to fence, release, wire and forget
reports  the statuses that the server has yet to be told
repairs  which changes Neutron's own logic would have missed
trunks   which trunk bridges have come and gone
batches  keeps one port's failure away from the others of its batch
backoff  how long to leave alone a thing whose repair keeps being undone
pacer    when the next iteration starts
"""
