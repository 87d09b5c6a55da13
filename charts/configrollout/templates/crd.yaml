{{- /* A template, because Helm never upgrades the files in a chart's crds/ directory. */ -}}
{{- if .Values.crd.install }}
{{- if not (include "configrollout.otherCrdOwner" .) }}
{{- $crd := .Files.Get "files/configrollouts.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "configrollout.labels" (list .) | fromYaml) }}
{{- /* Deleting the CRD would delete every ConfigRollout, including its ledger. */}}
{{- $_ = set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $crd }}
{{- end }}
{{- end }}
