package workflows

import (
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/temporal/task"
)

// A run replays with the commands of the release that wrote its history. Protocol 0 differs from today's in these:
//   - several steps share one activity's name
//   - a run that listens has a timer too, and no timer is longer than legacyMaxWait
//   - one workflow task applies any number of commands
//   - search attributes are written after each look
//   - the Node workflow passes every message on to its child, and pauses a second after any failure of that
//
// The latest local activity says which holds, since the worker that has run it has also issued the next commands.
const legacyMaxWait = time.Hour

// nameOf returns the name under which the run calls an activity.
func (r *run) nameOf(activity string) string {
	if !r.legacy {
		return activity
	}
	switch step := task.StepActivity(activity); {
	case step == task.CheckRepeatLimit || step == task.StartAttempt:
		return string(task.LegacyCountRepair)
	case step == task.CreateTest || step == task.ConcludeTest:
		return string(task.LegacyManageTest)
	case slices.Contains(task.Transitions(), step):
		return string(task.LegacyCommit)
	}
	return activity
}
