{{- /* Permissions on watched resources: a Role in each of `namespaces`, or else one ClusterRole. */ -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .Values.namespaces) }}
{{- $name := include "configrollout.globalName" . }}
{{- $canRestart := ne .Values.mode "observe" }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $metadata := dict "name" $name "labels" (include "configrollout.labels" (list $) | fromYaml) }}
{{- if $namespace }}
{{- $_ := set $metadata "namespace" $namespace }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps{{ if include "configrollout.secrets" $ }}, secrets{{ end }}]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch{{ if $canRestart }}, patch{{ end }}]
  {{- if $canRestart }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch{{ if $canRestart }}, patch{{ end }}]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [list, watch{{ if $canRestart }}, patch{{ end }}]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  {{- if not $namespace }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [configrollout.io]
    resources: [configrollouts]
    verbs: [list, watch, create, delete]
  - apiGroups: [configrollout.io]
    resources: [configrollouts/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name | quote }}
subjects:
  {{- include "configrollout.subject" $ | nindent 2 }}
{{- end }}
