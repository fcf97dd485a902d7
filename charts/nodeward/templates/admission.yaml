{{- $runsJobs := or .Values.controllers.prepull.enabled .Values.controllers.upgrade.enabled }}
{{- if and $runsJobs (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- /* The controller looks for this name and expression, and otherwise marks each name as unverified. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeward-rollout-actions
  labels: {{- include "nodeward.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [nodeward.dev]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [rolloutactions]
  validations:
    - expression: object.spec.by == request.userInfo.username
      messageExpression: '"spec.by must be your own user name, " + request.userInfo.username'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeward-rollout-actions
  labels: {{- include "nodeward.labels" . | nindent 4 }}
spec:
  policyName: nodeward-rollout-actions
  validationActions: [Deny]
{{- end }}
