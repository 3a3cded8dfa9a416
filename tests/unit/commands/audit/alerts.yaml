# For `promtool test rules`. Each host has one thing wrong, and "passing" only briefly.
rule_files: [../../../../packaging/audit/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: neutron_ovs_fix_audit_findings_by_severity{instance="open",severity="critical"}
        values: 1x90
      - series: neutron_ovs_fix_audit_findings_by_severity{instance="dark",severity="high"}
        values: 1x90
      - series: neutron_ovs_fix_audit_findings_by_severity{instance="passing",severity="high"}
        values: 1x10 0x80
      - series: neutron_ovs_fix_audit_findings_by_severity{instance="leaky",severity="medium"}
        values: 1x90
      - series: neutron_ovs_fix_audit_findings_by_severity{instance="untidy",severity="low"}
        values: 1x90
      - series: neutron_ovs_fix_audit_status{instance="failing"}
        values: 2x90
      - series: neutron_ovs_fix_audit_status{instance="untidy"}
        values: 1x90
      - series: neutron_ovs_fix_audit_last_run_timestamp_seconds{instance="idle"}
        values: 0x90
      - series: neutron_ovs_fix_audit_last_run_timestamp_seconds{instance="untidy"}
        values: 0+60x90
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="OvsAuditPortExposed",instance="open"}', value: 1}
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="OvsAuditPortExposed",instance="open"}', value: 1}
          - {labels: '{alertname="OvsAuditPortCutOff",instance="dark"}', value: 1}
          - {labels: '{alertname="OvsAuditLeftovers",instance="leaky"}', value: 1}
          - {labels: '{alertname="OvsAuditCannotTell",instance="failing"}', value: 1}
          - {labels: '{alertname="OvsAuditNotRunning",instance="idle"}', value: 1}
