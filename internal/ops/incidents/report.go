package incidents

import (
	_ "embed" // the page
	"fmt"
	"html/template"
	"io"
	"math"
	"strconv"
)

//go:embed report.html
var page string

// Span words a number of seconds in its one most telling unit.
func Span(seconds float64) string {
	switch {
	case seconds < 90:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 90*60:
		return fmt.Sprintf("%.0f min", seconds/60)
	case seconds < 48*3600:
		return fmt.Sprintf("%.1f h", seconds/3600)
	}
	return fmt.Sprintf("%.1f d", seconds/86400)
}

// Headings go with Cells.
var Headings = []string{
	"Incidents", "Availability", "GPU-hours lost", "Planned GPU-hours", "Between faults", "Repair median", "Repair p90", "No person",
}

// Cells words the figures. Those that are unknown are empty.
func (f Figures) Cells() []string {
	cells := []string{
		strconv.Itoa(f.Incidents), fmt.Sprintf("%.2f%%", 100*f.Availability),
		fmt.Sprintf("%.1f", f.UnplannedGPUHours), fmt.Sprintf("%.1f", f.PlannedGPUHours),
		"", "", "", "",
	}
	if f.Incidents > 0 {
		cells[4] = Span(3600 * f.HoursBetweenFaults)
	}
	if f.Repaired > 0 {
		cells[5], cells[6], cells[7] = Span(f.RepairMedianSeconds), Span(f.RepairP90Seconds), fmt.Sprintf("%.0f%%", 100*f.Unattended)
	}
	return cells
}

// WriteHTML writes one page that needs no other file, and no script.
func (s Stats) WriteHTML(out io.Writer) error {
	worstDay, worstGroup := 1e-9, 1e-9
	for _, d := range s.Days {
		worstDay = max(worstDay, d.UnplannedGPUHours+d.PlannedGPUHours)
	}
	for _, g := range s.Groups {
		worstGroup = max(worstGroup, g.UnplannedGPUHours+g.PlannedGPUHours)
	}
	percent := func(part, whole float64) string { return fmt.Sprintf("%.1f", 100*part/whole) }
	return template.Must(template.New("report").Funcs(template.FuncMap{
		"headings": func() []string { return Headings },
		"worstDay": func() string { return fmt.Sprintf("%.0f", math.Ceil(worstDay)) },
		"ofDay":    func(hours float64) string { return percent(hours, math.Ceil(worstDay)) },
		"ofGroup":  func(hours float64) string { return percent(hours, worstGroup) },
		"cured":    func(c Cure) string { return percent(float64(c.Cured), float64(c.Tried)) },
	}).Parse(page)).Execute(out, s)
}
