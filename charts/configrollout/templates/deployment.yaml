{{- $hasStandby := gt (int .Values.replicas) 1 }}
{{- if and $hasStandby (not .Values.leaderElect) }}
{{- fail "replicas > 1 requires leader election, or every replica would restart workloads: set leaderElect=true, or replicas=1" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "configrollout.metadata" (list .) | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- /* With leader election, the old Pod runs until the new one is ready. Without, it stops first. */}}
    rollingUpdate:
      maxSurge: {{ if .Values.leaderElect }}1{{ else }}0{{ end }}
      maxUnavailable: {{ if .Values.leaderElect }}0{{ else }}1{{ end }}
  selector:
    matchLabels:
      {{- include "configrollout.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "configrollout.labels" (list .) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "configrollout.fullname" . | quote }}
      {{- /* Service links would add CONFIGROLLOUT_* variables, the prefix that the flags are read from. */}}
      enableServiceLinks: false
      {{- /* No runAsUser: the image sets a non-root user, and a platform may assign another UID. */}}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: configrollout
          image: {{ include "configrollout.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --mode={{ .Values.mode }}
            {{- with .Values.namespaces }}
            - --namespaces={{ join "," . }}
            {{- end }}
            - --secrets={{ include "configrollout.secrets" . | default "false" }}
            - --follow-all={{ .Values.followAll }}
            - --reloader-annotations={{ .Values.reloaderAnnotations }}
            - --settle={{ .Values.settle }}
            - --kubelet-sync-period={{ .Values.kubeletSyncPeriod }}
            - --progress-deadline={{ .Values.progressDeadline }}
            - --max-concurrent={{ int .Values.maxConcurrent }}
            - --leader-elect={{ .Values.leaderElect }}
            - --lease-name={{ include "configrollout.leaseName" . }}
            - --listen={{ .Values.listen }}
            - --log-format={{ .Values.logFormat }}
            - {{ printf "--log-level=%s" .Values.logLevel | quote }}
          ports:
            - name: http
              containerPort: {{ include "configrollout.port" . }}
          {{- /* Polls every second until the port opens. The kubelet then runs the readiness probe at once. */}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if $hasStandby }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "configrollout.selector" . | nindent 14 }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
