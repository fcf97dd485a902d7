{{- if and (not .Values.leaderElection) (gt (int .Values.replicas) 1) }}
{{- fail "several replicas need leaderElection, or they all work on the same nodes" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodeward
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodeward.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if not .Values.leaderElection }}
  # With no Lease, the old Pod must be gone before the new one starts.
  strategy:
    type: Recreate
  {{- else }}
  strategy:
    type: RollingUpdate
    # Spelled out, so that a change to Recreate removes them.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {{- include "nodeward.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "nodeward.labels" . | fromYaml) (default dict .Values.podLabels) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "nodeward.pod" . | nindent 6 }}
      {{- $domainSecret := include "nodeward.domainSecret" . }}
      {{- /* Optional, so that a missing Secret holds only the jobs that use its gate. */}}
      {{- $gateFiles := list }}
      {{- range $index, $entry := .Values.gateEndpoints }}
        {{- range $key, $name := dict "ca.crt" $entry.caSecret "token" $entry.tokenSecret }}
          {{- if $name }}
            {{- $item := dict "key" $key "path" (printf "%d/%s" $index $key) }}
            {{- $gateFiles = append $gateFiles (dict "secret" (dict "name" $name "optional" true "items" (list $item))) }}
          {{- end }}
        {{- end }}
      {{- end }}
      {{- if or $domainSecret $gateFiles }}
      volumes:
      {{- end }}
      {{- with $gateFiles }}
        - name: gates
          projected:
            sources: {{- toYaml . | nindent 14 }}
      {{- end }}
      {{- if $domainSecret }}
        - name: domain-kubeconfig
          secret:
            secretName: {{ quote $domainSecret }}
            items:
              - key: {{ .Values.controllers.domainStatus.kubeconfigKey | default "kubeconfig" | quote }}
                path: kubeconfig
      {{- end }}
      containers:
        - name: nodeward
          {{- if $domainSecret }}
          args: [--domain-kubeconfig=/etc/nodeward/domains/kubeconfig]
          {{- end }}
          {{- if or $domainSecret $gateFiles }}
          volumeMounts:
          {{- end }}
          {{- if $gateFiles }}
            - {name: gates, mountPath: /etc/nodeward/gates, readOnly: true}
          {{- end }}
          {{- if $domainSecret }}
            - {name: domain-kubeconfig, mountPath: /etc/nodeward/domains, readOnly: true}
          {{- end }}
          {{- include "nodeward.container" . | nindent 10 }}
          ports:
            - name: admin
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 3
