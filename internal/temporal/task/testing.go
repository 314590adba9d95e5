package task

import (
	"time"

	"github.com/gpuward/gpuward/workflows/contract"
)

// IsolationStep asks for a round of an isolation.
type IsolationStep struct {
	contract.Isolation
	// Began is the workflow's start, from which its deadline counts.
	Began time.Time                `json:"began"`
	Knows contract.IsolationStatus `json:"knows"`
}
