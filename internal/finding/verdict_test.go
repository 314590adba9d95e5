package finding_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/finding"
)

func TestTheActionFollowsFromCodeAndDetail(t *testing.T) {
	for name, want := range map[string]finding.Action{
		"xid-79": finding.Reboot, "xid-48": finding.Reset, "xid-74": finding.Human, "xid-94": finding.None,
		"xid-16": finding.None, "xid-9999": finding.None, "xid-79 fatal": finding.Reboot,
		"xid-149 fatal": finding.Reset, "xid-149 nonfatal": finding.None, "xid-149": finding.None, "xid-13 fatal": finding.None,
		"xid-154 reset": finding.Reset, "xid-154 reboot": finding.Reboot, "xid-154 not-local": finding.Human, "xid-154 new": finding.None,
		"sxid-20034 fatal": finding.Reset, "sxid-22013 nonfatal": finding.None, "gpu-slowdown thermal": finding.Human,
	} {
		code, detail, _ := strings.Cut(name, " ")
		if got, known := finding.Of(code, detail); !known || got.Action != want {
			t.Errorf("%s: got %+v, %v; want %s", name, got, known, want)
		}
	}
}

func TestOtherCodesAreUnknown(t *testing.T) {
	for _, code := range []string{"", "service-unhealthy", "xid", "xid-", "xid-x", "gpu-13", "from-a-newer-agent"} {
		if v, known := finding.Of(code, ""); known || v.Weight() != 0 {
			t.Errorf("%q is known, as %+v", code, v)
		}
	}
}

func TestEveryRowFitsANodeHealthAndIsNotShadowed(t *testing.T) {
	pattern := regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
	for _, row := range finding.Table {
		for _, code := range row.Codes {
			code = strings.ReplaceAll(code, "*", "99999")
			if got, _ := finding.Of(code, row.Detail); got.Verdict != row.Verdict || !pattern.MatchString(code) || len(row.Detail) > 32 {
				t.Errorf("%s %s: got %+v, want %+v", code, row.Detail, got, row.Verdict)
			}
		}
	}
}
