apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
automountServiceAccountToken: false
{{- if .Values.extender.enabled }}
{{- $role := printf "%s:%s" .Release.Namespace (include "berth.name" .) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
rules:
  # `patch` only sets the annotation berth/retry.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  {{- if .Values.extender.nodePool }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels: {{- include "berth.labels" (list . "server") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $role }}
subjects:
  - kind: ServiceAccount
    name: {{ include "berth.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
