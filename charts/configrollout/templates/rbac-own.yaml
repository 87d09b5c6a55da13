{{- /* Permissions on the operator's own objects. RBAC cannot restrict `create` to a resource name. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "configrollout.metadata" (list .) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [configrollout-control]
    verbs: [list, watch]
  {{- if .Values.leaderElect }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "configrollout.leaseName" . | quote }}]
    verbs: [get, update]
  {{- end }}
  {{- if include "configrollout.secrets" . }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [configrollout-digest-key]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "configrollout.metadata" (list .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "configrollout.fullname" . | quote }}
subjects:
  {{- include "configrollout.subject" . | nindent 2 }}
