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
