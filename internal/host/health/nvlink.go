package health

import (
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/finding"
)

// peers is what the host's GPUs of one model show together.
type peers struct {
	// links is the most that one of them has up.
	links int
	// joined is true if one has joined a fabric, and switched if their links lead to NVSwitches.
	joined, switched bool
	// away is true if one has shut its links down, for MIG or for a virtual machine.
	away bool
}

func peersOf(devices []Device, model string, bus Bus) peers {
	var p peers
	inFabric := 0
	for _, d := range devices {
		p.away = p.away || d.Passthrough || (d.MIG && d.Model == model)
		if r := d.Readings; d.Model == model {
			p.links = max(p.links, ptr.Deref(r.NVLinks, 0))
			p.joined = p.joined || (r.Fabric != nil && r.Fabric.Joined)
			if r.Fabric != nil {
				inFabric++
			}
		}
	}
	// From Blackwell on, no switch is on the PCI bus. A GPU that has a partition to itself has its links turned off.
	blackwell := strings.Contains(model, "B200") || strings.Contains(model, "B300")
	p.switched = bus.Switches || (inFabric > 1 && (p.joined || blackwell))
	return p
}

func (f *Fabric) pending() bool { return f != nil && !f.Joined && !f.NotProbed && f.Error == "" }

func untrained(problem string) sign {
	return sign{known: true, early: true, detail: finding.DetailPending, problem: problem}
}

func fabric(f Fabric, mig bool, others peers) sign {
	switch {
	case mig && !f.Joined: // the driver suspends the probe
		return sign{known: true}
	case f.NotProbed && !others.joined:
		return sign{}
	case f.NotProbed:
		return when(true, "", "is left out of the NVLink fabric that the other GPUs have joined")
	case f.Error != "":
		return when(true, "", "failed to join the NVLink fabric: %s", f.Error)
	case f.pending():
		return untrained("has not joined the NVLink fabric")
	}
	return fabricHealth(f.HealthMask)
}

// fabricHealth decodes the mask as nvml.h does. In each field 0 means that the GPU does not tell.
func fabricHealth(mask uint32) sign {
	const yes, no = 1, 2
	degraded, routeRecovery, routeUnhealthy, timeoutRecovery := mask&3, mask>>2&3, mask>>4&3, mask>>6&3
	configuration, partitionAssigned, managerConnected := mask>>8&0xf, mask>>12&3, mask>>14&3
	switch {
	case configuration > yes || partitionAssigned == no:
		return when(true, finding.DetailMisconfigured, "is not configured for the NVLink fabric (health mask %#x)", mask)
	case routeUnhealthy == yes:
		return when(true, "", "has an unhealthy route in the NVLink fabric")
	case routeRecovery == yes || timeoutRecovery == yes:
		return when(true, finding.DetailRecovering, "keeps recovering in the NVLink fabric (health mask %#x)", mask)
	case degraded == yes:
		return when(true, finding.DetailDegraded, "has less bandwidth in the NVLink fabric than it should")
	}
	return when(managerConnected == no, finding.DetailDisconnected, "has no connection to its rack's fabric manager")
}

// links judges a GPU by its own past, since a card without a bridge has links that are never up. Behind switches,
// all GPUs have as many.
func links(up int, d Device, best Best, others peers) sign {
	switch {
	case d.MIG: // which switches them off
		return sign{known: true}
	case others.away && !others.switched: // its links may lead to that GPU
		return sign{}
	case d.Readings.Fabric.pending(): // which is a finding of its own
		return sign{known: true, early: true}
	case others.links == 0 && !best.Linked && (others.switched || best.NVLinks > 0):
		return untrained("has no NVLink up, and nor has any other GPU")
	case up < best.NVLinks:
		return when(true, "", "has %d of its %d NVLinks up", up, best.NVLinks)
	case others.switched:
		return when(up < others.links, "", "has %d NVLinks up, where others have %d", up, others.links)
	}
	return when(up > 0 && up < others.links, finding.DetailUneven, "has %d NVLinks up, where others have %d", up, others.links)
}

// settling names a problem of the fabric or the links that may yet prove to last.
func (g *GPUs) settling() string {
	for _, s := range g.Suspicions {
		if (s.Code == finding.FabricUnhealthy || s.Code == finding.NVLinkDown) && Actionable(s.Code, s.Detail) {
			return strings.TrimSpace(s.Code + " " + s.Detail)
		}
	}
	return ""
}

// awaitTraining gives the fabric its whole time again, as after a start of the fabric manager.
func (g *GPUs) awaitTraining(now time.Time) {
	g.Findings = slices.Clone(g.Findings)
	for i, f := range g.Findings {
		g.Findings[i].Unconfirmed = f.Unconfirmed || f.Detail == finding.DetailPending
	}
	g.Suspicions = slices.Clone(g.Suspicions)
	for i, s := range g.Suspicions {
		if s.Detail == finding.DetailPending {
			g.Suspicions[i].First = now
		}
	}
}

// forgetLinks is for a card whose bridge a person has taken out.
func (g *GPUs) forgetLinks(address string) {
	g.Best = slices.Clone(g.Best)
	if i := slices.IndexFunc(g.Best, func(b Best) bool { return b.Address == address }); i >= 0 {
		g.Best[i].NVLinks = 0
	}
}
