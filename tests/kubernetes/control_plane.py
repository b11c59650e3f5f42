"""A real etcd, API server, scheduler and Job controller on loopback, with no kubelet."""

import secrets
import shutil
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.postgres import free_port
from tests.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples" / "kubernetes"
PODS = "/api/v1/namespaces/{}/pods"
JOBS = "/apis/batch/v1/namespaces/{}/jobs"
NODES = "/api/v1/nodes"
PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "openssl")
_USERS = {"admin": "admin,1,system:masters", "berth": "system:serviceaccount:berth:berth,2"}
_COLLECTIONS = {
    "Namespace": "/api/v1/namespaces",
    "ServiceAccount": "/api/v1/namespaces/berth/serviceaccounts",
    "ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
}


def missing_programs():
    return [program for program in _PROGRAMS if shutil.which(program) is None]


def pod(name="web", namespace="default", annotations=None, spec=None, **requests):
    resources = {"requests": requests, "limits": requests}
    return {
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {"containers": [{"name": "main", "image": "none", "resources": resources}], **(spec or {})},
    }


def job(name="train", size=2, namespace="default", annotations=None, spec=None, pod_spec=None, **requests):
    """A Job for Berth to admit. With no kubelet, a pod with no grace goes as soon as it is deleted."""
    pod_spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, **(pod_spec or {})}
    template = {"spec": pod(spec=pod_spec, **requests)["spec"]}
    return {
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": {"berth/pool": "default"},
            "annotations": annotations,
        },
        "spec": {
            "suspend": True,
            "parallelism": size,
            "completions": size,
            "template": template,
            **(spec or {}),
        },
    }


def gated(name, gang=None, size=None, namespace="default", annotations=None, spec=None, **requests):
    annotations = ({"berth/gang-size": str(size)} if size else {}) | (annotations or {})
    spec = {
        "schedulingGates": [{"name": "berth/admission"}],
        "terminationGracePeriodSeconds": 0,
        **(spec or {}),
    }
    document = pod(name, namespace, annotations, spec, **requests)
    document["metadata"]["labels"] = {"berth/pool": "default"} | ({"berth/gang": gang} if gang else {})
    return document


def daemon(name, node, tolerations=({"operator": "Exists"},), **requests):
    """A pod as the DaemonSet controller makes it: unbound, but with an affinity for one node."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    document = pod(
        name, spec={"tolerations": tolerations, "affinity": {"nodeAffinity": affinity}}, **requests
    )
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "network", "uid": "1", "controller": True}
    document["metadata"]["ownerReferences"] = [owner]
    return document


class ControlPlane:
    """`http` is an admin's client. `kubeconfig` is Berth's, and has only the rights of the sample RBAC."""

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="berth-kubernetes-")))
            self._port, self._etcd = free_port(), f"http://127.0.0.1:{free_port()}"
            self._url = f"https://127.0.0.1:{self._port}"
            self._write_credentials()
            self.http = stack.enter_context(
                httpx.Client(
                    base_url=self._url,
                    headers={"Authorization": f"Bearer {self._tokens['admin']}"},
                    verify=ssl.create_default_context(cafile=self._folder / "tls.crt"),
                    timeout=60,
                    trust_env=False,
                )
            )
            stack.enter_context(self._run_etcd())
            self._api_server = stack.enter_context(ExitStack())
            self.start_api_server()
            for document in yaml.safe_load_all((EXAMPLES / "rbac.yaml").read_text()):
                self.create(_COLLECTIONS[document["kind"]], document)
            eventually(lambda: self.http.get("/api/v1/namespaces/default").is_success)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_api_server(self):
        flags = {
            "etcd-servers": self._etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            "tls-cert-file": "tls.crt",
            "tls-private-key-file": "tls.key",
            "client-ca-file": "client.crt",
            "token-auth-file": "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self._url,
            "service-account-key-file": "tls.key",
            "service-account-signing-key-file": "tls.key",
            "service-cluster-ip-range": "10.0.0.0/24",
            "enable-priority-and-fairness": "false",
        }
        process = self._api_server.enter_context(self._run("kube-apiserver", flags))

        def is_ready():
            if process.poll() is not None:
                raise RuntimeError((self._folder / "kube-apiserver.log").read_text()[-2_000:])
            with suppress(httpx.TransportError):
                return self.http.get("/readyz").is_success

        eventually(is_ready, seconds=240)

    def stop_api_server(self):
        self._api_server.close()

    def scheduler(self, extender_url=None, **options):
        """A context in which a scheduler runs on the sample configuration, or with no extender."""
        config = yaml.safe_load((EXAMPLES / "scheduler.yaml").read_text())
        config["clientConnection"] = {"kubeconfig": "admin.yaml", "qps": 5_000, "burst": 5_000}
        config["leaderElection"] = {"leaderElect": False}
        sample = config["extenders"].pop() | {"urlPrefix": extender_url, "tlsConfig": None}
        config["extenders"] = [sample | options] if extender_url else []
        (self._folder / "scheduler.yaml").write_text(yaml.safe_dump(config))
        return self._run("kube-scheduler", {"config": "scheduler.yaml", "secure-port": 0})

    def job_controller(self):
        """A context in which the Job controller runs."""
        flags = {
            "kubeconfig": "admin.yaml",
            "controllers": "job-controller",
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 5_000,
            "kube-api-burst": 5_000,
        }
        return self._run("kube-controller-manager", flags)

    def create(self, collection, document):
        response = self.http.post(collection, json=document)
        if response.status_code != 201:
            raise RuntimeError(response.text)
        return response.json()

    def patch(self, path, change):
        response = self.http.patch(
            path, json=change, headers={"Content-Type": "application/strategic-merge-patch+json"}
        )
        if not response.is_success:
            raise RuntimeError(response.text)

    def add_node(self, name, *, labels=None, spec=None, ready=True, machine_id="", **allocatable):
        status = {
            "allocatable": {"pods": 110, **allocatable},
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "nodeInfo": {"machineID": machine_id},
        }
        self.create(NODES, {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status})

    def add_pod(self, document):
        return self.create(PODS.format(document["metadata"]["namespace"]), document)

    def add_job(self, document):
        return self.create(JOBS.format(document["metadata"]["namespace"]), document)

    def read_job(self, name, namespace="default"):
        return self.http.get(f"{JOBS.format(namespace)}/{name}").raise_for_status().json()

    def delete_jobs(self, name=None, namespace="default"):
        """No garbage collector runs, so their pods stay."""
        path = JOBS.format(namespace) + (f"/{name}" if name else "")
        self.http.delete(path, params={"propagationPolicy": "Background"}, timeout=600).raise_for_status()

    def end_pod(self, name, phase="Succeeded", namespace="default"):
        """As a kubelet would."""
        self.patch(f"{PODS.format(namespace)}/{name}/status", {"status": {"phase": phase}})

    def events(self, name, namespace="default"):
        """What `kubectl describe` shows of Berth's, by reason."""
        query = {"fieldSelector": f"involvedObject.name={name},source=berth"}
        found = self.http.get(f"/api/v1/namespaces/{namespace}/events", params=query).raise_for_status()
        return {event["reason"]: event["message"] for event in found.json()["items"]}

    def read_pod(self, name, namespace="default"):
        return self.http.get(f"{PODS.format(namespace)}/{name}").raise_for_status().json()

    def delete_pods(self, name=None, namespace="default"):
        """One pod, or all of the namespace's."""
        path = PODS.format(namespace) + (f"/{name}" if name else "")
        self.http.delete(path, params={"gracePeriodSeconds": 0}, timeout=600).raise_for_status()

    def _write_credentials(self):
        for name, subject in (("tls", "localhost"), ("client", "system:serviceaccount:berth:berth")):
            command = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout {name}.key -out {name}.crt"
            names = ["-subj", f"/CN={subject}", "-addext", "subjectAltName=IP:127.0.0.1"]
            subprocess.run([*command.split(), *names], cwd=self._folder, check=True, capture_output=True)
        self._tokens = {user: secrets.token_hex() for user in _USERS}
        lines = [f"{self._tokens[user]},{identity}\n" for user, identity in _USERS.items()]
        (self._folder / "tokens.csv").write_text("".join(lines))
        cluster = {"server": self._url, "certificate-authority": str(self._folder / "tls.crt")}
        proofs = {user: {"token": token} for user, token in self._tokens.items()}
        proofs["certified"] = {"client-certificate": "client.crt", "client-key": "client.key"}
        for user, proof in proofs.items():
            config = {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "local", "cluster": cluster}],
                "users": [{"name": user, "user": proof}],
                "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
                "current-context": "local",
            }
            (self._folder / f"{user}.yaml").write_text(yaml.safe_dump(config))
        self.kubeconfig, self.admin_kubeconfig = self._folder / "berth.yaml", self._folder / "admin.yaml"
        self.kubeconfig_with_certificate = self._folder / "certified.yaml"

    def _run_etcd(self):
        peer = f"http://127.0.0.1:{free_port()}"
        flags = {
            "data-dir": "etcd",
            "listen-client-urls": self._etcd,
            "advertise-client-urls": self._etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        return self._run("etcd", flags)

    @contextmanager
    def _run(self, program, flags):
        command = [program, *(f"--{name}={value}" for name, value in flags.items())]
        with (
            (self._folder / f"{program}.log").open("a") as log,
            subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.kill()
