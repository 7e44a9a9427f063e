{{- if .Values.tenants }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protection.kubehangar.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [kamaji.clastix.io], apiVersions: ["*"], operations: [DELETE], resources: [tenantcontrolplanes]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [DELETE], resources: [secrets]}
  validations:
    - expression: oldObject.metadata.?annotations[?'kubehangar.io/protected'].orValue('false') == 'false'
      reason: Forbidden
      message: it is protected; remove the tenant's annotation kubehangar.io/protected first
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protection.kubehangar.io
spec:
  policyName: protection.kubehangar.io
  validationActions: [Deny]
{{- end }}
