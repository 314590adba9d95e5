package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuward/gpuward/dev/internal/kubelet"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Machine is a simulated host with its agent, and the kubelet that reports on it.
type Machine struct {
	*simhost.Host
	// Kubelet changes with Rejoin.
	Kubelet *kubelet.Node

	kubelets *kubelet.Fleet
	mu       sync.Mutex
	node     kubelet.Registration
	failed   error
}

// AddMachine boots a host, and registers its Node. The lab fills in the options that tie the two together.
func (l *Lab) AddMachine(ctx context.Context, node kubelet.Registration, options simhost.Options) (*Machine, error) {
	m := &Machine{kubelets: l.Kubelets, node: node}
	ctx = context.WithoutCancel(ctx)
	var registered error
	options.Name, options.Binary, options.Env = node.Name, l.options.Binary, l.Env(options.Env...)
	options.Dir = filepath.Join(l.options.Plane.Dir, "hosts", contract.Shorten(node.Name, 40))
	options.OnDown = func() { m.Post(ctx, kubelet.Status{Ready: corev1.ConditionUnknown}) }
	booted := false
	options.OnBoot = func(bootID string) {
		if booted {
			m.rebooted(ctx, bootID)
			return
		}
		m.node.BootID, m.node.GPUs = bootID, cmp.Or(m.node.GPUs, m.GPUs())
		booted, registered = true, m.register(ctx)
	}
	var err error
	if m.Host, err = simhost.New(options); err != nil {
		return nil, err
	}
	l.onStop(func() { _ = m.Host.Stop() }) // a caller who cares has called Stop
	if err := errors.Join(m.Start(), registered); err != nil {
		return nil, fmt.Errorf("cannot start host %s: %w", node.Name, err)
	}
	return m, nil
}

// Post outlasts a stop of the API server. Stop reports a failure.
func (m *Machine) Post(ctx context.Context, status kubelet.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if status.BootID != "" {
		m.node.BootID = status.BootID
	}
	if status.Ready != "" {
		m.node.NotReady = status.Ready != corev1.ConditionTrue
	}
	m.failed = errors.Join(m.failed, Persist(ctx, func() error { return m.Kubelet.Post(ctx, status) }))
}

func (m *Machine) rebooted(ctx context.Context, bootID string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.node.BootID, m.node.NotReady = bootID, false
	m.failed = errors.Join(m.failed, Persist(ctx, func() error { return m.Kubelet.Reboot(ctx, bootID) }))
}

// Sync posts the GPUs again, as a kubelet does every few seconds.
func (m *Machine) Sync(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = Persist(ctx, func() error { return m.Kubelet.Post(ctx, kubelet.Status{GPUs: new(m.node.GPUs)}) }) // the Node may be gone
}

// Partition has the Node show as the control plane sees it while the network is cut, or once it is back.
func (m *Machine) Partition(ctx context.Context, cut bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ready := corev1.ConditionTrue
	if cut || m.node.NotReady {
		ready = corev1.ConditionUnknown
	}
	_ = Persist(ctx, func() error { return m.Kubelet.Post(ctx, kubelet.Status{Ready: ready}) }) // the Node may be gone
}

// Rejoin deletes the Node and registers it again, as the host now stands.
func (m *Machine) Rejoin(ctx context.Context) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return errors.Join(Persist(ctx, func() error { return m.Kubelet.Delete(ctx) }), m.register(ctx))
}

func (m *Machine) register(ctx context.Context) error {
	return Persist(ctx, func() error {
		registered, err := m.kubelets.Register(ctx, m.node)
		if err == nil {
			m.Kubelet = registered
		}
		return err
	})
}

// Persist tries again until the API server has given a final answer.
func Persist(ctx context.Context, call func() error) error {
	for end := time.Now().Add(kubelet.Outage); ; {
		err := call()
		final := err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err)
		if final || time.Now().After(end) || !sleep.For(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// Stop ends the host's processes, and reports what went wrong in the background.
func (m *Machine) Stop() error {
	err := m.Host.Stop()
	m.mu.Lock()
	defer m.mu.Unlock()
	return errors.Join(err, m.failed)
}
