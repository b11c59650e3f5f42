"""The kube-scheduler extender: judging nodes for pods, binding them, and following the cluster."""
