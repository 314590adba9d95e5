// Package host watches one host's hardware and service, and offers the activities that act on it.
package host

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/host/nvml"
	"github.com/gpuward/gpuward/internal/host/profile"
	"github.com/gpuward/gpuward/internal/host/sysfs"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Cluster is all that a Host needs of Kubernetes.
type Cluster interface {
	// CachedNode is the host's Node as last seen, or nil.
	CachedNode() *corev1.Node
	// LiveNode asks the API server. It returns nil if there is no such Node.
	LiveNode(ctx context.Context) (*corev1.Node, error)
	// Publish stores the Host's present Report, and returns what it stored.
	Publish(ctx context.Context) (v1alpha1.NodeHealthStatus, error)
	// ReportChanged asks for a Publish, and does not block.
	ReportChanged()
}

// Options say which host to look after, and how. docs/agent.md describes them as flags.
type Options struct {
	Node string
	// Config is the path of the configuration file. Without one there is no service.
	Config   string
	Root     string
	PID      int
	StateDir string
}

// Host is one host during one boot.
type Host struct {
	node, kernel string
	config       *profile.Config
	cluster      Cluster
	log          *zap.Logger
	metrics      metrics

	// root is for reading, and may be mounted read-only. writable shows the same files.
	root, writable hostfs.Root
	commands       *command.Runner
	prober         *nvml.Prober
	sysfs          *sysfs.Reader
	journal        journal.Journal
	hostEnv        map[string]string
	hostEnvMerged  atomic.Bool

	// checking, probing and reading each admit one look at a time, so that results are applied in order.
	checking, probing, reading *semaphore.Weighted
	follower                   follower // guarded by reading
	hardware                   hardware
	inspections                atomic.Int32
	probesPaused               time.Time // only followGPUs uses it
	versions                   versions  // guarded by checking
	enrollment                 enrollment

	mu       sync.Mutex
	memory   health.Memory
	saved    []byte
	looked   bool
	readings []reading
}

// New reads the configuration, the boot ID and what an earlier agent left in the state folder.
func New(options Options, cluster Cluster, log *zap.Logger, registry prometheus.Registerer) (*Host, error) {
	config, err := loadConfig(options.Config)
	if err != nil {
		return nil, err
	}
	journal, err := openState(options)
	if err != nil {
		return nil, err
	}
	root := hostfs.Root(journal.HostRoot)
	h := &Host{
		node: options.Node, config: config, cluster: cluster, log: log, metrics: newMetrics(registry),
		root: root, writable: root, journal: journal, sysfs: sysfs.New(root), hardware: newHardware(config),
		commands: &command.Runner{PID: options.PID, Dir: journal.HostRoot},
		prober:   &nvml.Prober{Root: root, Library: config.GPUs.Library, Timeout: config.GPUs.Timeout.Duration},
		checking: semaphore.NewWeighted(1), probing: semaphore.NewWeighted(1), reading: semaphore.NewWeighted(1),
	}
	if options.PID != 0 {
		h.writable = hostfs.Root(fmt.Sprintf("/proc/%d/root", options.PID))
	}
	release, _ := root.Read("/proc/sys/kernel/osrelease", 256) // the kubelet tells it too
	h.kernel = text.Line(string(release), 128)
	h.hostEnv = h.readHostEnv(os.Environ())
	h.memory = h.loadMemory().For(journal.BootID, config.Service.Profile)
	h.memory.Hardware.Expect(config.ExtraCheckNames())
	h.follower.log = h.memory.Log
	h.follower.log.Ledger = slices.Clone(h.memory.Log.Ledger)
	return h, nil
}

// Register adds the host's activities to a worker.
func (h *Host) Register(registry worker.ActivityRegistry) {
	task.InspectHost.Register(registry, h.inspect)
	task.RunOnHost.Register(registry, h.run)
	task.CollectEvidence.Register(registry, h.collectEvidence)
	task.PrepareEnrollment.Register(registry, h.prepareEnrollment)
	task.EnrollHost.Register(registry, h.enroll)
}

// Report is what the NodeHealth should say. It is false until the host has had its first look.
func (h *Host) Report() (v1alpha1.NodeHealthStatus, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	report := h.memory.Report(h.config.Actions(h.resetTarget(h.memory.GPUs)))
	report.Kernel, report.Operations = h.kernel, h.config.Offered()
	return report, h.looked
}

// remembered is a copy for reading.
func (h *Host) remembered() health.Memory {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.memory
}

// update changes the memory, and stores it before anyone can publish it.
func (h *Host) update(change func(*health.Memory)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	before := h.memory.Report(nil).Findings
	change(&h.memory)
	if !h.save() {
		return
	}
	after := h.memory.Report(nil).Findings
	h.logFindings("finding opened", after, before)
	h.logFindings("finding closed", before, after)
	h.metrics.findings.Set(float64(len(after)))
	h.cluster.ReportChanged()
}

func (h *Host) logFindings(message string, findings, except []v1alpha1.Finding) {
	for _, f := range findings {
		if !slices.Contains(except, f) {
			h.log.Info(message, zap.String("code", f.Code), zap.String("device", f.Device), zap.String("detail", f.Message))
		}
	}
}

func (h *Host) markLooked() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.looked {
		h.looked = true
		h.cluster.ReportChanged()
	}
}

// managed says whether the Node is in an enforcing pool, outside which a host is never changed.
func managed(node *corev1.Node) bool { return node != nil && node.Labels[v1alpha1.LabelPhase] != "" }

func (h *Host) values(node *corev1.Node) profile.Values {
	values := profile.Values{Node: h.node}
	if node == nil {
		return values
	}
	values.Zone = node.Labels[corev1.LabelTopologyZone]
	if h.config.Service.Profile == profile.Thunder {
		values.IP = node.Labels[profile.ThunderIPLabel]
	}
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if address.Type == kind && values.IP == "" {
				values.IP = address.Address
			}
		}
	}
	return values
}
