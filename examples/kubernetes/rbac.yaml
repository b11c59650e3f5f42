# All that Berth does in a cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: berth
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth
  namespace: berth
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # Only to set the annotation berth/retry. Without this, a waiting pod is retried up to five minutes late.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Only with BERTH_KUBERNETES_NODE_POOL.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
  - kind: ServiceAccount
    name: berth
    namespace: berth
