package record

import (
	"cmp"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// Machine is the part of a record that outlives it. It is stored apart from the Node, under the Node's name.
type Machine struct {
	Record
	SystemUUID string `json:"systemUUID,omitempty"`
	// Term identifies the pool's time of enforcing under which the holds were raised. It is empty once they count no more.
	Term string `json:"term,omitempty"`
	// Verifying is the procedure of the verification that was open, if one was.
	Verifying string `json:"verifying,omitempty"`
}

// SystemID bounds a Node's system UUID, which its kubelet chooses.
func SystemID(systemUUID string) string { return contract.Shorten(systemUUID, 64) }

// MachineOf leaves out what changes in the course of a repair, so that the machine is seldom written.
func MachineOf(r *Record, systemUUID, term string) *Machine {
	m := &Machine{SystemUUID: SystemID(systemUUID), Term: term, Record: Record{
		Version: Version, UID: r.UID, Pool: r.Pool, VerifiedBoot: r.VerifiedBoot, Driver: r.Driver,
		Adopted: r.Adopted, OldLines: r.OldLines, InventoryInDoubt: r.InventoryInDoubt, LastGood: r.LastGood, BadVersions: r.BadVersions,
		LastGoodDriver: r.LastGoodDriver, OutOfService: r.OutOfService, PodsMarked: r.PodsMarked,
		Labels: r.Labels, Annotations: r.Annotations, Quarantine: r.Quarantine, Paused: r.Paused,
		RepeatCountResetAt: r.RepeatCountResetAt, Dismissed: r.Dismissed, Answered: r.Answered, Flaps: r.Flaps,
		Troubles: r.Troubles, Slow: r.Slow,
	}}
	if r.Work != nil && !r.Work.Is(WorkQueued, WorkWithdrawn, WorkSkipped) {
		m.Work = new(r.Work.brief())
	}
	for _, gpu := range r.Inventory {
		m.Inventory = append(m.Inventory, v1alpha1.GPU{UUID: gpu.UUID, Address: gpu.Address})
	}
	for _, h := range r.Holds {
		switch h.Kind {
		case Unverified:
			m.Verifying = h.Procedure
		case RepairRunning:
			m.Verifying = cmp.Or(m.Verifying, contract.WorkflowReboot) // an inspection waits for the host's command
		case NotReady:
		case Maintenance, Flapping, Planned, Lemon:
			m.Holds = append(m.Holds, Hold{ID: h.ID, Kind: h.Kind, Since: h.Since, Message: h.Message, Noticed: h.Noticed})
		default:
			h.Marked, h.Evicted, h.Saved, h.Attempt = false, false, false, ""
			m.Holds = append(m.Holds, h)
		}
	}
	return m
}

// Held reports whether the node was out of service for more than a loss of readiness.
func (m *Machine) Held() bool { return m.Term != "" && (len(m.Holds) > 0 || m.Verifying != "") }
