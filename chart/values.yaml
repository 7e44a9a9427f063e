image:
  # Build it from the Dockerfile, and push it to a registry of yours.
  repository: hangar
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads, and the others stand by.
replicas: 2

# The DataStore for tenants that name none.
defaultDatastore: default
# Tenants that roll at once for a cause outside their own spec, such as a new Hangar.
maxConcurrentRollouts: 3
# While Kamaji runs too: manage only the tenants that have been adopted.
besideKamaji: false
# If false, apply the CRDs from `hangar manifests` yourself.
installCRDs: true
# CIDRs that networkProfile.allowAddressAsExternalIP may take an address from.
externalIPRanges: []
extraArgs: []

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
