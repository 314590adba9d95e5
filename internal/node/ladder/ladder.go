// Package ladder declares the rungs, and picks the next repair.
package ladder

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// ProfileGPUOperator is the host profile whose service repairs are done through the GPU Operator's pods.
const ProfileGPUOperator = "gpu-operator"

// defaultTimeout stands in for a rung's timeout of zero, which the pool refuses.
const defaultTimeout = 15 * time.Minute

func below(a, b v1alpha1.Action) bool { return Severity(a) < Severity(b) }

// Need is one thing that is wrong, and the gentlest action that could cure it.
type Need struct {
	Symptom   v1alpha1.Symptom
	MinAction v1alpha1.Action
}

// Input is all that the choice depends on.
type Input struct {
	Repair   v1alpha1.Repair
	Needs    []Need
	Record   *record.Record
	Service  v1alpha1.Service
	Cordoned bool
	// ResetTakesAll is true where no job survives the reset of one GPU.
	ResetTakesAll bool

	worst Need
}

// Choice is the next attempt. Its Action is empty when the ladder is spent.
type Choice struct {
	Action  v1alpha1.Action
	Version string
	// CountsAs is set where the attempt is not counted under its action.
	CountsAs v1alpha1.Action
	Rule
	// Skipped says which rungs were passed over, and why.
	Skipped []string
}

// Rule is a rung with its defaults filled in.
type Rule struct {
	Timeout                     time.Duration
	Approval, Drain, Disruptive bool
	InCluster                   bool
	Hook                        *v1alpha1.Hook
}

// Next returns the first rung that suits the worst need and has attempts left.
func Next(in Input) Choice {
	var choice Choice
	if len(in.Needs) == 0 || in.Record.Incident.Repeated != "" {
		return choice
	}
	in.worst = slices.MaxFunc(in.Needs, func(a, b Need) int { return Severity(a.MinAction) - Severity(b.MinAction) })
	for _, rung := range in.rungs() {
		if !in.suits(rung) || in.spent(rung) {
			continue
		}
		version, skip := in.applicable(rung.Action)
		if skip != "" {
			choice.Skipped = append(choice.Skipped, fmt.Sprintf("%s (%s)", rung.Action, skip))
			continue
		}
		choice.Action, choice.Version, choice.Rule = rung.Action, version, in.rule(rung)
		choice.CountsAs = in.countsAs(rung.Action)
		return choice
	}
	if rung, ok := in.updateRung(); ok && in.worst.Symptom == v1alpha1.SymptomService && in.updateEarned() {
		choice.Action, choice.Version, choice.Rule = v1alpha1.ActionUpdate, in.Service.Published, in.rule(rung)
	}
	return choice
}

func (in Input) suits(rung v1alpha1.Rung) bool {
	return !below(rung.Action, in.worst.MinAction) && (len(rung.For) == 0 || slices.Contains(rung.For, in.worst.Symptom)) &&
		(!TraitsOf(rung.Action).Installs || in.worst.Symptom != v1alpha1.SymptomDevicePlugin)
}

// rungs is the pool's ladder. In the round after an update, one rollback comes last, whatever the pool lists.
func (in Input) rungs() []v1alpha1.Rung {
	if in.Record.Incident.Update == "" {
		return in.Repair.Ladder
	}
	rollback, ok := in.find(v1alpha1.ActionRollback)
	if !ok {
		rollback, _ = in.updateRung()
	}
	rollback.Action, rollback.For, rollback.Attempts = v1alpha1.ActionRollback, nil, nil
	return append(slices.DeleteFunc(slices.Clone(in.Repair.Ladder), func(r v1alpha1.Rung) bool {
		return r.Action == v1alpha1.ActionRollback
	}), rollback)
}

func (in Input) find(action v1alpha1.Action) (v1alpha1.Rung, bool) {
	if i := slices.IndexFunc(in.Repair.Ladder, func(r v1alpha1.Rung) bool { return r.Action == action }); i >= 0 {
		return in.Repair.Ladder[i], true
	}
	return v1alpha1.Rung{}, false
}

// updateRung lends an update the settings of reinstall. A pool that allows no reinstall gets no update.
func (in Input) updateRung() (v1alpha1.Rung, bool) { return in.find(v1alpha1.ActionReinstall) }

func (in Input) updateEarned() bool {
	published := in.Service.Published
	return published != "" && published != in.Service.Version && !slices.Contains(in.Record.BadVersions, published) &&
		slices.Contains(in.Service.Actions, v1alpha1.ActionUpdate) &&
		!slices.Contains(in.Record.Incident.Exhausted, v1alpha1.ActionUpdate)
}

// RestartPlugin counts the restarts of the device plugin apart from those of the host's service.
const RestartPlugin v1alpha1.Action = "restart-device-plugin"

func (in Input) countsAs(action v1alpha1.Action) v1alpha1.Action {
	if action == v1alpha1.ActionRestart && in.inCluster(action) && in.Service.Profile != ProfileGPUOperator {
		return RestartPlugin
	}
	return ""
}

func (in Input) spent(rung v1alpha1.Rung) bool {
	counter := cmp.Or(in.countsAs(rung.Action), rung.Action)
	if slices.Contains(in.Record.Incident.Exhausted, counter) {
		return true
	}
	attempts := ptr.Deref(rung.Attempts, intstr.FromInt32(1))
	return attempts.StrVal != v1alpha1.Unlimited && in.Record.Incident.Spent[counter] >= attempts.IntValue()
}

// applicable returns the version to install, or why the action cannot be used.
func (in Input) applicable(action v1alpha1.Action) (version, skip string) {
	switch {
	case !in.inCluster(action) && !slices.Contains(in.Service.Actions, action):
		return "", "the host has no command for it"
	case in.replacesDriver(action) && in.Cordoned:
		return "", "replacing the driver pod could remove the node's cordon"
	case action != v1alpha1.ActionRollback:
		return "", ""
	case in.inCluster(action) && in.Repair.DriverLabel == "":
		return "", "the GPU Operator can roll back one node only if the pool sets repair.driverLabel"
	}
	version = in.Record.LastGood
	if version == "" {
		version = in.Record.Incident.Before
	}
	switch version {
	case "":
		return "", "no version has been seen healthy"
	case in.Service.Version:
		return "", "the version last seen healthy is the one installed"
	}
	return version, ""
}

// Offered reports whether the action can be carried out at all on a host with this service.
func Offered(repair v1alpha1.Repair, service v1alpha1.Service, action v1alpha1.Action) bool {
	if (Input{Service: service}).inCluster(action) {
		return action != v1alpha1.ActionRollback || repair.DriverLabel != ""
	}
	return slices.Contains(service.Actions, action)
}

func (in Input) inCluster(action v1alpha1.Action) bool {
	throughPods := in.Service.Profile == ProfileGPUOperator || in.worst.Symptom == v1alpha1.SymptomDevicePlugin
	traits := TraitsOf(action)
	return traits.Executor != Agent || (throughPods && traits.ReplacesPod != "")
}

func (in Input) replacesDriver(action v1alpha1.Action) bool {
	return in.inCluster(action) && TraitsOf(action).ReplacesPod == stack.Driver
}

func (in Input) rule(rung v1alpha1.Rung) Rule {
	traits := TraitsOf(rung.Action)
	drain := ptr.Deref(rung.Drain, traits.Severe || in.replacesDriver(rung.Action)) || (traits.ResetsGPUs && in.ResetTakesAll)
	return Rule{
		Timeout: cmp.Or(rung.Timeout.Value(), defaultTimeout), Approval: ptr.Deref(rung.Approval, traits.Severe), Drain: drain,
		Disruptive: drain || !traits.Gentle,
		InCluster:  in.inCluster(rung.Action), Hook: rung.Hook,
	}
}

// Backoff is the pause after the given number of tries.
func Backoff(repair v1alpha1.Repair, tries int) time.Duration {
	pause, limit := max(repair.Backoff.Value(), 100*time.Millisecond), max(repair.MaxBackoff.Value(), 100*time.Millisecond)
	for ; tries > 1 && pause < limit; tries-- {
		pause *= 2
	}
	return min(pause, limit)
}

// HookDigest changes with what the ladder's hook would do. It is empty for any other action.
func HookDigest(repair v1alpha1.Repair, action v1alpha1.Action) string {
	rung, _ := Input{Repair: repair}.find(action)
	if rung.Hook == nil {
		return ""
	}
	data, _ := json.Marshal(rung.Hook) // plain data
	return text.Digest(string(data))
}
