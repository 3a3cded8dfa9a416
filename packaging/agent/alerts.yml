# Prometheus alert rules for the file that [ovs_fix] metrics_file names.
groups:
  - name: neutron-ovs-fix-agent
    rules:
      - alert: NeutronOvsAgentStalled
        expr: time() - neutron_ovs_fix_agent_loop_timestamp_seconds > 300
        labels:
          severity: critical
        annotations:
          summary: The agent's loop has not run for five minutes, so no port is wired.
      - alert: NeutronOvsAgentCannotReadOvsdb
        expr: neutron_ovs_fix_agent_reading_age_seconds > 60
        labels:
          severity: critical
        annotations:
          summary: The agent cannot read OVSDB, so no port is wired or removed.
      - alert: NeutronOvsAgentPortsNotWired
        expr: neutron_ovs_fix_agent_ports{state=~"failing|waiting"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Ports have been {{ $labels.state }} for ten minutes. The agent's log names them.
      - alert: NeutronOvsAgentReportsUnsent
        expr: neutron_ovs_fix_agent_unsent_reports > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The server is not taking the agent's reports, so statuses are out of date.
      - alert: NeutronOvsAgentCannotCompareWithServer
        expr: neutron_ovs_fix_agent_agreement_age_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: The host has not agreed with the server for ten minutes, and may have missed a change.
      - alert: NeutronOvsAgentDrift
        expr: >-
          increase(neutron_ovs_fix_agent_repairs_total{
            reason=~"flows_missing|flows_stray|tag_changed"}[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Something other than the agent has changed flows or tags ({{ $labels.reason }}).
      - alert: NeutronOvsAgentSlowWiring
        expr: >-
          histogram_quantile(0.9,
            rate(neutron_ovs_fix_agent_wiring_seconds_bucket[30m])) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: One in ten new ports waits over ten seconds to be wired.
