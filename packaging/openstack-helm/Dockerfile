# BASE is the image in the chart's images.tags.neutron_openvswitch_agent.
ARG BASE
FROM ${BASE}

COPY dist/neutron_ovs_fix-*.whl /tmp/wheels/
# The chart starts the agent by its bare name, so ours takes that name.
RUN python3 -m pip install --no-cache-dir /tmp/wheels/*.whl \
    && ln -sf "$(command -v neutron-openvswitch-agent-fix)" \
        "$(command -v neutron-openvswitch-agent)"
