package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// MaxPorts is the most RDMA ports that are read and remembered.
const MaxPorts = 64

// Port is one RDMA port as sysfs shows it.
type Port struct {
	// Key outlives a reboot, which may change the Name. It is the Device, and the port's number unless that is 1.
	Key string `json:"key"`
	// Device is the PCI address, with its function unless that is 0. A device in software has its name there.
	Device string `json:"-"`
	Name   string `json:"name"`
	// State is in the kernel's words. It is empty if it cannot be read.
	State string `json:"state"`
	Up    bool   `json:"-"`
	// Training is true for a port that may be on its way up.
	Training bool `json:"-"`
	// Management is true for a port that carries no job's traffic.
	Management bool `json:"management,omitempty"`
	// Rate is in Gb/s, and 0 if it cannot be read.
	Rate     float64           `json:"rate,omitempty"`
	Counters map[string]uint64 `json:"counters,omitempty"`
}

// Network is one look at the RDMA ports.
type Network struct {
	Ports []Port
	// Lent are the devices that a virtual machine or a pod has, which hides them from the host.
	Lent []string
	// Unloaded is true if the kernel has no RDMA at all, as while its drivers are being replaced.
	Unloaded bool
	// Unreadable is true if the ports could not even be listed.
	Unreadable bool
	Unknown    []string
}

// KnownPort is a port that has been up. It outlives a reboot, so that one which stays down is missed.
type KnownPort struct {
	Key    string `json:"key"`
	Device string `json:"device"`
	Name   string `json:"name"`
	// Rate is the highest that it has had.
	Rate float64 `json:"rate,omitempty"`
	// WasUp is about this boot.
	WasUp bool `json:"wasUp,omitempty"`
}

// Ports is what is known about the RDMA ports.
type Ports struct {
	Known      []KnownPort        `json:"known,omitempty"`
	Findings   []v1alpha1.Finding `json:"findings,omitempty"`
	Suspicions []Suspicion        `json:"suspicions,omitempty"`
	Active     int                `json:"active,omitempty"`
	Down       int                `json:"down,omitempty"`
	Settling   []v1alpha1.Doubt   `json:"settling,omitempty"`
	Unknown    []v1alpha1.Doubt   `json:"unknown,omitempty"`
}

// Patience says how long a port's problem must last.
type Patience struct {
	Sustained time.Duration
	// Training is for a port that has yet to come up after a boot, and for drivers that have yet to load.
	Training time.Duration
	// Uptime is 0 if it is not known.
	Uptime time.Duration
}

// NextBoot returns what still holds after a reboot. A port that is still faulty shows that by itself.
func (p *Ports) NextBoot() Ports {
	next := Ports{Known: slices.Clone(p.Known)}
	for i := range next.Known {
		next.Known[i].WasUp = false
	}
	return next
}

// Observe takes in one look.
func (p *Ports) Observe(network Network, patience Patience, now time.Time) {
	p.learn(network.Ports)
	j := &judgement{earlier: p.Suspicions, sustained: patience.Sustained, now: now}
	j.open = slices.DeleteFunc(slices.Clone(p.Findings), func(f v1alpha1.Finding) bool { return p.find(f.Device) < 0 })
	p.Down, p.Settling, p.Unknown = 0, nil, doubts(v1alpha1.FaultSourceNetwork, network.Unknown)
	for _, known := range p.Known {
		about, problem := subject{known.Key, "port " + known.Name}, ""
		all := portSigns(known, network, patience)
		for _, s := range all {
			j.take(about, passing(s))
			problem = cmp.Or(problem, s.problem)
		}
		if known.WasUp && all[0].problem+all[1].problem != "" {
			p.Down++
		}
		if !known.WasUp && !all[1].known {
			problem = cmp.Or(problem, "has not been read since the boot")
		}
		if problem != "" && !slices.ContainsFunc(j.open, func(f v1alpha1.Finding) bool { return f.Device == known.Key }) {
			p.Settling = append(p.Settling, doubt(v1alpha1.FaultSourceNetwork, known.Key, about.name+" "+problem))
		}
	}
	p.Findings, p.Suspicions = j.result()
}

// portSigns tells whether a port is gone, down or slow, in that order.
func portSigns(known KnownPort, network Network, patience Patience) [3]sign {
	var lost, down, slow sign
	starting := !known.WasUp && patience.Uptime < patience.Training
	switch i := slices.IndexFunc(network.Ports, func(port Port) bool { return port.Key == known.Key }); {
	case network.Unreadable:
	case i < 0 && slices.Contains(network.Lent, known.Device):
		lost.known, down.known, slow.known = true, true, true
	case i < 0:
		lost = when(true, "", "has vanished with its device")
		if starting || network.Unloaded {
			lost.patience = patience.Training
		}
	case network.Ports[i].State == "":
		lost.known = true
	default:
		port := network.Ports[i]
		lost.known, down = true, when(!port.Up, "", "was up, and is %s", port.State)
		if starting && port.Training {
			down.patience = patience.Training
		}
		if port.Up && port.Rate > 0 {
			slow = when(port.Rate < known.Rate, "", "runs at %g Gb/s, and has had %g", port.Rate, known.Rate)
		}
	}
	lost.code, down.code, slow.code = finding.NICLost, finding.PortDown, finding.PortSlow
	return [3]sign{lost, down, slow}
}

func (p *Ports) find(key string) int {
	return slices.IndexFunc(p.Known, func(known KnownPort) bool { return known.Key == key })
}

func (p *Ports) learn(ports []Port) {
	p.Known, p.Active = slices.Clone(p.Known), 0
	for _, port := range ports {
		i := p.find(port.Key)
		switch {
		case port.Management:
			p.forget(port.Key)
			continue
		case !port.Up:
			continue
		case i >= 0:
			p.Known[i].Name, p.Known[i].Rate, p.Known[i].WasUp = port.Name, max(p.Known[i].Rate, port.Rate), true
		case len(p.Known) < MaxPorts:
			p.Known = append(p.Known, KnownPort{Key: port.Key, Device: port.Device, Name: port.Name, Rate: port.Rate, WasUp: true})
		}
		p.Active++
	}
}

func (p *Ports) forget(key string) {
	p.Known = slices.DeleteFunc(slices.Clone(p.Known), func(known KnownPort) bool { return known.Key == key })
}

// Follow forgets what a port has had once a person has cleared its finding, as after taking its cable out for good.
func (p *Ports) Follow(r *record.Record) {
	for _, f := range p.Findings {
		if r.Dismisses(f) {
			p.forget(f.Device)
		}
	}
}
