apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: frozen-slices
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [nodeward.dev], apiVersions: ["*"], operations: [UPDATE], resources: [noderolloutslices]}
  validations:
    - {expression: "false", message: frozen for an audit}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: frozen-slices
spec:
  policyName: frozen-slices
  validationActions: [Deny]
