resources:
  - manifests.yaml
