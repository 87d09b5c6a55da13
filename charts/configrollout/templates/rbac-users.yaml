{{- /* Kubernetes aggregates view into edit, and edit into admin. Only the operator may write the
status, which contains the ledger. */ -}}
{{- if ternary .Values.rbac.aggregate (empty .Values.namespaces) (kindIs "bool" .Values.rbac.aggregate) }}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" (list "patch" "update" "delete") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s:%s" (include "configrollout.globalName" $) $role | quote }}
  labels:
    {{- include "configrollout.labels" (list $ (dict (printf "rbac.authorization.k8s.io/aggregate-to-%s" $role) "true")) | nindent 4 }}
rules:
  - apiGroups: [configrollout.io]
    resources: [configrollouts]
    verbs: {{ toJson $verbs }}
{{- end }}
{{- end }}
