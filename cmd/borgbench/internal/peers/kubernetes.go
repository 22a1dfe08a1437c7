//go:build linux

package peers

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"

	"borgcell/cmd/borgbench/internal/workload"
)

const (
	apiserverPort = 6443
	// Each further member's ports are ten higher.
	etcdClients, etcdPeers = 2379, 2380

	podsPath        = "/api/v1/namespaces/default/pods"
	replicaSetsPath = "/apis/apps/v1/namespaces/default/replicasets"
	// Answers in protobuf cost the API server least.
	kubernetesProtobuf = "application/vnd.kubernetes.protobuf"
)

const (
	kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
	"clusters": [{"name": "c", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}],
	"users": [{"name": "c", "user": {"token": %q}}], "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}]}`
	schedulerConfig = `{"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
	"leaderElection": {"leaderElect": false}, "percentageOfNodesToScore": 1,
	"clientConnection": {"kubeconfig": %q, "qps": 10000, "burst": 10000, "contentType": %q}}`

	kubernetesNode = `{"metadata": {"name": "n%[1]d", "labels": {"kubernetes.io/hostname": "n%[1]d"%[2]s}},
	"status": {"capacity": %[3]s, "allocatable": %[3]s, "conditions": [{"type": "Ready", "status": "True"}]}}`
	podSpec = `{%s"terminationGracePeriodSeconds": 0,
	"containers": [{"name": "c", "image": "none", "resources": {"requests": {"cpu": "%dm", "memory": "%dMi"}}}]}`
	rackAffinity = `"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
	"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "NotIn", "values": %s}]}]}}},`
	replicaSet = `{"metadata": {"name": %[1]q}, "spec": {"replicas": %[2]d, "selector": {"matchLabels": {"app": %[1]q}},
	"template": {"metadata": {"labels": {"app": %[1]q}}, "spec": %[3]s}}}`
)

// kubernetes is one API server, scheduler and controller manager, on an etcd with a member for each master.
type kubernetes struct {
	clients  []*caller
	bindings *bindings
	// expected counts the tasks of all the jobs that have been awaited.
	expected int
}

func startKubernetes(ctx context.Context, box *sandbox, work *workload.Placing) (*kubernetes, error) {
	token := rand.Text()
	api := newCaller("https://"+loopback(apiserverPort), http.Header{"Authorization": {"Bearer " + token}, "Accept": {kubernetesProtobuf}})
	err := startAPIServer(ctx, box, api, token, startEtcd(ctx, box, work.Masters))
	if err == nil {
		err = addKubernetesNodes(ctx, api, work)
	}
	if err == nil {
		err = api.post(ctx, "/apis/scheduling.k8s.io/v1/priorityclasses", `{"metadata": {"name": "production"}, "value": 1000}`)
	}
	if err != nil {
		return nil, err
	}
	config := box.write("kubeconfig", fmt.Sprintf(kubeconfig, api.base, token))
	box.start(ctx, "kube-scheduler", "--secure-port=0", "--config="+box.write("scheduler.json", fmt.Sprintf(schedulerConfig, config, kubernetesProtobuf)))
	box.start(ctx, "kube-controller-manager", "--kubeconfig="+config, "--secure-port=0", "--leader-elect=false",
		"--controllers=replicaset", "--kube-api-qps=10000", "--kube-api-burst=10000")
	k := &kubernetes{clients: api.callers(work.Clients), bindings: newBindings(api)}
	go func() { box.fail(k.bindings.follow(ctx)) }()
	return k, nil
}

// startEtcd returns the members' URLs for clients.
func startEtcd(ctx context.Context, box *sandbox, members int) (urls []string) {
	var cluster []string
	for i := range members {
		cluster = append(cluster, fmt.Sprintf("etcd-%d=http://%s", i, loopback(etcdPeers+10*i)))
	}
	for i, member := range cluster {
		name, peerURL, _ := strings.Cut(member, "=")
		url := "http://" + loopback(etcdClients+10*i)
		box.start(ctx, "etcd", "--name="+name, "--data-dir="+name, "--log-level=warn", "--quota-backend-bytes=8589934592",
			"--listen-client-urls="+url, "--advertise-client-urls="+url, "--listen-peer-urls="+peerURL,
			"--initial-advertise-peer-urls="+peerURL, "--initial-cluster="+strings.Join(cluster, ","))
		urls = append(urls, url)
	}
	return urls
}

func startAPIServer(ctx context.Context, box *sandbox, api *caller, token string, etcd []string) error {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	keyFile := box.write("accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	box.start(ctx, "kube-apiserver", "--etcd-servers="+strings.Join(etcd, ","), "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", apiserverPort),
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--cert-dir=certs", "--service-cluster-ip-range=10.0.0.0/24",
		"--token-auth-file="+box.write("tokens", token+",admin,admin,system:masters\n"), "--authorization-mode=AlwaysAllow",
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile, "--service-account-issuer="+api.base,
		"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0",
		"--disable-admission-plugins=TaintNodesByCondition,ServiceAccount")
	return retry(ctx, func() error {
		_, err := api.call(ctx, http.MethodGet, "/readyz", "")
		if err == nil {
			_, err = api.call(ctx, http.MethodGet, "/api/v1/namespaces/default", "")
		}
		return err
	})
}

func addKubernetesNodes(ctx context.Context, api *caller, work *workload.Placing) error {
	// As in the other systems, only CPU and memory limit what a machine takes.
	size := fmt.Sprintf(`{"cpu": "%dm", "memory": "%dMi", "pods": "1000"}`, workload.MachineMillis, workload.MachineMiB)
	callers := api.callers(enrollers)
	return workload.Share(ctx, enrollers, work.Machines, func(ctx context.Context, worker, machine int) error {
		var rack string
		if work.Racked {
			rack = fmt.Sprintf(`, "rack": %q`, workload.Rack(machine))
		}
		return callers[worker].post(ctx, "/api/v1/nodes", fmt.Sprintf(kubernetesNode, machine, rack, size))
	})
}

// submit makes a job of one task a bare pod, which no controller has to see to.
func (k *kubernetes) submit(ctx context.Context, client int, job workload.Job) error {
	var extras string
	if job.Service {
		extras += `"priorityClassName": "production",`
	}
	if len(job.AvoidRacks) > 0 {
		extras += fmt.Sprintf(rackAffinity, jsonList(job.AvoidRacks))
	}
	spec := fmt.Sprintf(podSpec, extras, job.Millis, job.MiB)
	if job.Tasks == 1 {
		return k.clients[client].post(ctx, podsPath, fmt.Sprintf(`{"metadata": {"name": %q}, "spec": %s}`, job.Name, spec))
	}
	return k.clients[client].post(ctx, replicaSetsPath, fmt.Sprintf(replicaSet, job.Name, job.Tasks, spec))
}

func (k *kubernetes) awaitPlaced(ctx context.Context, jobs []workload.Job) error {
	k.expected += workload.Tasks(jobs)
	return k.bindings.await(ctx, k.expected)
}
