# Prometheus rules for the metrics of neutron-ovs-fix-audit.timer, which runs every ten
# minutes. A wait of 15 minutes therefore means that two runs in a row agree.
groups:
  - name: neutron-ovs-fix-audit
    rules:
      - alert: OvsAuditPortExposed
        expr: neutron_ovs_fix_audit_findings_by_severity{severity="critical"} > 0
        labels:
          severity: critical
        annotations:
          summary: Packets may pass on {{ $labels.instance }} that should not.
      - alert: OvsAuditPortCutOff
        expr: neutron_ovs_fix_audit_findings_by_severity{severity="high"} > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: A live port on {{ $labels.instance }} lacks traffic.
      - alert: OvsAuditLeftovers
        expr: neutron_ovs_fix_audit_findings_by_severity{severity="medium"} > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Departed ports have left flows on {{ $labels.instance }}.
      - alert: OvsAuditCannotTell
        expr: neutron_ovs_fix_audit_status == 2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The audit fails on {{ $labels.instance }}.
      - alert: OvsAuditNotRunning
        expr: time() - neutron_ovs_fix_audit_last_run_timestamp_seconds > 3600
        labels:
          severity: warning
        annotations:
          summary: The audit has not run on {{ $labels.instance }} for an hour.
