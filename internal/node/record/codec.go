package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// Version is the format that this release writes.
	Version = 1
	// MaxSize is the most bytes that a record may have.
	MaxSize = 16 << 10
	// MaxMessage is the most bytes of a hold's or an entry's message.
	MaxMessage = 512
	// maxHistory keeps the usual record far below MaxSize: every watcher of Nodes pays for it.
	maxHistory = 20
)

// Of returns a Node's record, or nil if it has none of its own.
func Of(node metav1.Object) (*Record, error) {
	data, has := node.GetAnnotations()[v1alpha1.AnnotationRecord]
	if !has {
		return nil, nil
	}
	r, err := Decode(data)
	if err != nil || r.UID != string(node.GetUID()) {
		return nil, err
	}
	return r, nil
}

// Decode reads a record. Fields that it does not know are ignored.
func Decode(data string) (*Record, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(data), MaxSize)
	}
	var r Record
	err := json.Unmarshal([]byte(data), &r)
	switch {
	case r.Version > Version:
		return nil, fmt.Errorf("it has version %d, and this release reads up to version %d", r.Version, Version)
	case err != nil:
		return nil, fmt.Errorf("it is not a valid record: %w", err)
	case r.Version < 1 || r.UID == "" || r.Pool == "":
		return nil, errors.New("it lacks its version, uid or pool")
	case slices.ContainsFunc(r.Holds, malformed):
		return nil, errors.New("it has a hold without an id or a kind, or whose id and taint do not suit its kind")
	}
	return &r, nil
}

func malformed(h Hold) bool {
	single := []Kind{Unverified, NotReady, AwaitingTest, UnexplainedTaint, RepairRunning, Flapping, Planned, Lemon}
	misnamed := (slices.Contains(single, h.Kind) || slices.Contains(single, Kind(h.ID))) && h.ID != string(h.Kind)
	return h.ID == "" || h.Kind == "" || misnamed || (h.Gate && (h.Kind == Fault || h.Kind == Certification))
}

// Encode writes a record within MaxSize. To fit, it gives up the oldest history first, then the summary,
// then detail, but never a hold. It does not change r.
func Encode(r *Record) (string, error) {
	fitted := *r
	fitted.History = r.History[max(0, len(r.History)-maxHistory):]
	for shortened := false; ; {
		data, err := json.Marshal(&fitted)
		switch {
		case err != nil:
			return "", err
		case len(data) <= MaxSize:
			return string(data), nil
		case len(fitted.History) > 0:
			fitted.History = fitted.History[1:]
		case fitted.Summary != nil:
			fitted.Summary = nil
		case !shortened:
			fitted.Holds, shortened = withoutDetail(r.Holds), true
		default:
			return "", fmt.Errorf("a record with %d holds needs %d bytes, and the limit is %d", len(r.Holds), len(data), MaxSize)
		}
	}
}

func withoutDetail(holds []Hold) []Hold {
	short := slices.Clone(holds)
	for i := range short {
		short[i].Message = text.Line(short[i].Message, 48)
		short[i].Sources = short[i].Sources[max(0, len(short[i].Sources)-1):]
	}
	return short
}
