"""Random rule sets: `trace` and `audit` beside packets that are really sent.

The steps are those of tests.rulesets, so the server is the simulation's, and br-int is
on a real ovs-vswitchd with real connection tracking.

api     what Neutron's API would say of the simulated server
wire    the real switch, and packets through it
run     takes the steps, and judges both commands after each
"""
