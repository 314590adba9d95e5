package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// AssignWork queues planned work, or notes that the node has what it is for. It changes nothing if it returns an error.
func (s *NodeState) AssignWork(order record.Order) error {
	if w := s.Record.Work; w.Open() {
		return fmt.Errorf("its %s has yet to end", workName(w))
	}
	if s.workHasFailed() && !order.Undo {
		return errors.New("its last planned work has failed; clear that first")
	}
	w, err := s.DraftWork(order)
	if err != nil {
		return err
	}
	s.Record.SetWork(w)
	if s.Meets(w.Expect) {
		s.endWork(record.WorkSkipped, "the node has the expected versions already")
	}
	return nil
}

// TakeOrder is AssignWork for a rollout that began at a time. It goes by the live record, so that no stale view has a node done twice.
func (s *NodeState) TakeOrder(order record.Order, began time.Time) {
	last := record.WorkOf(s.Record.Works(), order.Rollout)
	again := last != nil && last.Ended.Before(began) && (last.State == record.WorkRefused || (last.Undo && last.State == record.WorkFailed))
	switch w := s.Record.Work; {
	case w.Is(record.WorkQueued) && w.Rollout == order.Rollout:
		w.GroupSize, w.Sized = order.GroupSize, s.Now
	case w.Open(), last != nil && last.Undo == order.Undo && !again, !order.Undo && len(s.Record.Holds) > 0:
	default:
		if err := s.AssignWork(order); err != nil {
			s.Record.SetWork(&record.Work{Order: order, ID: s.unique(), Before: cmp.Or(last, &record.Work{}).Before})
			s.endWork(record.WorkRefused, err.Error())
		}
	}
}

// DraftWork works out what an order means on this node.
func (s *NodeState) DraftWork(order record.Order) (*record.Work, error) {
	order.By, order.Reason = text.Line(order.By, 64), text.Line(order.Reason, 200)
	w := &record.Work{Order: order, ID: s.unique(), State: record.WorkQueued, Sized: s.Now}
	if err := CheckExpect(order.Expect); err != nil {
		return nil, err
	}
	if err := s.listDeeds(w); err != nil {
		return nil, err
	}
	for _, deed := range w.Todo {
		if deed.Action != v1alpha1.ActionOperation && !ladder.Offered(s.Pool.Spec.Repair, s.lastReport().Service, deed.Action) {
			return nil, fmt.Errorf("no agent on the node has a command for %s", deed.Action)
		}
	}
	if order.Undo && !w.Undoable {
		return nil, fmt.Errorf("the %s has no way back on this node", order.Action)
	}
	return w, nil
}

// CheckExpect bounds the versions, which go into records and to commands.
func CheckExpect(expect contract.Expect) error {
	for _, version := range []string{expect.Driver, expect.Kernel, expect.VBIOS, expect.Service} {
		if len(version) > 128 || strings.ContainsFunc(version, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Errorf("expect: %.40q is no version of at most 128 characters, without blanks", version)
		}
	}
	return nil
}

// lastReport may be of an earlier boot, or empty.
func (s *NodeState) lastReport() *v1alpha1.NodeHealthStatus {
	return cmp.Or(s.Health, &v1alpha1.NodeHealthStatus{})
}

var unlistedActions = []v1alpha1.Action{
	v1alpha1.ActionReboot, v1alpha1.ActionResetGPU, v1alpha1.ActionUpdate, v1alpha1.ActionRestart, v1alpha1.ActionReinstall,
}

func (s *NodeState) listDeeds(w *record.Work) error {
	report, action := s.lastReport(), v1alpha1.Action(w.Action)
	rung, isRung := ladder.Find(s.Pool.Spec.Repair, w.Action)
	switch i := slices.IndexFunc(report.Operations, func(o v1alpha1.Operation) bool { return o.Name == w.Action }); {
	case action == v1alpha1.ActionUpdate:
		w.Todo, w.Before = []record.Deed{{Action: action, Version: w.Expect.Service}}, report.Service.Version
		if w.Undo {
			w.Before = cmp.Or(record.WorkOf(s.Record.Works(), w.Rollout), &record.Work{}).Before
			w.Todo = []record.Deed{{Action: v1alpha1.ActionRollback, Version: w.Before}}
		}
		w.Undoable = w.Before != "" && slices.Contains(report.Service.Actions, v1alpha1.ActionRollback)
	case rung.Action == v1alpha1.ActionReplace || rung.Action == v1alpha1.ActionRollback:
		return fmt.Errorf("a %s is only for repairs", rung.Action)
	case isRung:
		w.Todo = []record.Deed{{Action: rung.Action, Name: rung.Name}}
	case slices.Contains(unlistedActions, action):
		w.Todo = []record.Deed{{Action: action}}
	case i >= 0:
		o := report.Operations[i]
		w.Todo = []record.Deed{{Action: v1alpha1.ActionOperation, Name: o.Name, Timeout: time.Duration(o.TimeoutSeconds) * time.Second}}
		w.Undoable = o.Undo
		if o.Reboot {
			w.Todo = append(w.Todo, record.Deed{Action: v1alpha1.ActionReboot})
		}
	default:
		return fmt.Errorf("%.64q is no action; give reboot, reset-gpu, update, the name of a rung, or one of the agent's operations", w.Action)
	}
	return nil
}

// unmet names the first version that the node lacks, or is empty.
func (s *NodeState) unmet(expect contract.Expect) string {
	report := cmp.Or(s.report(), &v1alpha1.NodeHealthStatus{})
	for _, v := range []struct {
		name, want string
		have       []string
	}{
		{"driver", expect.Driver, []string{report.DriverVersion}}, {"service", expect.Service, []string{report.Service.Version}},
		{"kernel", expect.Kernel, []string{cmp.Or(report.Kernel, s.Node.Status.NodeInfo.KernelVersion)}}, {"VBIOS", expect.VBIOS, report.VBIOS},
	} {
		if v.want != "" && (len(v.have) == 0 || slices.ContainsFunc(v.have, func(have string) bool { return !versionMatches(have, v.want) })) {
			return fmt.Sprintf("the %s is %s, and should be %s", v.name, cmp.Or(strings.Join(v.have, " and "), "unknown"), v.want)
		}
	}
	return ""
}

// Meets reports whether planned work with these expectations would be skipped.
func (s *NodeState) Meets(expect contract.Expect) bool {
	return expect != (contract.Expect{}) && s.unmet(expect) == ""
}

func versionMatches(have, want string) bool {
	rest, found := strings.CutPrefix(strings.ToLower(have), strings.ToLower(want))
	return found && (rest == "" || rest[0] < '0' || rest[0] > '9')
}

func workName(w *record.Work) string {
	name := "planned " + w.Action
	if w.Undo {
		name = "undo of the " + w.Action
	}
	if w.Rollout != "" {
		name += " of rollout " + w.Rollout
	}
	return name
}
