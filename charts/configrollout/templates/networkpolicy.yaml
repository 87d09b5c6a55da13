{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "configrollout.metadata" (list .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "configrollout.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: {{ include "configrollout.port" . }}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    {{- /* Ports only: no Pod selector matches the API server, and its address varies by cluster. */}}
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ int . }}
        {{- end }}
{{- end }}
