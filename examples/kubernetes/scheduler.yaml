# kube-scheduler --config=scheduler.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
extenders:
  # TOKEN has the role `extender`, and `default` is the pool. The scheduler logs this URL.
  - urlPrefix: https://berth:TOKEN@berth.example.org/v1/kubernetes/default
    filterVerb: filter
    prioritizeVerb: prioritize
    # Without this, pods are evicted to make room for one that Berth then refuses.
    preemptVerb: preempt
    bindVerb: bind
    # Berth's 0 to 10 becomes 0 to 100, times this, beside the scores of the scheduler's own plugins.
    weight: 10
    # Send names, not whole Node objects.
    nodeCacheCapable: true
    httpTimeout: 15s
    # With true, pods are bound on booked nodes while Berth is away, and counted when it is back.
    ignorable: false
    # The authority that signed the certificate of the proxy in front of Berth.
    tlsConfig:
      caFile: /etc/kubernetes/pki/berth-ca.crt
