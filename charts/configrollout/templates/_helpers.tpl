{{- define "configrollout.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-configrollout" .Release.Name) (contains "configrollout" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where two releases with one name would collide. */}}
{{- define "configrollout.globalName" -}}
{{ include "configrollout.fullname" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "configrollout.selector" -}}
app.kubernetes.io/name: configrollout
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context, then any further label maps. None can override a selector label. */}}
{{- define "configrollout.labels" -}}
{{- $root := first . -}}
{{- $labels := include "configrollout.selector" $root | fromYaml -}}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- $_ = set $labels "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- range append (rest .) $root.Values.extraLabels -}}
{{- $labels = merge $labels (. | default dict) -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end }}

{{/* The metadata of an object in the release's namespace. Same arguments as configrollout.labels. */}}
{{- define "configrollout.metadata" -}}
name: {{ include "configrollout.fullname" (first .) | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "configrollout.labels" . | nindent 2 }}
{{- end }}

{{- define "configrollout.image" -}}
{{- with .Values.image -}}
{{- if .digest -}}
{{ .repository }}@{{ .digest }}
{{- else -}}
{{- /* Helm reads a number in a values file as a float, which would print as 2.0270104e+07. */ -}}
{{ .repository }}:{{ ternary .tag (int64 .tag) (kindIs "string" .tag) | default $.Chart.AppVersion }}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "configrollout.port" -}}
{{ .Values.listen | splitList ":" | last }}
{{- end }}

{{- define "configrollout.leaseName" -}}
{{ .Values.leaseName | default (include "configrollout.fullname" .) }}
{{- end }}

{{/* "true" or empty. The flag and the RBAC both come from here, so they cannot disagree. */}}
{{- define "configrollout.secrets" -}}
{{- if ternary .Values.secrets .Values.reloaderAnnotations (kindIs "bool" .Values.secrets) }}true{{ end -}}
{{- end }}

{{/* The CRD's owner if that is not this release, or empty. Helm rejects a release that contains
an object with another owner. */}}
{{- define "configrollout.otherCrdOwner" -}}
{{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "configrollouts.configrollout.io" -}}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" . -}}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" . -}}
{{- if not $name -}}
a tool other than Helm
{{- else if or (ne $name $.Release.Name) (ne $namespace $.Release.Namespace) -}}
the release {{ $namespace }}/{{ $name }}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "configrollout.subject" -}}
- kind: ServiceAccount
  name: {{ include "configrollout.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
