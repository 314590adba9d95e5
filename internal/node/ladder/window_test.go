package ladder

import (
	"testing"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestAWindowFollowsTheWallClockOfItsZoneAcrossMidnight(t *testing.T) {
	saturdayNight := []v1alpha1.Window{{Days: []v1alpha1.Weekday{"Sat"}, Start: "22:00", Duration: "4h", TimeZone: "Europe/Berlin"}}
	for now, want := range map[string]string{
		"2026-03-21T20:59:00Z": "2026-03-21T21:00:00Z",
		"2026-03-21T21:00:00Z": "open",
		"2026-03-22T00:59:00Z": "open",
		"2026-03-22T01:00:00Z": "2026-03-28T21:00:00Z",
		"2026-03-30T00:00:00Z": "2026-04-04T20:00:00Z", // summer time
	} {
		at, _ := time.Parse(time.RFC3339, now)
		got := "open"
		if open, next := WindowOpen(saturdayNight, at); !open {
			got = next.Format(time.RFC3339)
		}
		if got != want {
			t.Errorf("at %s: got %s, want %s", now, got, want)
		}
	}
}

func TestNoWindowIsAlwaysOpenAndABadOneNever(t *testing.T) {
	if open, _ := WindowOpen(nil, time.Now()); !open {
		t.Error("closed without windows")
	}
	bad := []v1alpha1.Window{{Start: "00:00", Duration: "24h", TimeZone: "Berlin"}}
	if open, _ := WindowOpen(bad, time.Now()); open || CheckWindows(bad) == nil {
		t.Errorf("open %v, error %v", open, CheckWindows(bad))
	}
}
