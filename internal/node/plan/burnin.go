package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// codeSlow is the finding of a node whose score has been an outlier twice.
const codeSlow = "slow"

// burnInRun shows the last burn-in as a Certification would, so that its failure is held, cleared and recovered from like one.
func (s *NodeState) burnInRun() []certification.Run {
	b := s.Record.BurnIn
	if b.Ended.IsZero() {
		return nil
	}
	run := certification.Run{UID: fmt.Sprint("burn-in-", b.Ended.UnixMilli()), Own: true, Ended: b.Ended, Passed: []string{v1alpha1.VariantBurnIn}}
	if t := b.Failure; t != nil {
		run.Namespace, run.Name, run.Passed = t.Namespace, t.Name, nil
		run.Failures = []certification.Failure{{Variant: v1alpha1.VariantBurnIn, Reason: "WorkloadFailed", Message: t.Message}}
	}
	return []certification.Run{run}
}

// AskBurnIn has the node tested if it is in service, and nothing else is going on.
func (s *NodeState) AskBurnIn() {
	r := s.Record
	r.BurnIn.Asked = r.BurnIn.Asked || (len(r.Holds) == 0 && r.OpenTest() == nil && !r.Work.Open() && s.Pause == "")
}

func (s *NodeState) reconcileBurnIn() {
	r := s.Record
	if s.Pool.Spec.BurnIn == nil || len(r.HoldsOf(record.Fault)) > 0 || s.inMaintenance() || r.Work.Open() {
		r.BurnIn.Asked = false
	}
	if r.Isolation != nil && !slices.ContainsFunc(r.Holds, r.Isolation.Of) {
		r.Isolation = nil
	}
}

// burnInIsNext is true for a node that was asked, and for a lemon that has nothing else against it.
func (s *NodeState) burnInIsNext() bool {
	r, lemon := s.Record, s.hold(record.Lemon)
	if lemon == nil || s.Pool.Spec.BurnIn == nil {
		return r.BurnIn.Asked && len(r.Holds) == 0
	}
	due := s.Pool.Spec.Faults.Lemons.Action == v1alpha1.LemonBurnIn && r.BurnIn.Tried.Before(lemon.Since)
	return len(r.Holds) == 1 && (due || r.BurnIn.Asked)
}

func (s *NodeState) planBurnIn(t *record.TestRun, namespace string) {
	spec := s.Pool.Spec.BurnIn
	t.BurnIn, t.Job = true, spec.Job != nil
	t.Namespace, t.Deadline = cmp.Or(spec.Namespace, namespace), s.Now.Add(cmp.Or(spec.Deadline.Value(), 3*time.Hour))
}

// inService is true for a test that the node has while it takes work.
func (s *NodeState) inService(t *record.TestRun) bool { return t.BurnIn && len(s.Record.Holds) == 0 }

func (s *NodeState) burnInEnded(t *record.TestRun) {
	b := &s.Record.BurnIn
	b.Asked, b.Tried = false, s.Now
	if t.Verdict != record.NoVerdict {
		b.Ended, b.Failure = s.Now, nil
	}
	if t.Verdict == record.Failed {
		b.Failure = &record.TestRun{Namespace: t.Namespace, Name: t.Name, Message: text.Line(t.Message, 200)}
	}
}

// ScoredBy changes with the test's Job and with the driver, since either may move every node's numbers.
func (s *NodeState) ScoredBy() string {
	job := cmp.Or(s.Pool.Spec.Proof, &v1alpha1.Proof{}).Job
	if s.Record.TestRun.BurnIn {
		job = cmp.Or(s.Pool.Spec.BurnIn, &v1alpha1.BurnIn{}).Job
	}
	spec, _ := json.Marshal(job) // it was read from JSON
	return text.Digest(string(spec), s.Record.Driver)
}

// Score comes after a test has passed. An outlier is tested again, and is a finding if it is one then too.
func (s *NodeState) Score(scores map[string]float64, outlier *record.Slow) {
	r := s.Record
	if r.TestRun.Verdict != record.Passed || len(scores) == 0 {
		return
	}
	earlier := r.Slow
	r.Scores, r.ScoredBy, r.Slow = scores, s.ScoredBy(), outlier
	switch {
	case outlier == nil:
	case earlier != nil && earlier.Score == outlier.Score:
		r.Slow = &record.Slow{Score: outlier.Score, Message: outlier.Message, Confirmed: s.Now}
	default:
		s.warn(record.ReasonSlow, "%s; the node is tested again", outlier.Message)
		if r.TestRun.BurnIn {
			r.BurnIn.Asked = true
		} else if earlier == nil {
			s.holdForTest(r.Gate.Key != "", "its score was an outlier")
		}
	}
}

func (s *NodeState) slowFinding() *Finding {
	slow := s.Record.Slow
	if slow == nil || slow.Confirmed.IsZero() {
		return nil
	}
	f := v1alpha1.Finding{Code: codeSlow, Detail: slow.Score, Logged: true, Message: slow.Message, Since: metav1.NewMicroTime(slow.Confirmed)}
	return s.judgedAs(f, v1alpha1.SymptomOutside, finding.Verdict{Action: finding.Human, Urgency: finding.JobEnd, BypassesBreaker: true})
}

// countTrouble comes with the first fault of each stretch out of service.
func (s *NodeState) countTrouble(h record.Hold) {
	rule := s.Pool.Spec.Faults.Lemons
	troubles, lemon := ladder.AddTrouble(s.Record.Troubles, record.Trouble{At: s.Now, Code: cmp.Or(h.Code, h.Variant)}, rule)
	s.Record.Troubles = troubles
	if !lemon {
		return
	}
	var codes []string
	for _, t := range s.Record.Troubles {
		codes = append(codes, t.Code)
	}
	why := fmt.Sprintf("the node has been out %d times within %s%s", len(codes), rule.Window, listed(", for", codes))
	s.warn(record.ReasonLemon, "%s", why)
	if rule.Action == v1alpha1.LemonBurnIn || rule.Action == v1alpha1.LemonHuman {
		s.Record.Put(record.Hold{ID: string(record.Lemon), Kind: record.Lemon, Since: s.Now, Message: why})
	}
}

// lemonStands is false once the node has passed what the pool wants of it.
func (s *NodeState) lemonStands(h record.Hold) bool {
	b, action := s.Record.BurnIn, s.Pool.Spec.Faults.Lemons.Action
	passed := b.Ended.After(h.Since) && b.Failure == nil && !b.Asked
	return action == v1alpha1.LemonHuman || (action == v1alpha1.LemonBurnIn && !passed)
}
