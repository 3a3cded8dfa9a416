# Input for `promtool test rules`. Host "well" must raise no alert.
rule_files:
  - ../../../packaging/agent/alerts.yml
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: neutron_ovs_fix_agent_loop_timestamp_seconds{instance="well"}
        values: 0+60x30
      - series: neutron_ovs_fix_agent_loop_timestamp_seconds{instance="ill"}
        values: 0+60x10 600x20
      - series: neutron_ovs_fix_agent_reading_age_seconds{instance="well"}
        values: 0x28 20 20
      - series: neutron_ovs_fix_agent_reading_age_seconds{instance="ill"}
        values: 0x20 60+60x10
      - series: neutron_ovs_fix_agent_agreement_age_seconds{instance="well"}
        values: 30x26 90+60x4
      - series: neutron_ovs_fix_agent_agreement_age_seconds{instance="ill"}
        values: 30x10 90+60x20
      - series: neutron_ovs_fix_agent_ports{instance="well",state="parked"}
        values: 3x30
      - series: neutron_ovs_fix_agent_ports{instance="well",state="waiting"}
        values: 0x26 5x4
      - series: neutron_ovs_fix_agent_ports{instance="ill",state="failing"}
        values: 0x10 1x20
      - series: neutron_ovs_fix_agent_unsent_reports{instance="well"}
        values: 0x26 40x4
      - series: neutron_ovs_fix_agent_unsent_reports{instance="ill"}
        values: 0x10 2x20
      - series: neutron_ovs_fix_agent_repairs_total{instance="well",reason="device_lost"}
        values: 0+1x30
      - series: neutron_ovs_fix_agent_repairs_total{instance="well",reason="flows_stray"}
        values: 0x30
      - series: neutron_ovs_fix_agent_repairs_total{instance="ill",reason="flows_missing"}
        values: 0x20 1x10
      - series: neutron_ovs_fix_agent_wiring_seconds_bucket{instance="well",le="0.5"}
        values: 0+1x30
      - series: neutron_ovs_fix_agent_wiring_seconds_bucket{instance="well",le="+Inf"}
        values: 0+1x30
      - series: neutron_ovs_fix_agent_wiring_seconds_bucket{instance="ill",le="10.0"}
        values: 0x30
      - series: neutron_ovs_fix_agent_wiring_seconds_bucket{instance="ill",le="30.0"}
        values: 0+1x30
      - series: neutron_ovs_fix_agent_wiring_seconds_bucket{instance="ill",le="+Inf"}
        values: 0+1x30
    promql_expr_test:
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (instance, alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="ill",alertname="NeutronOvsAgentStalled"}', value: 1}
          - {labels: '{instance="ill",alertname="NeutronOvsAgentCannotReadOvsdb"}', value: 1}
          - {labels: '{instance="ill",alertname="NeutronOvsAgentPortsNotWired"}', value: 1}
          - {labels: '{instance="ill",alertname="NeutronOvsAgentReportsUnsent"}', value: 1}
          - {labels: '{instance="ill",alertname="NeutronOvsAgentCannotCompareWithServer"}', value: 1}
          - {labels: '{instance="ill",alertname="NeutronOvsAgentDrift"}', value: 1}
          - {labels: '{instance="ill",alertname="NeutronOvsAgentSlowWiring"}', value: 1}
