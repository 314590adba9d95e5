package ladder

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// maxRepairs is above the highest limit that a pool can set, for each of a few actions.
const maxRepairs = 64

// History is the repairs of one subject: one GPU, or the set of a node's GPUs. It is stored as JSON.
type History struct {
	Version int            `json:"version"`
	GPUs    []v1alpha1.GPU `json:"gpus,omitempty"`
	Repairs []PastRepair   `json:"repairs"`
}

// PastRepair is one action in one incident, however many attempts it had.
type PastRepair struct {
	At       time.Time       `json:"at"`
	Node     string          `json:"node"`
	Incident string          `json:"incident"`
	Action   v1alpha1.Action `json:"action"`
	Faults   string          `json:"faults,omitempty"`
}

// HistoryKey identifies GPUs by UUID and serial, in whatever slot or Node they are. With no GPUs known, the node's name has to do.
func HistoryKey(node string, gpus []v1alpha1.GPU) string {
	var ids []string
	for _, gpu := range gpus {
		ids = append(ids, gpu.UUID+"/"+gpu.Serial)
	}
	if len(ids) == 0 {
		ids = []string{node}
	}
	slices.Sort(ids)
	return text.Digest(ids...) + text.Digest(append(ids, "")...)
}

// Add notes a repair unless it is there, and reports whether it was new.
func (h *History) Add(repair PastRepair) bool {
	if slices.ContainsFunc(h.Repairs, repair.same) {
		return false
	}
	h.Version, h.Repairs = 1, append(h.Repairs[max(0, len(h.Repairs)-maxRepairs+1):], repair)
	return true
}

// Remove takes back a repair that never ran, and reports whether it was there.
func (h *History) Remove(repair PastRepair) bool {
	before := len(h.Repairs)
	h.Repairs = slices.DeleteFunc(h.Repairs, repair.same)
	return len(h.Repairs) < before
}

func (r PastRepair) same(other PastRepair) bool {
	return r.Incident == other.Incident && r.Action == other.Action
}

// Earlier counts the other incidents after since that needed the same repair.
func (h *History) Earlier(repair PastRepair, since time.Time) int {
	count := 0
	for _, r := range h.Repairs {
		if r.Action == repair.Action && r.Incident != repair.Incident && r.At.After(since) {
			count++
		}
	}
	return count
}
