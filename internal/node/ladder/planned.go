package ladder

import (
	"cmp"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// plannedCounter keeps planned work out of the counts of the rungs.
const plannedCounter v1alpha1.Action = "planned"

// Planned is the choice for planned work. It has the rung's settings, if the ladder has one, but always drains and needs no approval.
func Planned(in Input, deed record.Deed) Choice {
	rung := RungOf(in.Repair, &record.Attempt{Action: deed.Action, Name: deed.Name})
	rung.Action, rung.Drain, rung.Approval = deed.Action, new(true), new(false)
	choice := Choice{Action: deed.Action, Name: deed.Name, Version: deed.Version, CountsAs: plannedCounter, Planned: true, Rule: in.rule(rung)}
	choice.Timeout = cmp.Or(deed.Timeout, choice.Timeout)
	return choice
}
