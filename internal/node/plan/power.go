package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
)

// AdvancePower stores the next state of a power cycle, and reports whether that still stood where the caller saw it.
func (s *NodeState) AdvancePower(from, to record.Power) bool {
	a := s.Record.Incident.Attempt
	if a.Power.Stage != from.Stage || !a.Power.At.Equal(from.At) {
		return false
	}
	if from.Stage == "" {
		s.ClaimAttempt(record.SystemID(s.Node.Status.NodeInfo.SystemUUID))
	}
	if to.Stage == record.SwitchedOff && from.Stage != to.Stage {
		s.note(record.ReasonPowerSwitched, "the host is off (attempt %s)", a.ID)
	}
	to.Problem = text.Line(to.Problem, 200)
	a.Power = to
	return true
}

func powerDoing(power record.Power) string {
	doing := map[record.PowerStage]string{
		record.SwitchingOff: ": switching the host off", record.SwitchedOff: ": the host is off", record.SwitchingOn: ": switching the host on",
	}
	return doing[power.Stage] + because(power.Problem)
}

// setOutOfService has Kubernetes free the volumes of a host that is off. On one that runs, that could corrupt them.
func (s *NodeState) setOutOfService(m *DesiredMetadata) {
	a := s.Record.AttemptIn(record.Started)
	wanted := a != nil && a.OwesPower() && a.Power.Stage == record.SwitchedOff && a.Power.OutOfService && a.Boot == s.boot()
	isIt := func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }
	switch {
	case wanted && !slices.ContainsFunc(m.Taints, isIt):
		m.Taints = append(m.Taints, corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute})
		s.Record.OutOfService = true
	case !wanted && s.Record.OutOfService:
		m.Taints, s.Record.OutOfService = slices.DeleteFunc(m.Taints, isIt), false
	}
}
