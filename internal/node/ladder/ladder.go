// Package ladder declares the rungs, and picks the next repair.
package ladder

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/node/stack"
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
	// Driver is the version that is loaded.
	Driver string
	// Asked names a rung that a person wants next, whatever it is for and however often it was tried.
	Asked string

	worst Need
}

// Choice is the next attempt. Its Action is empty when the ladder is spent.
type Choice struct {
	Action v1alpha1.Action
	// Name is the rung's, if it has one. Asked is true if a person has asked for it.
	Name  string
	Asked bool
	// Planned is true for planned work.
	Planned bool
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
	// SpareJobs is true if nothing empties the node, and the pool has not said that it wants that.
	SpareJobs bool
}

// Next returns the first rung that suits the worst need and has attempts left.
func Next(in Input) Choice {
	var choice Choice
	if len(in.Needs) == 0 || in.Record.Incident.Repeated != "" {
		return choice
	}
	in.worst = slices.MaxFunc(in.Needs, func(a, b Need) int { return Severity(a.MinAction) - Severity(b.MinAction) })
	candidates := slices.DeleteFunc(slices.Clone(in.rungs()), func(r v1alpha1.Rung) bool { return !in.suits(r) || in.spent(r) })
	asked, isAsked := Find(in.Repair, in.Asked)
	if isAsked {
		candidates = slices.Insert(candidates, 0, asked)
	}
	for i, rung := range candidates {
		version, skip := in.applicable(rung.Action)
		if skip != "" {
			choice.Skipped = append(choice.Skipped, fmt.Sprintf("%s (%s)", NameOf(rung), skip))
			continue
		}
		choice.Action, choice.Name, choice.Version, choice.Rule = rung.Action, rung.Name, version, in.rule(rung)
		choice.CountsAs, choice.Asked = in.countsAs(rung), isAsked && i == 0
		return choice
	}
	if rung, ok := in.updateRung(); ok && in.worst.Symptom == v1alpha1.SymptomService && in.updateEarned() {
		choice.Action, choice.Version, choice.Rule = v1alpha1.ActionUpdate, in.Service.Published, in.rule(rung)
	}
	return choice
}

func (in Input) suits(rung v1alpha1.Rung) bool {
	// Records name the hook as the least that a node which is down needs.
	enough := !below(rung.Action, in.worst.MinAction) || (in.worst.Symptom == v1alpha1.SymptomNotReady && TraitsOf(rung.Action).WorksWhileDown)
	return enough && (len(rung.For) == 0 || slices.Contains(rung.For, in.worst.Symptom)) &&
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
	rollback.Action, rollback.Name = v1alpha1.ActionRollback, ""
	rollback.For, rollback.Attempts = nil, nil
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

func (in Input) countsAs(rung v1alpha1.Rung) (counter v1alpha1.Action) {
	if rung.Action == v1alpha1.ActionRestart && in.inCluster(rung.Action) && in.Service.Profile != ProfileGPUOperator {
		counter = RestartPlugin
	}
	if rung.Name != "" {
		counter = cmp.Or(counter, rung.Action) + v1alpha1.Action("/"+rung.Name)
	}
	return counter
}

// Counted returns the action behind a key of an incident's Spent or Exhausted.
func Counted(counter v1alpha1.Action) v1alpha1.Action {
	action, _, _ := strings.Cut(string(counter), "/")
	return v1alpha1.Action(action)
}

func (in Input) spent(rung v1alpha1.Rung) bool {
	counter := cmp.Or(in.countsAs(rung), rung.Action)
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
	// Under the GPU Operator the version is the driver's own.
	if was := in.Record.LastGoodDriver; was != "" && in.Driver != "" && was != in.Driver && !in.inCluster(action) {
		return "", "the driver has changed since a version was seen healthy"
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
	stopsJobs := in.replacesDriver(rung.Action) || (!in.inCluster(rung.Action) && slices.Contains(in.Service.Disruptive, rung.Action))
	drain := ptr.Deref(rung.Drain, traits.Severe || stopsJobs) || (traits.ResetsGPUs && in.ResetTakesAll)
	return Rule{
		Timeout: cmp.Or(rung.Timeout.Value(), defaultTimeout), Approval: ptr.Deref(rung.Approval, traits.Severe), Drain: drain,
		Disruptive: drain || !traits.Gentle,
		InCluster:  in.inCluster(rung.Action), SpareJobs: !drain && rung.Drain == nil,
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
