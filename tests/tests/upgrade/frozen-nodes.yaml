# A Node's label `frozen` says what may not change, and how that is enforced.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: frozen
spec:
  matchConstraints:
    objectSelector:
      matchExpressions: [{ key: frozen, operator: Exists }]
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status] }
  variables:
    - name: frozen
      expression: oldObject.metadata.?labels.frozen.orValue('')
    - name: keepsAnnotations
      expression: object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({})
  validations:
    - expression: variables.frozen != 'annotations' || variables.keepsAnnotations
      message: annotations are frozen
    - expression: >-
        variables.frozen != 'except-status' || variables.keepsAnnotations
        || request.?subResource.orValue('') == 'status'
      message: annotations are frozen
    - expression: variables.frozen != 'spec' || object.spec == oldObject.spec
      message: the spec is frozen
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: frozen
spec:
  policyName: frozen
  validationActions: [Deny]
---
# Nothing listens there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: frozen
webhooks:
  - name: frozen.example.com
    clientConfig: { url: "https://127.0.0.1:1/" }
    admissionReviewVersions: [v1]
    sideEffects: None
    objectSelector:
      matchLabels: { frozen: webhook }
    matchConditions:
      - name: changes-annotations
        expression: object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
    rules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status] }
