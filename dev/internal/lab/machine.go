package lab

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev/internal/kubelet"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Machine is a simulated host with its agent, and the kubelet that reports on it.
type Machine struct {
	*simhost.Host
	Kubelet *kubelet.Node

	mu     sync.Mutex
	failed error
}

// AddMachine boots a host, and registers its Node. The lab fills in the options that tie the two together.
func (l *Lab) AddMachine(ctx context.Context, node kubelet.Registration, options simhost.Options) (*Machine, error) {
	m := &Machine{}
	ctx = context.WithoutCancel(ctx)
	post := func(status kubelet.Status) {
		err := m.Kubelet.Post(ctx, status)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.failed = errors.Join(m.failed, err)
	}
	var registered error
	options.Name, options.Binary, options.Env = node.Name, l.options.Binary, l.Env(options.Env...)
	options.Dir = filepath.Join(l.options.Plane.Dir, "hosts", contract.Shorten(node.Name, 40))
	options.OnDown = func() { post(kubelet.Status{Ready: corev1.ConditionUnknown}) }
	options.OnBoot = func(bootID string) {
		if m.Kubelet != nil {
			post(kubelet.Status{BootID: bootID, Ready: corev1.ConditionTrue})
			return
		}
		if node.BootID = bootID; node.GPUs == 0 {
			node.GPUs = m.GPUs()
		}
		m.Kubelet, registered = l.Kubelets.Register(ctx, node)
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

// Stop ends the host's processes, and reports what went wrong in the background.
func (m *Machine) Stop() error {
	err := m.Host.Stop()
	m.mu.Lock()
	defer m.mu.Unlock()
	return errors.Join(err, m.failed)
}
