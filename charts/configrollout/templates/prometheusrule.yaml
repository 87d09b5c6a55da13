{{- if .Values.prometheusRule.enabled -}}
{{- /* The labels that the ServiceMonitor's targets get, so that alerts cover only this release. */ -}}
{{- $name := include "configrollout.fullname" . }}
{{- $selector := printf "namespace=%q, job=%q" .Release.Namespace $name }}
{{- $logsCommand := printf "kubectl -n %s logs deployment/%s" .Release.Namespace $name -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "configrollout.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: configrollout
      rules:
        - alert: ConfigRolloutNoLeader
          expr: absent(configrollout_leader{ {{- $selector -}} } == 1)
          for: 5m
          labels:
            severity: critical
            namespace: {{ .Release.Namespace | quote }}
            job: {{ $name | quote }}
          annotations:
            summary: No replica is the leader, so config changes restart no workload.
            description: Run `{{ $logsCommand }}`.
        - alert: ConfigRolloutNotSynced
          expr: min by (namespace, job) (configrollout_synced{ {{- $selector -}} }) == 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A replica cannot list the resources that it watches.
            description: Run `{{ $logsCommand }}` for the cause and the fix.
        - alert: ConfigRolloutStalled
          expr: |-
            max by (namespace, job, reason) (configrollout_holds{ {{- $selector }}, reason=~"
            {{- list "RolloutFailed" "Halted" "BreakerOpen" "WindowsNeverOverlap" "SourceMissing" "KeyMissing"
              "InvalidAnnotation" "Paused" "OnDelete" "Partition" "PatchReverted" "ImmutableCached" "BarePod"
              "UnknownOwner" "WriteRefused" "NoReplacement" "LedgerUnreadable" "WorkloadUnreadable" | join "|" }}"}) > 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: {{ `Workloads are stalled with {{ $labels.reason }}, and require manual action.` }}
            description: Run `kubectl get configrollouts -A -o wide`. The MESSAGE column has the next step.
        - alert: ConfigRolloutPodsStale
          expr: max by (namespace, job) (configrollout_oldest_stale_seconds{ {{- $selector -}} }) > {{ int .Values.prometheusRule.staleAfterSeconds }}
          labels:
            severity: warning
          annotations:
            summary: {{ `Pods have run stale config for {{ $value | humanizeDuration }}.` }}
            description: Run `kubectl get configrollouts -A -o wide`. The MESSAGE column has the cause.
        - alert: ConfigRolloutApiErrors
          {{- /* 404, 409, 410 and 429 occur in normal operation: races, expired watches and disruption budgets. */}}
          expr: |-
            sum by (namespace, job) (rate(configrollout_api_requests_total{ {{- $selector }}, code!~"2..|404|409|410|429"}[5m]))
              / sum by (namespace, job) (rate(configrollout_api_requests_total{ {{- $selector -}} }[5m])) > 0.1
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: {{ `The API server fails or rejects {{ $value | humanizePercentage }} of requests.` }}
            description: Run `{{ $logsCommand }}`.
{{- end }}
