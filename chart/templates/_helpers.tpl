{{- define "hangar.selector" -}}
app.kubernetes.io/name: hangar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hangar.metadata" -}}
name: hangar-manager
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "hangar.selector" . | nindent 2 }}
{{- end }}

{{- define "hangar.image" -}}
{{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "hangar.makesDatastore" -}}
{{ if and .Values.tenants .Values.etcd.operator .Values.etcd.datastore.enabled (not .Values.besideKamaji) }}true{{ end }}
{{- end }}
