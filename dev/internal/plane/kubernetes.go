package plane

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/dev/internal/tools"
)

// The node lifecycle controller is left out: no kubelet sends heartbeats, so it would find every node dead.
var controllers = []string{
	"job-controller",
	"daemonset-controller",
	"deployment-controller",
	"replicaset-controller",
	"disruption-controller",
	"garbage-collector-controller",
	"resourcequota-controller",
	"serviceaccount-controller",
}

func (p *Plane) startKubernetes(ctx context.Context) error {
	if err := p.etcd.start(ctx); err != nil {
		return err
	}
	if err := p.apiServer.start(ctx); err != nil {
		return err
	}
	p.Config = p.credentials.restConfig(p.apiServer.address())
	if err := p.credentials.writeKubeconfig(p.Kubeconfig, p.apiServer.address()); err != nil {
		return fmt.Errorf("write %s: %w", p.Kubeconfig, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	if p.opts.Scheduler {
		group.Go(func() error { return p.scheduler.start(ctx) })
	}
	group.Go(func() error {
		// The CRDs go first, since the garbage collector looks for new kinds only twice a minute.
		if err := p.install(ctx); err != nil || !p.opts.ControllerManager {
			return err
		}
		return p.controllerManager.start(ctx)
	})
	return group.Wait()
}

func (p *Plane) newEtcd(ctx context.Context) *server {
	s := &server{plane: p, tool: tools.Etcd, portCount: 2, probe: p.credentials.probe("/health")}
	if runtime.GOARCH != "amd64" {
		s.env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH} // 3.4 refuses to run without it
	}
	const noFsync = "--unsafe-no-fsync" // an older etcd from PATH rejects it
	trial := exec.CommandContext(ctx, p.Tools[tools.Etcd], noFsync, "--version")
	trial.Env = proc.Environ(s.env...)
	canSkipFsync := trial.Run() == nil

	s.args = func(ports []int) []string {
		client, peer := "https://"+proc.Loopback(ports[0]), "http://"+proc.Loopback(ports[1])
		args := []string{
			"--data-dir=" + p.path("etcd"),
			"--listen-client-urls=" + client, "--advertise-client-urls=" + client,
			"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer,
			"--initial-cluster=default=" + peer,
			"--cert-file=" + p.credentials.certFile, "--key-file=" + p.credentials.keyFile,
			"--trusted-ca-file=" + p.credentials.certFile, "--client-cert-auth",
			"--heartbeat-interval=20", "--election-timeout=100", // the lone member elects itself sooner
		}
		if canSkipFsync {
			args = append(args, noFsync)
		}
		return args
	}
	return s
}

func (p *Plane) newAPIServer() *server {
	cert, key := p.credentials.certFile, p.credentials.keyFile
	args := func(ports []int) []string {
		return slices.Concat(p.servingArgs(ports[0]), []string{
			"--etcd-servers=https://" + p.etcd.address(),
			"--etcd-cafile=" + cert, "--etcd-certfile=" + cert, "--etcd-keyfile=" + key,
			"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
			"--service-cluster-ip-range=10.0.0.0/24",
			"--client-ca-file=" + cert, "--authorization-mode=RBAC",
			"--service-account-issuer=https://kubernetes.default.svc",
			"--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
			"--feature-gates=MutatingAdmissionPolicy=true",
			"--runtime-config=admissionregistration.k8s.io/v1beta1=true",
			"--enable-admission-plugins=OwnerReferencesPermissionEnforcement", // as on OpenShift
			"--allow-privileged", "--enable-priority-and-fairness=false", "--profiling=false",
		}, p.admissionArgs(), p.opts.APIServerArgs)
	}
	return &server{
		plane: p, tool: tools.APIServer, portCount: 1, args: args,
		env: []string{lessGC}, probe: p.credentials.probe("/readyz"),
	}
}

func (p *Plane) admissionArgs() []string {
	if p.opts.RealNodes {
		return []string{"--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction"}
	}
	// That plugin refuses pods until the controller manager has made the default account.
	return []string{"--disable-admission-plugins=ServiceAccount"}
}

func (p *Plane) newScheduler() *server {
	args := func(ports []int) []string { return p.clientArgs(ports[0]) }
	return &server{plane: p, tool: tools.Scheduler, portCount: 1, args: args, probe: p.credentials.probe("/readyz")}
}

func (p *Plane) newControllerManager() *server {
	args := func(ports []int) []string {
		// The default folder is the system's, and it would create that.
		args := append(p.clientArgs(ports[0]), "--flex-volume-plugin-dir="+p.path("volume-plugins"))
		if p.opts.RealNodes {
			return append(args, "--root-ca-file="+p.credentials.certFile)
		}
		return append(args, "--controllers="+strings.Join(slices.Concat(controllers, p.opts.Controllers), ","))
	}
	return &server{plane: p, tool: tools.ControllerManager, portCount: 1, args: args, probe: p.credentials.probe("/healthz")}
}

func (p *Plane) servingArgs(port int) []string {
	return []string{
		"--bind-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port),
		"--tls-cert-file=" + p.credentials.certFile, "--tls-private-key-file=" + p.credentials.keyFile,
	}
}

// clientArgs turns leader election off, so that the program outlasts a stop of the API server.
func (p *Plane) clientArgs(port int) []string {
	return append(p.servingArgs(port),
		"--kubeconfig="+p.Kubeconfig, "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=1000")
}
