apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: frozen-annotations
spec:
  matchConstraints:
    objectSelector:
      matchExpressions: [{ key: frozen, operator: Exists }]
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status] }
  validations:
    - expression: >-
        oldObject.metadata.?labels.frozen.orValue('') != 'all' && request.?subResource.orValue('') == 'status'
        || object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({})
      message: annotations are frozen
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: frozen-annotations
spec:
  policyName: frozen-annotations
  validationActions: [Deny]
