# A Prometheus rule file. The chart wraps the groups of the enabled controllers in a PrometheusRule.
groups:
  - name: nodeward
    rules:
      - alert: NodewardNoLeader
        expr: absent(nodeward_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of nodeward leads.
          description: Jobs stand still, and nodes in mid-upgrade roll back when their commitWithin is over.

  - name: nodeward-jobs
    rules:
      - alert: NodewardJobStalled
        # A job has no such series once it has ended, or while it waits on purpose.
        expr: time() - max by (controller, name) (nodeward_job_progress_timestamp_seconds) > 3600
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.controller }} job {{ $labels.name }} has not moved for an hour.
          description: Run `kubectl nodeward status {{ $labels.name }}` to see what it waits for.

  - name: nodeward-upgrade
    rules:
      - alert: NodewardUpgradeRolledBack
        expr: sum(increase(nodeward_upgrade_rollbacks_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A node has rolled its upgrade back.
          description: The node's entry in the status of its NodeUpgradeJob gives the cause.

  - name: nodeward-fuse-label
    rules:
      - alert: NodewardFuseUnhealthy
        expr: min by (kind, runtime_namespace, runtime) (nodeward_fuse_healthy) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A fuse of {{ $labels.kind }} {{ $labels.runtime_namespace }}/{{ $labels.runtime }} is failing.
          description: The runtime's FusesHealthy condition names the Pods and their nodes.

      - alert: NodewardDeadMounts
        expr: max by (kind, runtime_namespace, runtime) (nodeward_fuse_consumers{mount="dead"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Pods have lost their mounts of {{ $labels.kind }} {{ $labels.runtime_namespace }}/{{ $labels.runtime }}.
          description: Run `kubectl nodeward fuses {{ $labels.runtime }} -n {{ $labels.runtime_namespace }}` to see them, and add `--restart-consumers` to mend them.

  - name: nodeward-domain-status
    rules:
      - alert: NodewardDomainUnusable
        # A Domain that never had a node, such as a master's own, is left out. One whose last node
        # was deleted stays in, since the alert then rests on itself.
        expr: |
          max by (domain) (nodeward_domain_nodes{state="ready"}) == 0
          and on (domain) (max_over_time(nodeward_domain_nodes[1h]) > 0 or ALERTS{alertname="NodewardDomainUnusable"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No node of the Domain {{ $labels.domain }} takes work.
          description: Run `kubectl nodeward domains {{ $labels.domain }}` on the Domain's cluster to see why.

      - alert: NodewardDomainsUnwatched
        expr: min(nodeward_domain_connected) == 0 or max(nodeward_controller_failing{controller="domain-status"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: nodeward cannot watch the cluster that has Kuscia's Domains.
          description: What it says of them is out of date. Its log gives the cause.
