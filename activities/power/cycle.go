package power

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	// maxAskAgain is how long a BMC gets to act before it is told again. A second order could land after the next step.
	maxAskAgain = time.Minute
	// maxPodsWait is how long a host stays off for the pods that the out-of-service taint removes. Kubernetes looks every 20 seconds.
	maxPodsWait = 2 * time.Minute
)

// View is all that one round of a power cycle knows.
type View struct {
	Attempt *record.Attempt
	Config  *v1alpha1.Redfish
	Now     time.Time
	// State is the BMC's word, unless Err says why there is none.
	State string
	Err   error
	// Rebooted is true once the kubelet reports another boot, and PodsLeft while the node has pods that a drain would evict.
	Rebooted, PodsLeft bool
}

// Move is what a round does: it ends with Result, or stores Power and then sends the reset in Send, if any.
type Move struct {
	Result *task.RunResult
	Power  record.Power
	Send   string
}

func end(state task.RunState, detail string) Move {
	return Move{Result: &task.RunResult{State: state, Detail: detail}}
}

// Next goes off, sees it off, goes on, and sees it on. Once the host may be off, only seeing it on ends the cycle.
func (v View) Next() Move {
	now := v.Attempt.Power
	switch {
	case now.Stage == "":
		return v.begin()
	case now.Stage == record.SwitchedOff:
		return v.stayOff()
	case v.Err != nil:
		now.Problem = cmp.Or(now.Problem, v.Err.Error()) // the first stands, since each has another port in it
	case now.Stage == record.SwitchingOff:
		return v.switchOff()
	case v.State == On:
		return end(task.Finished, "")
	case v.State == Off && v.mayAskAgain():
		return v.tell(record.SwitchingOn, On)
	}
	return Move{Power: now}
}

func (v View) late() bool { return !v.Now.Before(v.Attempt.Deadline) }

func (v View) mayAskAgain() bool {
	return v.Now.Sub(v.Attempt.Power.At) >= min(v.Attempt.Timeout/4, maxAskAgain)
}

func (v View) tell(stage record.PowerStage, reset string) Move {
	next := record.Power{Stage: stage, At: v.Now}
	if stage == v.Attempt.Power.Stage {
		next.Problem = v.Attempt.Power.Problem
	}
	return Move{Power: next, Send: reset}
}

func (v View) seenOff() Move {
	return Move{Power: record.Power{Stage: record.SwitchedOff, At: v.Now, OutOfService: v.Config.OutOfService}}
}

func (v View) begin() Move {
	switch {
	case errors.Is(v.Err, ErrUnusable), v.Err != nil && v.late():
		return end(task.Unavailable, v.Err.Error())
	case v.Err != nil:
		return Move{}
	case v.State == Off:
		return v.seenOff()
	}
	return v.tell(record.SwitchingOff, ForceOff)
}

func (v View) switchOff() Move {
	switch {
	case v.State == Off:
		return v.seenOff()
	case !v.mayAskAgain() || v.State == "PoweringOff":
		return Move{Power: v.Attempt.Power}
	case v.Rebooted:
		return end(task.Finished, "") // it went off and on while nobody looked
	case v.late():
		return end(task.Failed, strings.TrimSuffix("the host did not go off: "+v.Attempt.Power.Problem, ": "))
	}
	return v.tell(record.SwitchingOff, ForceOff)
}

// stayOff ends with a write that takes the taint off, before the host is told to come on.
func (v View) stayOff() Move {
	now := v.Attempt.Power
	off := v.Now.Sub(now.At)
	if v.Err == nil && v.State == Off && (off < v.Config.OffFor.Value() || (v.PodsLeft && off < maxPodsWait)) {
		return Move{Power: now}
	}
	if v.Err != nil && off < v.Config.OffFor.Value() && !now.OutOfService {
		return Move{Power: now}
	}
	return Move{Power: record.Power{Stage: record.SwitchingOn}}
}
