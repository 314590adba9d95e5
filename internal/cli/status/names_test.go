package status

import (
	"strings"
	"testing"
)

func TestAnUnknownNameIsAnsweredWithTheNearestUnlessThatIsFarOff(t *testing.T) {
	known := []string{"cpu-1", "gpu-13", "gpu-240", "ip-10-0-3-7.ec2.internal"}
	for typed, want := range map[string]string{
		"gpu13":              "did you mean gpu-13?",
		"gpu-204":            "did you mean gpu-240?",
		"GPU-13":             "did you mean gpu-13?",
		"gpu-13.example.com": "did you mean gpu-13?",
		"ip-10-0-3-7":        "did you mean ip-10-0-3-7.ec2.internal?",
		"database":           "check the name",
	} {
		if got := Unknown("node", typed, known).Error(); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}
