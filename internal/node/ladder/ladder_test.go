package ladder

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func input(symptom v1alpha1.Symptom, first v1alpha1.Action) Input {
	return Input{
		Repair: v1alpha1.Repair{Ladder: []v1alpha1.Rung{
			{Action: "restart"}, {Action: "reinstall"}, {Action: "rollback"},
			{Action: "reset-gpu", For: []v1alpha1.Symptom{v1alpha1.SymptomGPU}}, {Action: "reboot"}, {Action: "hook"},
		}},
		Needs:   []Need{{symptom, first}},
		Record:  &record.Record{LastGood: "1", Incident: &record.Incident{Spent: map[v1alpha1.Action]int{}}},
		Service: v1alpha1.Service{Version: "2", Actions: []v1alpha1.Action{"restart", "reinstall", "rollback", "update", "reset-gpu", "reboot"}},
	}
}

// climb spends up to eight attempts.
func climb(in Input) string {
	var steps []string
	for choice := Next(in); choice.Action != "" && len(steps) < 8; choice = Next(in) {
		steps = append(steps, string(choice.Action)+choice.Version)
		if in.Record.Incident.Spent[cmp.Or(choice.CountsAs, choice.Action)]++; choice.Action == v1alpha1.ActionUpdate {
			break
		}
	}
	return fmt.Sprint(steps)
}

func TestTheWayUpTheLadder(t *testing.T) {
	const all = "[restart reinstall rollback1 reboot hook]"
	for name, c := range map[string]struct {
		change func(*Input)
		want   string
	}{
		"every rung that serves the symptom":     {func(*Input) {}, all},
		"a missing binary":                       {func(in *Input) { in.Needs[0].MinAction = "reinstall" }, "[reinstall rollback1 reboot hook]"},
		"the worst need decides":                 {func(in *Input) { in.Needs = append(in.Needs, Need{v1alpha1.SymptomGPU, "reset-gpu"}) }, "[reset-gpu reboot hook]"},
		"a need for a person":                    {func(in *Input) { in.Needs = append(in.Needs, Need{v1alpha1.SymptomGPU, Human}) }, "[]"},
		"the device plugin is not reinstalled":   {func(in *Input) { in.Needs[0].Symptom, in.Service.Actions = v1alpha1.SymptomDevicePlugin, nil }, "[restart hook]"},
		"no rollback to the installed version":   {func(in *Input) { in.Service.Version = "1" }, "[restart reinstall reboot hook]"},
		"only what the host offers":              {func(in *Input) { in.Service.Actions = nil }, "[hook]"},
		"a cordon spares the driver pod":         {func(in *Input) { in.Service.Profile, in.Cordoned = ProfileGPUOperator, true }, "[restart reboot hook]"},
		"a published version earns an update":    {func(in *Input) { in.Service.Published = "3" }, "[restart reinstall rollback1 reboot hook update3]"},
		"unless it is installed":                 {func(in *Input) { in.Service.Published = "2" }, all},
		"or known to be bad":                     {func(in *Input) { in.Service.Published, in.Record.BadVersions = "3", []string{"3"} }, all},
		"after an update, one rollback is last":  {func(in *Input) { in.Record.Incident.Update = "2" }, "[restart reinstall reboot hook rollback1]"},
		"an unlimited rung is never left behind": {func(in *Input) { in.Repair.Ladder[0].Attempts = new(intstr.Parse("unlimited")) }, "[restart restart restart restart restart restart restart restart]"},
	} {
		in := input(v1alpha1.SymptomService, "restart")
		c.change(&in)
		if got := climb(in); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestOnlyHarshRungsNeedApprovalAndADrainByDefault(t *testing.T) {
	for first, want := range map[v1alpha1.Action][3]bool{
		"restart": {false, false, false}, "reinstall": {false, false, true}, "reset-gpu": {true, true, true}, "reboot": {true, true, true}, "hook": {true, true, true},
	} {
		if c := Next(input(v1alpha1.SymptomGPU, first)); [3]bool{c.Approval, c.Drain, c.Disruptive} != want {
			t.Errorf("%s: got %+v", first, c.Rule)
		}
	}
}

func TestThePauseDoublesUpToItsLimit(t *testing.T) {
	for tries, want := range map[int]time.Duration{1: 10 * time.Second, 3: 40 * time.Second, 1000: 5 * time.Minute} {
		if got := Backoff(v1alpha1.Repair{Backoff: "10s", MaxBackoff: "5m"}, tries); got != want {
			t.Errorf("after %d tries: got %s, want %s", tries, got, want)
		}
	}
}
