package ladder

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// NameOf is the rung's name, or else its action.
func NameOf(rung v1alpha1.Rung) string { return cmp.Or(rung.Name, string(rung.Action)) }

// Names lists a ladder's.
func Names(repair v1alpha1.Repair) (names []string) {
	for _, rung := range repair.Ladder {
		names = append(names, NameOf(rung))
	}
	return names
}

// Find returns the rung with this name, or else the only one with this action.
func Find(repair v1alpha1.Repair, name string) (v1alpha1.Rung, bool) {
	if i := slices.Index(Names(repair), name); i >= 0 {
		return repair.Ladder[i], true
	}
	same := slices.DeleteFunc(slices.Clone(repair.Ladder), func(r v1alpha1.Rung) bool { return string(r.Action) != name })
	if len(same) == 1 {
		return same[0], true
	}
	return v1alpha1.Rung{}, false
}

// RungOf returns the rung that an attempt is of, as the pool now has it. It is empty if that has gone.
func RungOf(repair v1alpha1.Repair, a *record.Attempt) v1alpha1.Rung {
	if i := slices.IndexFunc(repair.Ladder, func(r v1alpha1.Rung) bool { return r.Action == a.Action && r.Name == a.Name }); i >= 0 {
		return repair.Ladder[i]
	}
	return v1alpha1.Rung{}
}

// Digest changes with what a rung would ask of something outside gpuward. It is empty for any other rung.
func Digest(rung v1alpha1.Rung) string {
	var data []byte
	switch {
	case rung.Hook != nil:
		data, _ = json.Marshal(rung.Hook) // plain data
	case TraitsOf(rung.Action).Executor != Agent:
		data, _ = json.Marshal(rung)
	default:
		return ""
	}
	return text.Digest(string(data))
}
