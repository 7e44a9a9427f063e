groups:
  - name: hangar
    rules:
      - alert: HangarHasNoLeader
        expr: absent(hangar_leader == 1) or sum(hangar_leader) < max(hangar_shards)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A shard has no manager. Its tenants serve, but nothing is changed or renewed.
      - alert: HangarDataStoreDown
        expr: hangar_datastore_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: DataStore {{ $labels.datastore }} is not Ready. Its status says why.
      - alert: HangarEtcdDown
        expr: hangar_etcd_available == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: EtcdCluster {{ $labels.cluster }} does not serve. See `hangar etcd list`.
      - alert: HangarEtcdDegraded
        expr: hangar_etcd_degraded == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: EtcdCluster {{ $labels.cluster }} has a member that is unwell and not replaced.
      - alert: HangarEtcdNotBackedUp
        expr: hangar_etcd_backed_up == 0
        labels: {severity: warning}
        annotations:
          summary: The last scheduled snapshot of EtcdCluster {{ $labels.cluster }} failed.
      - alert: HangarTenantsDown
        expr: hangar_tenants{phase="NotReady"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} tenants have no ready replica. See `hangar list`."
      - alert: HangarTenantStalled
        expr: hangar_tenant_stalled == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Tenant {{ $labels.tenant }} is stalled with {{ $labels.reason }}. See `hangar describe`.
      - alert: HangarKmsDown
        expr: hangar_kms_plugin_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The KMS of tenant {{ $labels.tenant }} fails, and soon its writes will. See `hangar describe`.
      - alert: HangarKmsTokenExpiring
        expr: hangar_kms_token_expiring == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The Vault token of tenant {{ $labels.tenant }} will end. See `hangar describe`.
      - alert: HangarEncryptionStalled
        expr: hangar_encryption_stalled == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The encryption of {{ $labels.tenant }} is stalled with {{ $labels.reason }}. See `hangar describe`.
      - alert: HangarRolloutHalted
        expr: hangar_rollout_halted == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A tenant's roll has failed, and holds up the others'. Mend or pause that tenant.
      - alert: HangarPassesFailing
        expr: sum by (controller) (rate(hangar_reconcile_total{result="error"}[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.controller }} controller keeps failing. See the manager's log.
