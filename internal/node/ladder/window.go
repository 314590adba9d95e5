package ladder

import (
	"fmt"
	"slices"
	"time"
	_ "time/tzdata" // the controller's image need not have a zone database

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const maxWindow = 7 * 24 * time.Hour

// CheckWindows returns an error for the first window that can never open.
func CheckWindows(windows []v1alpha1.Window) error {
	for i, w := range windows {
		if _, err := time.LoadLocation(w.TimeZone); err != nil {
			return fmt.Errorf("repair.windows[%d]: time zone %q is unknown; use an IANA name such as Europe/Berlin", i, w.TimeZone)
		}
		if d := w.Duration.Value(); d <= 0 || d > maxWindow {
			return fmt.Errorf("repair.windows[%d]: the duration must be above 0 and at most 168h", i)
		}
	}
	return nil
}

// WindowOpen reports whether disruption may start now, and otherwise when it next may, if ever.
func WindowOpen(windows []v1alpha1.Window, now time.Time) (open bool, next time.Time) {
	for _, w := range windows {
		for _, start := range windowStarts(w, now) {
			switch {
			case !start.After(now) && now.Before(start.Add(w.Duration.Value())):
				return true, time.Time{}
			case start.After(now) && (next.IsZero() || start.Before(next)):
				next = start.UTC()
			}
		}
	}
	return len(windows) == 0, next
}

// windowStarts lists the window's openings from a week ago to a week ahead, by the wall clock of its zone.
func windowStarts(w v1alpha1.Window, now time.Time) []time.Time {
	zone, zoneErr := time.LoadLocation(w.TimeZone)
	clock, clockErr := time.Parse("15:04", w.Start)
	if zoneErr != nil || clockErr != nil || w.Duration.Value() <= 0 {
		return nil
	}
	var times []time.Time
	year, month, day := now.In(zone).Date()
	for offset := -7; offset <= 7; offset++ {
		start := time.Date(year, month, day+offset, clock.Hour(), clock.Minute(), 0, 0, zone)
		if len(w.Days) == 0 || slices.Contains(w.Days, v1alpha1.Weekday(start.Format("Mon"))) {
			times = append(times, start)
		}
	}
	return times
}
