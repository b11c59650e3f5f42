"""The kube-scheduler extender: judging nodes for pods, binding them, and following them to their end."""
