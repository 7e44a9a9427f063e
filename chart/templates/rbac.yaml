apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hangar.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-manager
rules:
  {{- if .Values.tenants }}
  - apiGroups: [kamaji.clastix.io]
    resources: [tenantcontrolplanes, datastores, kubeconfiggenerators]
    verbs: [get, list, watch, patch]
  - apiGroups: [kamaji.clastix.io]
    resources: [tenantcontrolplanes]
    verbs: [create, delete]
  - apiGroups: [kamaji.clastix.io]
    resources: [tenantcontrolplanes/status, datastores/status, kubeconfiggenerators/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - tenantcontrolplanes.kamaji.clastix.io
      - datastores.kamaji.clastix.io
      - kubeconfiggenerators.kamaji.clastix.io
    verbs: [get{{ if .Values.installCRDs }}, create, patch{{ end }}]
  - apiGroups: [kubehangar.io]
    resources:
      - backups
      - backupschedules
      - restores
      - encryptions
      - pools
      - catalogentries
      - retainedtenants
      - checkpoints
      - resets
      - historyqueries
      - upgrades
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [kubehangar.io]
    resources:
      - backups/status
      - backupschedules/status
      - restores/status
      - encryptions/status
      - pools/status
      - catalogentries/status
      - retainedtenants/status
      - checkpoints/status
      - resets/status
      - historyqueries/status
      - upgrades/status
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - backups.kubehangar.io
      - backupschedules.kubehangar.io
      - restores.kubehangar.io
      - encryptions.kubehangar.io
      - pools.kubehangar.io
      - catalogentries.kubehangar.io
      - retainedtenants.kubehangar.io
      - checkpoints.kubehangar.io
      - resets.kubehangar.io
      - historyqueries.kubehangar.io
      - upgrades.kubehangar.io
    verbs: [get{{ if .Values.installCRDs }}, create, patch{{ end }}]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces, pods, limitranges]
    verbs: [list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, delete, patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [tlsroutes]
    verbs: [get, list, watch, create, update, delete]
  {{- end }}
  {{- if .Values.etcd.operator }}
  - apiGroups: [etcd-operator.cozystack.io]
    resources: [etcdclusters, etcdmembers, etcdsnapshots, etcddefrags]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [etcd-operator.cozystack.io]
    resources: [etcdclusters/status, etcdmembers/status, etcdsnapshots/status, etcddefrags/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - etcdclusters.etcd-operator.cozystack.io
      - etcdmembers.etcd-operator.cozystack.io
      - etcdsnapshots.etcd-operator.cozystack.io
      - etcddefrags.etcd-operator.cozystack.io
    verbs: [get{{ if .Values.installCRDs }}, create, patch{{ end }}]
  - apiGroups: [kamaji.clastix.io]
    resources: [datastores]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [get, create, patch, delete]
  {{- end }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hangar-manager}
subjects:
  - {kind: ServiceAccount, name: hangar-manager, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hangar.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hangar.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hangar-manager}
subjects:
  - {kind: ServiceAccount, name: hangar-manager, namespace: {{ .Release.Namespace | quote }}}
