// Package profile reads the agent's configuration, and says which commands carry out an action and
// what the output of a check means. It decides, and does no I/O.
package profile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// MaxSize is the length of the longest configuration.
const MaxSize = 64 << 10

// The kinds of profile.
const (
	Command     = "command"
	Systemd     = "systemd"
	Thunder     = "thunder"
	GPUOperator = "gpu-operator"
)

// Argv is a program and its arguments. No shell reads it.
type Argv []string

// Config is the agent's configuration. docs/agent.md describes each field.
type Config struct {
	Service     Service           `json:"service"`
	Checks      Checks            `json:"checks"`
	GPUs        GPUs              `json:"gpus"`
	Network     Network           `json:"network"`
	ExtraChecks []ExtraCheck      `json:"extraChecks"`
	Operations  []Operation       `json:"operations"`
	Evidence    Evidence          `json:"evidence"`
	ResetGPU    ResetGPU          `json:"resetGPU"`
	Reboot      Argv              `json:"reboot"`
	Env         map[string]string `json:"env"`
}

// Service describes the host service. A command given here replaces the profile's own.
type Service struct {
	// Profile is empty if there is no service.
	Profile         string   `json:"profile"`
	Binary          string   `json:"binary"`
	Units           []string `json:"units"`
	EnvironmentFile string   `json:"environmentFile"`
	AuthTokenKey    string   `json:"authTokenKey"`

	Check                 Argv  `json:"check"`
	UnhealthyExitCodes    []int `json:"unhealthyExitCodes"`
	TransitionalExitCodes []int `json:"transitionalExitCodes"`
	Version               Argv  `json:"version"`
	Published             Argv  `json:"published"`

	Enroll    Argv `json:"enroll"`
	Start     Argv `json:"start"`
	Restart   Argv `json:"restart"`
	Reinstall Argv `json:"reinstall"`
	Rollback  Argv `json:"rollback"`
	Update    Argv `json:"update"`

	Systemd     SystemdOptions     `json:"systemd"`
	Thunder     ThunderOptions     `json:"thunder"`
	GPUOperator GPUOperatorOptions `json:"gpuOperator"`
}

// Checks paces the checks of the service, the memory, PCIe and the disks.
type Checks struct {
	Interval          metav1.Duration `json:"interval"`
	Timeout           metav1.Duration `json:"timeout"`
	Failures          int             `json:"failures"`
	Transitional      int             `json:"transitional"`
	PublishedInterval metav1.Duration `json:"publishedInterval"`
	StartTimeout      metav1.Duration `json:"startTimeout"`
}

// GPUs configures the NVML probe.
type GPUs struct {
	Library  string          `json:"library"`
	Interval metav1.Duration `json:"interval"`
	Timeout  metav1.Duration `json:"timeout"`
	// Sustained is how long a problem that may pass, such as a slowdown, must last to be a finding.
	Sustained metav1.Duration `json:"sustained"`
}

// Network paces the looks at the RDMA ports.
type Network struct {
	Interval metav1.Duration `json:"interval"`
	// Sustained is how long a port must be down, slow or gone to be a finding.
	Sustained metav1.Duration `json:"sustained"`
	// Training is how long a port may take to come up after a boot.
	Training metav1.Duration `json:"training"`
}

// Evidence names a command whose output goes into a bundle for a vendor, when a person asks for that.
type Evidence struct {
	Command Argv            `json:"command"`
	Timeout metav1.Duration `json:"timeout"`
}

// ResetGPU configures the reset-gpu action.
type ResetGPU struct {
	Command Argv `json:"command"`
	// BuiltIn offers a reset without a Command. It is true by default with the profiles systemd and gpu-operator, and with StopUnits.
	BuiltIn *bool `json:"builtIn"`
	// StopUnits hold GPU handles, which would make the reset fail.
	StopUnits []string `json:"stopUnits"`
}

func defaults() Config {
	span := func(d time.Duration) metav1.Duration { return metav1.Duration{Duration: d} }
	return Config{
		Checks: Checks{
			Interval: span(10 * time.Second), Timeout: span(10 * time.Second), Failures: 3, Transitional: 30,
			PublishedInterval: span(5 * time.Minute), StartTimeout: span(5 * time.Minute),
		},
		GPUs:     GPUs{Interval: span(time.Minute), Timeout: span(30 * time.Second), Sustained: span(2 * time.Minute)},
		Evidence: Evidence{Timeout: span(10 * time.Minute)},
		Network:  Network{Interval: span(15 * time.Second), Sustained: span(2 * time.Minute), Training: span(10 * time.Minute)},
	}
}

// secondDocument matches a separator with content on both sides, after which YAML readers stop in silence.
var secondDocument = regexp.MustCompile(`(?ms)^[^#\s-].*^---\s.*^[^#\s]`)

// Parse reads a configuration strictly, and fills in the defaults. An empty one has no service.
func Parse(data []byte) (*Config, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("it is longer than %d bytes", MaxSize)
	}
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	if secondDocument.Match(data) {
		return nil, errors.New("it has more than one YAML document")
	}
	if expandedSize(data) > maxExpanded {
		return nil, fmt.Errorf("its aliases expand to more than %d bytes", maxExpanded)
	}
	asJSON, err := yaml.YAMLToJSONStrict(data)
	if err != nil {
		return nil, err
	}
	config := defaults()
	unknown, err := strictjson.UnmarshalStrict(asJSON, &config)
	if err != nil {
		return nil, fmt.Errorf("%w (a command is a list of strings, and a duration looks like 10s)", err)
	}
	if err := errors.Join(unknown...); err != nil {
		return nil, err
	}
	config.complete()
	if err := config.validate(); err != nil {
		return nil, err
	}
	return &config, nil
}

func (c *Config) complete() {
	c.Service.Units, c.ResetGPU.StopUnits = unitNames(c.Service.Units), unitNames(c.ResetGPU.StopUnits)
	for i := range c.ExtraChecks {
		c.ExtraChecks[i].complete(c.Checks)
	}
	switch c.Service.Profile {
	case Systemd:
		c.Service.completeSystemd()
	case Thunder:
		c.Service.completeThunder()
	case GPUOperator:
		c.Service.completeGPUOperator()
	}
}
