---
# Values for the neutron chart. Name the image that you built from ./Dockerfile.
images:
  tags:
    neutron_openvswitch_agent: registry.example.org/neutron:ovs-fix
