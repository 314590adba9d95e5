package record

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// FaultID is the id of the hold that a finding raises.
func FaultID(finding v1alpha1.Finding) string {
	id := finding.Code
	if finding.Detail != "" {
		id += ":" + finding.Detail
	}
	if finding.Device != "" {
		id += "/" + finding.Device
	}
	return id
}

// Dismisses reports whether this occurrence of the finding has been cured or cleared.
func (r *Record) Dismisses(finding v1alpha1.Finding) bool {
	return r.Dismissed[FaultID(finding)].Equal(finding.Since.Time)
}

// OldLines are the logged findings that a node had at its adoption. They are told by identity, since their dates
// are from the node's clock.
type OldLines struct {
	// Read is false until the agent's first report.
	Read    bool     `json:"read,omitempty"`
	Digests []string `json:"digests,omitempty"`
}

func lineDigest(finding v1alpha1.Finding) string {
	return text.Digest(FaultID(finding), stamp(finding.Since.Time))
}

// PassesOver reports whether the finding was logged before the adoption. Someone may have dealt with it long ago.
func (r *Record) PassesOver(finding v1alpha1.Finding) bool {
	if r.OldLines != nil && r.OldLines.Read {
		return finding.Logged && slices.Contains(r.OldLines.Digests, lineDigest(finding))
	}
	return finding.Logged && finding.Since.Time.Before(r.Adopted)
}

// ReadOldLines picks them from the first report. Whatever comes later counts.
func (r *Record) ReadOldLines(findings []v1alpha1.Finding) {
	old := &OldLines{Read: true}
	for _, finding := range findings {
		if r.PassesOver(finding) {
			old.Digests = append(old.Digests, lineDigest(finding))
		}
	}
	r.OldLines = old
}

// Sighting is a Node condition that shows trouble.
type Sighting struct {
	// Since is its date or, if that was ahead, when it was first seen.
	Since time.Time `json:"since"`
	// Dated is the date that it had then, or when it was cleared.
	Dated time.Time `json:"dated"`
}

// Flap is a fault that has ended with no repair.
type Flap struct {
	// Gone is zero while the fault is back.
	Gone    time.Time   `json:"gone,omitzero"`
	Returns []time.Time `json:"returns,omitempty"`
}
