package profile

import (
	"fmt"
	"slices"

	"github.com/gpuward/gpuward/internal/host/command"
	"github.com/gpuward/gpuward/internal/host/health"
)

// CheckCommand is the command whose result Judge reads. The gpu-operator profile has none.
func (s *Service) CheckCommand() Argv {
	switch {
	case s.Check != nil:
		return s.Check
	case s.Profile == Systemd:
		return s.StatesCommand()
	case s.Profile == Thunder:
		return s.ThunderStatusCommand()
	}
	return nil
}

// Judge reads the result of CheckCommand. Only an answer that it understands can be a fault.
func (s *Service) Judge(result command.Result) health.Check {
	switch {
	case result.Err != nil:
		return health.Check{Verdict: health.CannotTell, Reason: "the check " + result.Err.Error()}
	case s.Check != nil:
		return s.judgeStatus(result.Code)
	case s.Profile == Systemd:
		return s.judgeUnits(string(result.Stdout))
	default:
		return judgeThunder(result.Stdout)
	}
}

func (s *Service) judgeStatus(code int) health.Check {
	reason := fmt.Sprintf("the check exited with status %d", code)
	switch {
	case code == 0:
		return health.Check{Verdict: health.Good}
	case slices.Contains(s.UnhealthyExitCodes, code):
		return health.Check{Verdict: health.Bad, Reason: reason}
	case slices.Contains(s.TransitionalExitCodes, code):
		return health.Check{Verdict: health.Transitional, Reason: reason}
	}
	return health.Check{Verdict: health.CannotTell, Reason: reason + ", which is not among unhealthyExitCodes"}
}
