package policy

import (
	"strings"
	"testing"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestABadPolicyIsRefusedWithItsNameAndPosition(t *testing.T) {
	for match, cause := range map[string]string{
		`failedNode.reason`:             "must give true or false",
		`failedNode.reason ==`:          "line 1, column 21",
		"true &&\n category.name == ''": "line 2, column 10: undefined field 'name'",
		`node.name == ''`:               "undeclared reference to 'node'",
		`failedNode.name.matches('(')`:  "invalid matches argument",
		`failedNode.message.split('').all(a, failedNode.message.split('').all(b, a == b))`: "too costly",
	} {
		_, err := Compile([]v1alpha1.Policy{{Name: "good", Match: "true"}, {Name: "bad", Match: match}})
		if err == nil || !strings.Contains(err.Error(), `policy "bad" (policies[1])`) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: want an error with %q, got %v", match, cause, err)
		}
	}
}

func TestPoliciesAreORedAndOneThatFailsCountsOnlyIfNoneMatches(t *testing.T) {
	set, err := Compile([]v1alpha1.Policy{
		{Name: "fragile", Match: `int(failedNode.message) > 1`},
		{Name: "words", Match: `["NCCL", "timeout"].exists(word, failedNode.message.contains(word))`},
		{Name: "usual", Match: `category.domain == 'training' && failedNode.message.lowerAscii().contains('ecc') || failedNode.name.matches('^gpu-[0-9]+$')`},
	})
	if err != nil {
		t.Fatal(err)
	}
	if matched, err := set.Match(FailedNode{Message: "an ECC error"}, Category{Domain: "training"}); !matched || err != nil {
		t.Errorf("got %v, %v", matched, err)
	}
	if matched, err := set.Match(FailedNode{Message: "other"}, Category{}); matched || err == nil {
		t.Errorf("got %v, %v", matched, err)
	}
}

func TestTheDefaultLeavesOutANodeThatWasOnlyCordoned(t *testing.T) {
	set, _ := Compile(nil)
	for reason, want := range map[string]bool{"ThresholdViolation": true, "WorkloadFailed": true, "HardwareFailureDetected": false} {
		if got, err := set.Match(FailedNode{Reason: reason}, Category{}); got != want || err != nil {
			t.Errorf("%s: got %v, %v", reason, got, err)
		}
	}
}

func TestTheFirstRuleThatMatchesGivesTheVerdict(t *testing.T) {
	rule := func(match, action string) v1alpha1.FaultRule {
		return v1alpha1.FaultRule{Policy: v1alpha1.Policy{Name: action, Match: match}, Verdict: v1alpha1.Verdict{Action: action}}
	}
	rules, err := CompileRules([]v1alpha1.FaultRule{
		rule(`node.labels['absent'] == 'x'`, "none"), rule(`finding.logged && finding.code.startsWith('xid-')`, "reboot"), rule(`finding.logged`, "human"),
	})
	if err != nil {
		t.Fatal(err)
	}
	if verdict, err := rules.Judge(Finding{Code: "xid-63", Logged: true}, Node{}); verdict == nil || verdict.Action != "reboot" || err == nil {
		t.Errorf("got %v, %v", verdict, err)
	}
	if verdict, err := rules.Judge(Finding{Code: "gpu-lost"}, Node{Labels: map[string]string{"absent": "y"}}); verdict != nil || err != nil {
		t.Errorf("got %v, %v", verdict, err)
	}
}
