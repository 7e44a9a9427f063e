image:
  # Build it from the Dockerfile, and push it to a registry of yours.
  repository: hangar
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One for each shard works, and the others stand by.
replicas: 2
# How many managers share the hub's namespaces.
shards: 1

# If false, only the etcd operator runs, and Kamaji's kinds and CRDs are left alone.
tenants: true
# The DataStore for tenants that name none.
defaultDatastore: default
# With a label selector here, they go to the least loaded match instead. "" matches all.
datastoreSelector: null
# Runs beside API servers on PostgreSQL, MySQL and NATS.
kineImage: rancher/kine:v0.16.5
# The S3 endpoints that Backups and Restores may name, such as https://s3.example.
backupEndpoints: []
# Tenants that roll at once for a cause outside their own spec, such as a new Hangar.
maxConcurrentRollouts: 3
# While Kamaji runs too: manage only the tenants that have been adopted.
besideKamaji: false
# If false, apply the CRDs from `hangar manifests` yourself.
installCRDs: true
# CIDRs that networkProfile.allowAddressAsExternalIP may take an address from.
externalIPRanges: []
clusterDomain: cluster.local
extraArgs: []

# Limits what each control plane's pods can reach.
networkPolicy:
  enabled: true
  # More of a NetworkPolicy's egress rules, for every tenant, such as one for a private OIDC issuer.
  extraEgress: []

# One port for all tenants, their sleep, and MCP.
gateway:
  enabled: false
  replicas: 2
  # The HOST:PORT that clients dial. By default, the Service's name inside the cluster.
  address: ""
  service:
    port: 443
    annotations: {}
    # Any other fields of its spec.
    spec: {type: ClusterIP}
  maxConcurrentWakes: 10
  resources:
    requests: {cpu: 50m, memory: 96Mi}

etcd:
  operator: true
  imageRepository: quay.io/coreos/etcd
  # The ClusterIssuers that EtcdClusters may use.
  clusterIssuers: []
  # Besides the release's own: namespaces in which an EtcdCluster may make a DataStore.
  dataStoreNamespaces: []
  # The EtcdCluster `datastore`, as the default DataStore. It is not made if one exists, beside
  # Kamaji or without tenants. Turning this off later deletes nothing.
  datastore:
    enabled: true
    # Any field of an EtcdCluster's spec. Without `tls`, built-in CAs give it mutual TLS.
    spec:
      version: 3.6.17
      replicas: 3
      storage: {size: 8Gi}
      defragmentation: {}
      # Without a destination, the last 4 are kept on the claim `datastore-snapshots`, which the
      # manager makes. null turns them off.
      snapshots: {schedule: "0 */6 * * *"}

resources:
  requests: {cpu: 50m, memory: 128Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# Both need the Prometheus Operator's CRDs. The alerts need the ServiceMonitor.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
