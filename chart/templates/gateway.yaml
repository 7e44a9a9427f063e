{{- define "hangar.gateway.selector" -}}
app.kubernetes.io/name: hangar-gateway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
{{- define "hangar.gateway.metadata" -}}
name: hangar-gateway
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "hangar.gateway.selector" . | nindent 2 }}
{{- end }}
{{- if and .Values.gateway.enabled .Values.tenants }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hangar.gateway.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.gateway.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "hangar.gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hangar.gateway.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: hangar-gateway
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hangar.gateway.selector" . | nindent 14 }}
      containers:
        - name: gateway
          image: {{ include "hangar.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - gateway
            - {{ printf "--pod-namespace=%s" .Release.Namespace | quote }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: health, containerPort: 8081}
          startupProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Until no Service leads here any more.
            preStop: {sleep: {seconds: 5}}
          resources: {{ toJson .Values.gateway.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hangar.gateway.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  {{- toYaml .Values.gateway.service.spec | nindent 2 }}
  selector:
    {{- include "hangar.gateway.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.gateway.service.port }}, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "hangar.gateway.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "hangar.gateway.selector" . | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hangar.gateway.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hangar.gateway.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hangar-gateway]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hangar.gateway.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: hangar-gateway}
subjects:
  - {kind: ServiceAccount, name: hangar-gateway, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hangar-gateway
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hangar-gateway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hangar-gateway}
subjects:
  - {kind: ServiceAccount, name: hangar-gateway, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
