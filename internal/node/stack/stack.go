// Package stack describes the software that a GPU vendor runs in a cluster: its labels, and its pods.
package stack

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Role is what one of a stack's pods does.
type Role string

// The roles of the pods that a repair replaces.
const (
	Driver       Role = "driver"
	DevicePlugin Role = "device plugin"
)

// Stack is one vendor's.
type Stack struct {
	// Domain is what the vendor's resources begin with.
	Domain string
	// CountLabel is the Node label with the number of GPUs.
	CountLabel string
	// UpgradeLabel is the Node label that has one of UpgradeStates while the vendor's operator changes the driver.
	UpgradeLabel  string
	UpgradeStates []string
	// UpgradeDue is that label's value while a new driver waits for the node's turn, and UpgradeLoaded once it runs.
	UpgradeDue, UpgradeLoaded string
	// Repartitioning is the label and the value that a Node has while its GPUs are being partitioned anew.
	Repartitioning [2]string
	// PartitionPrefixes begin the names of the resources that are parts of a GPU, and WholePrefix further names for whole ones.
	PartitionPrefixes []string
	WholePrefix       string
	// ResetTakesAll is true where the reset of one GPU resets all that are linked to it.
	ResetTakesAll bool
	// GPUHolderLabels are the Node labels that, set to "false", stop the daemons which keep GPUs open.
	GPUHolderLabels []string
	// Pods tell the pods of each role.
	Pods map[Role]PodMatch
}

// PodMatch takes a pod that has any of its labels, or its container.
type PodMatch struct {
	Labels    map[string]string
	Container string
}

// NVIDIA is the GPU Operator, and the device plugin on its own.
var NVIDIA = Stack{
	Domain:       "nvidia.com",
	CountLabel:   "nvidia.com/gpu.count",
	UpgradeLabel: "nvidia.com/gpu-driver-upgrade-state",
	// Not upgrade-required and upgrade-failed, which can stand for weeks.
	UpgradeStates: []string{
		"pod-deletion-required", "drain-required", "node-maintenance-required", "post-maintenance-required",
		"pod-restart-required", "validation-required",
	},
	UpgradeDue:        "upgrade-required",
	UpgradeLoaded:     "validation-required",
	Repartitioning:    [2]string{"nvidia.com/mig.config.state", "pending"},
	PartitionPrefixes: []string{"nvidia.com/mig-"},
	GPUHolderLabels: []string{
		"nvidia.com/gpu.deploy.device-plugin", "nvidia.com/gpu.deploy.gpu-feature-discovery",
		"nvidia.com/gpu.deploy.dcgm", "nvidia.com/gpu.deploy.dcgm-exporter",
		"nvidia.com/gpu.deploy.mig-manager", "nvidia.com/gpu.deploy.nvsm", "nvidia.com/gpu.deploy.client",
		"nvidia.com/gpu.deploy.dra-driver", "nvidia.com/gpu.deploy.dra-validator",
		"nvidia.com/gpu.deploy.dcgm-dra", "nvidia.com/gpu.deploy.dcgm-exporter-dra",
	},
	Pods: map[Role]PodMatch{
		Driver: {Labels: map[string]string{"app.kubernetes.io/component": "nvidia-driver", "app": "nvidia-driver-daemonset"}},
		// The second label is GKE's. The plugin's own chart and manifest have others, and give its container one name.
		DevicePlugin: {
			Labels:    map[string]string{"app": "nvidia-device-plugin-daemonset", "k8s-app": "nvidia-gpu-device-plugin"},
			Container: "nvidia-device-plugin-ctr",
		},
	},
}

// AMD is AMD's GPU Operator, and its device plugin on its own.
var AMD = Stack{
	Domain:            "amd.com",
	UpgradeLabel:      "operator.amd.com/gpu-driver-upgrade-state",
	UpgradeStates:     []string{"Upgrade-Started", "Install-In-Progress", "Upgrade-In-Progress", "Reboot-In-Progress"},
	PartitionPrefixes: []string{"amd.com/cpx_", "amd.com/dpx_", "amd.com/qpx_", "amd.com/tpx_"},
	WholePrefix:       "amd.com/spx_",
	ResetTakesAll:     true,
	Pods: map[Role]PodMatch{
		DevicePlugin: {Labels: map[string]string{"name": "amdgpu-dp-ds"}, Container: "amdgpu-dp-cntr"},
	},
}

var all = []*Stack{&NVIDIA, &AMD}

// For returns the stack of a pool's resource. It is NVIDIA's for one that names no known vendor, as with DRA.
func For(resource string) *Stack {
	for _, stack := range all {
		if strings.HasPrefix(resource, stack.Domain+"/") {
			return stack
		}
	}
	return &NVIDIA
}

// Upgrading reports whether a Node's labels show that its driver is being changed.
func (s *Stack) Upgrading(labels map[string]string) bool {
	return slices.Contains(s.UpgradeStates, labels[s.UpgradeLabel])
}

// NeedsGPUsClosed reports whether a Node's labels show a change that fails while any process has a GPU open.
func (s *Stack) NeedsGPUsClosed(labels map[string]string) bool {
	return (s.Upgrading(labels) && labels[s.UpgradeLabel] != s.UpgradeLoaded) || s.Repartitions(labels)
}

// Repartitions reports whether a Node's labels show that its GPUs are being partitioned anew.
func (s *Stack) Repartitions(labels map[string]string) bool {
	return s.Repartitioning[0] != "" && labels[s.Repartitioning[0]] == s.Repartitioning[1]
}

// Has reports whether the pod has the role.
func (s *Stack) Has(role Role, pod *corev1.Pod) bool {
	match := s.Pods[role]
	for key, value := range match.Labels {
		if pod.Labels[key] == value {
			return true
		}
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == match.Container })
}

// CliqueLabel has the same value on the nodes that share an NVLink fabric.
const CliqueLabel = "nvidia.com/gpu.clique"
