{{- if and .Values.replicas (lt (int .Values.replicas) (int .Values.shards)) }}
{{- fail "Each shard needs a manager. Set replicas to at least shards." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hangar.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "hangar.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hangar.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: hangar-manager
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hangar.selector" . | nindent 14 }}
      volumes:
        - {name: tmp, emptyDir: {}}
      containers:
        - name: manager
          image: {{ include "hangar.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - manager
            - {{ printf "--pod-namespace=%s" .Release.Namespace | quote }}
            - {{ printf "--datastore=%v" .Values.defaultDatastore | quote }}
            - --max-concurrent-rollouts={{ .Values.maxConcurrentRollouts }}
            - --shards={{ .Values.shards | default 1 }}
            - --beside-kamaji={{ .Values.besideKamaji }}
            - --install-crds={{ .Values.installCRDs }}
            {{- range .Values.externalIPRanges }}
            - {{ printf "--external-ip-range=%s" . | quote }}
            {{- end }}
            - --network-policies={{ .Values.networkPolicy.enabled }}
            {{- range .Values.networkPolicy.extraEgress }}
            - {{ printf "--extra-egress=%s" (toJson .) | quote }}
            {{- end }}
            {{- range .Values.backupEndpoints }}
            - {{ printf "--backup-endpoint=%s" . | quote }}
            {{- end }}
            {{- if not (kindIs "invalid" .Values.datastoreSelector) }}
            - {{ printf "--datastore-selector=%s" .Values.datastoreSelector | quote }}
            {{- end }}
            - {{ printf "--kine-image=%s" .Values.kineImage | quote }}
            - --tenants={{ .Values.tenants }}
            - --etcd-operator={{ .Values.etcd.operator }}
            - {{ printf "--operator-image=%s" (include "hangar.image" .) | quote }}
            - {{ printf "--etcd-image-repository=%s" .Values.etcd.imageRepository | quote }}
            - {{ printf "--cluster-domain=%s" .Values.clusterDomain | quote }}
            {{- range .Values.etcd.clusterIssuers }}
            - {{ printf "--cluster-issuer=%v" . | quote }}
            {{- end }}
            {{- range .Values.etcd.dataStoreNamespaces }}
            - {{ printf "--datastore-namespace=%v" . | quote }}
            {{- end }}
            {{- if include "hangar.makesDatastore" . }}
            {{- $spec := merge (dict) .Values.etcd.datastore.spec (dict "imagePullSecrets" .Values.imagePullSecrets) }}
            - {{ printf "--datastore-etcd=%s" (toJson $spec) | quote }}
            {{- end }}
            {{- with .Values.gateway }}
            {{- if and .enabled $.Values.tenants }}
            {{- $inside := printf "hangar-gateway.%s.svc:%v" $.Release.Namespace .service.port }}
            - {{ printf "--gateway-address=%s" (.address | default $inside) | quote }}
            - --max-concurrent-wakes={{ .maxConcurrentWakes }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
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
  {{- include "hangar.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "hangar.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080}
