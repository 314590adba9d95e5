package verdict_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/verdict"
)

func TestTheActionFollowsFromCodeAndDetail(t *testing.T) {
	for finding, want := range map[string]verdict.Action{
		"xid-79": verdict.Reboot, "xid-48": verdict.Reset, "xid-74": verdict.Human, "xid-94": verdict.None,
		"xid-16": verdict.None, "xid-9999": verdict.None, "xid-79 fatal": verdict.Reboot,
		"xid-149 fatal": verdict.Reset, "xid-149 nonfatal": verdict.None, "xid-149": verdict.None, "xid-13 fatal": verdict.None,
		"xid-154 reset": verdict.Reset, "xid-154 reboot": verdict.Reboot, "xid-154 not-local": verdict.None, "xid-154 new": verdict.None,
		"sxid-20034 fatal": verdict.Reset, "sxid-22013 nonfatal": verdict.None, "gpu-slowdown thermal": verdict.Human,
	} {
		code, detail, _ := strings.Cut(finding, " ")
		if got, known := verdict.Of(code, detail); !known || got.Action != want {
			t.Errorf("%s: got %+v, %v; want %s", finding, got, known, want)
		}
	}
}

func TestOtherCodesAreUnknown(t *testing.T) {
	for _, code := range []string{"", "service-unhealthy", "xid", "xid-", "xid-x", "gpu-13", "from-a-newer-agent"} {
		if v, known := verdict.Of(code, ""); known || v.Weight() != 0 {
			t.Errorf("%q is known, as %+v", code, v)
		}
	}
}

func TestEveryRowFitsANodeHealthAndIsNotShadowed(t *testing.T) {
	pattern := regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	for _, row := range verdict.Table {
		for _, code := range row.Codes {
			code = strings.ReplaceAll(code, "*", "99999")
			if got, _ := verdict.Of(code, row.Detail); got != row.Verdict || !pattern.MatchString(code) || len(row.Detail) > 32 {
				t.Errorf("%s %s: got %+v, want %+v", code, row.Detail, got, row.Verdict)
			}
		}
	}
}

func TestTheManualHasTheTable(t *testing.T) {
	table := "| Code | Detail | Action | When | Hard | Meaning |\n|---|---|---|---|---|---|\n"
	for _, row := range verdict.Table {
		when, hard := string(row.Urgency), ""
		if row.Action == verdict.None {
			when = ""
		}
		if row.Hard {
			hard = "yes"
		}
		table += fmt.Sprintf("| `%s` | %s | %s | %s | %s | %s |\n", strings.Join(row.Codes, "`, `"), row.Detail, row.Action, when, hard, row.Meaning)
	}
	manual, err := os.ReadFile("../../docs/findings.md")
	if err != nil || !strings.Contains(string(manual), "\n\n"+table+"\n") {
		t.Errorf("docs/findings.md is out of date (%v). Its table should be:\n%s", err, table)
	}
}
