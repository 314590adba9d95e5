package plan

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var presets = map[string][]v1alpha1.Notice{
	"GKE": {
		{Label: "cloud.google.com/scheduled-maintenance-time", StartTime: "UnixSeconds"},
		{Label: "cloud.google.com/active-node-maintenance"}, {Taint: "cloud.google.com/impending-node-termination"},
	},
	// A freeze pauses the machine for seconds.
	"AKS": {{Condition: "VMEventScheduled", StartTime: "RFC1123", Except: "Freeze"}},
	"AWS": {
		{Taint: "aws-node-termination-handler/scheduled-maintenance"}, {Taint: "aws-node-termination-handler/spot-itn"},
		{Taint: "aws-node-termination-handler/asg-lifecycle-termination"},
	},
}

// notice is a cloud's word that it will work on the node. The zero value is none.
type notice struct {
	mark string
	// start is zero if the notice gives none. The other two are then long past.
	start, holdAt, drainAt time.Time
}

func (n notice) String() string {
	if n.start.IsZero() {
		return "the notice " + n.mark
	}
	return "the notice " + n.mark + " for " + n.start.Format(time.RFC3339)
}

// notice returns the one that needs the node drained first, and takes no new work from the earliest time of any.
func (s *NodeState) notice() (first notice) {
	for _, listed := range s.Pool.Spec.Maintenance.Notices {
		kinds := presets[listed.Preset]
		if listed.Preset == "" {
			kinds = []v1alpha1.Notice{listed}
		}
		for _, kind := range kinds {
			value, found := s.noticeValue(kind)
			if !found || (kind.Except != "" && strings.HasPrefix(value, kind.Except)) {
				continue
			}
			n := notice{mark: kind.Label + kind.Taint + kind.Condition, start: startOf(value, kind.StartTime)}
			start := cmp.Or(n.start, time.Unix(1, 0))
			n.drainAt = start.Add(-listed.DrainAhead.Value())
			holdAt := earliest(first.holdAt, earliest(n.drainAt, start.Add(-listed.HoldAhead.Value())))
			if first.mark == "" || n.drainAt.Before(first.drainAt) {
				first = n
			}
			first.holdAt = holdAt
		}
	}
	return first
}

func (s *NodeState) noticeValue(kind v1alpha1.Notice) (value string, found bool) {
	switch {
	case kind.Label != "":
		value, found = s.Node.Labels[kind.Label]
	case kind.Condition != "":
		c := s.condition(kind.Condition)
		value, found = c.Message, c.Status == corev1.ConditionTrue
	default:
		if i := slices.IndexFunc(s.Node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == kind.Taint }); i >= 0 {
			value, found = s.Node.Spec.Taints[i].Value, true
		}
	}
	return value, found
}

var startPatterns = map[string]struct {
	pattern *regexp.Regexp
	layout  string
}{
	"RFC1123": {regexp.MustCompile(`\w{3}, \d\d \w{3} \d{4} [\d:]{8} (GMT|UTC)`), time.RFC1123},
	"RFC3339": {regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[-+]\d\d:\d\d)`), time.RFC3339},
}

// startOf is zero for a time that cannot be read, as in the message of a maintenance that has begun.
func startOf(value, form string) (start time.Time) {
	if known, ok := startPatterns[form]; ok {
		start, _ = time.Parse(known.layout, known.pattern.FindString(value))
	} else if seconds, err := strconv.ParseUint(value, 10, 33); err == nil && form != "" {
		start = time.Unix(int64(seconds), 0)
	}
	return start.UTC()
}
