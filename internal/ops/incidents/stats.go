package incidents

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Groupings are what statistics can be split by.
var Groupings = []string{"node", "code", "rack", "pool"}

// Member is a node that is in a pool now.
type Member struct{ Node, Pool, Rack string }

// Stats sums up a stretch of time. Its JSON is a promise to users.
type Stats struct {
	From  time.Time `json:"from"`
	To    time.Time `json:"to"`
	By    string    `json:"by"`
	Fleet Figures   `json:"fleet"`
	// Groups has those that have lost the most GPU-hours to faults first.
	Groups []Figures `json:"groups"`
	Cures  []Cure    `json:"cures"`
	// Days has the GPU-hours lost on each day, in UTC.
	Days []Day `json:"days"`
}

// Figures are those of one group, or of the fleet.
type Figures struct {
	Name string `json:"name,omitempty"`
	// Incidents counts the unplanned ones that began in the time, and Planned the others.
	Incidents int `json:"incidents"`
	Planned   int `json:"planned"`
	// Availability is the share of node-hours in service. That of a code is the fleet's, had it had no other fault.
	Availability float64 `json:"availability"`
	Lost
	// HoursBetweenFaults is node-hours in service for each incident. It is absent if there was none.
	HoursBetweenFaults float64 `json:"hoursBetweenFaults,omitempty"`
	// Repaired counts the unplanned incidents that have ended in a release or a replacement. The next three are of those.
	Repaired            int     `json:"repaired"`
	RepairMedianSeconds float64 `json:"repairMedianSeconds"`
	RepairP90Seconds    float64 `json:"repairP90Seconds"`
	Unattended          float64 `json:"unattended"`

	hoursOut, hours float64
	repairs         []float64
}

// Lost are GPU-hours.
type Lost struct {
	UnplannedGPUHours float64 `json:"unplannedGPUHours"`
	PlannedGPUHours   float64 `json:"plannedGPUHours"`
}

// Day is one date's losses.
type Day struct {
	Date string `json:"date"`
	Lost
}

// Cure says how often a rung has cured a fault.
type Cure struct {
	Code  string `json:"code"`
	Rung  string `json:"rung"`
	Tried int    `json:"tried"`
	Cured int    `json:"cured"`
}

// hoursWithin is the part of an incident that lies between two times.
func hoursWithin(spec *v1alpha1.IncidentSpec, from, to time.Time) float64 {
	return max(min(End(spec, to).Sub(from), to.Sub(from))-max(spec.Began.Sub(from), 0), 0).Hours()
}

func (l *Lost) add(spec *v1alpha1.IncidentSpec, hours float64) {
	if spec.Planned != "" {
		l.PlannedGPUHours += hours * float64(spec.GPUCount)
	} else {
		l.UnplannedGPUHours += hours * float64(spec.GPUCount)
	}
}

func (f *Figures) add(spec *v1alpha1.IncidentSpec, from, to time.Time) {
	hours := hoursWithin(spec, from, to)
	f.hoursOut += hours
	f.Lost.add(spec, hours)
	switch {
	case spec.Began.Time.Before(from):
	case spec.Planned != "":
		f.Planned++
	default:
		f.Incidents++
	}
	if spec.Planned != "" || spec.Ended == nil || spec.Outcome == v1alpha1.OutcomeGone {
		return
	}
	f.repairs = append(f.repairs, spec.Ended.Sub(spec.Began.Time).Seconds())
	approved := slices.ContainsFunc(spec.Rungs, func(r v1alpha1.IncidentRung) bool { return r.ApprovedBy != "" })
	if spec.ClearedBy == "" && spec.Waited.People == 0 && !approved {
		f.Unattended++
	}
}

func (f *Figures) conclude() {
	f.Availability, f.Repaired = 1, len(f.repairs)
	if f.hours > 0 {
		f.Availability = max(1-f.hoursOut/f.hours, 0)
	}
	if f.Incidents > 0 {
		f.HoursBetweenFaults = max(f.hours-f.hoursOut, 0) / float64(f.Incidents)
	}
	if f.Repaired > 0 {
		slices.Sort(f.repairs)
		f.RepairMedianSeconds, f.RepairP90Seconds = f.repairs[(f.Repaired-1)/2], f.repairs[(9*f.Repaired+9)/10-1] // by nearest rank
		f.Unattended /= float64(f.Repaired)
	}
}

// Sum takes each member to have been there all the time, and a node that has gone only while it was out. Top bounds the groups, unless it is 0.
func Sum(all []Incident, members []Member, from, to time.Time, by string, top int) Stats {
	s := Stats{From: from, To: to, By: by, Groups: []Figures{}, Cures: cures(all), Days: days(all, from, to)}
	groups, sizes, present := map[string]*Figures{}, map[string]float64{}, map[string]bool{}
	keyOf := func(m Member, code string) string {
		return map[string]string{"node": m.Node, "pool": m.Pool, "rack": m.Rack, "code": code}[by]
	}
	for _, m := range members {
		present[m.Node] = true
		sizes[keyOf(m, "")] += to.Sub(from).Hours()
		s.Fleet.hours += to.Sub(from).Hours()
	}
	for i := range all {
		spec := &all[i].IncidentSpec
		key := keyOf(Member{spec.Node, spec.Pool, spec.Rack}, Cause(spec))
		groups[key] = cmp.Or(groups[key], &Figures{Name: key})
		groups[key].add(spec, from, to)
		s.Fleet.add(spec, from, to)
		if !present[spec.Node] {
			sizes[key] += hoursWithin(spec, from, to)
			s.Fleet.hours += hoursWithin(spec, from, to)
		}
	}
	s.Fleet.conclude()
	for key, f := range groups {
		if f.hours = sizes[key]; by == "code" {
			f.hours = s.Fleet.hours
		}
		f.conclude()
		s.Groups = append(s.Groups, *f)
	}
	slices.SortFunc(s.Groups, func(a, b Figures) int {
		return cmp.Or(cmp.Compare(b.UnplannedGPUHours, a.UnplannedGPUHours), b.Incidents-a.Incidents, cmp.Compare(a.Name, b.Name))
	})
	s.Groups = s.Groups[:min(len(s.Groups), cmp.Or(top, len(s.Groups)))]
	return s
}

func cures(all []Incident) []Cure {
	counts := map[[2]string]*Cure{}
	for i := range all {
		for _, rung := range all[i].Rungs {
			key := [2]string{Cause(&all[i].IncidentSpec), cmp.Or(rung.Name, rung.Action)}
			if rung.Planned || rung.Result == "" {
				continue
			}
			counts[key] = cmp.Or(counts[key], &Cure{Code: key[0], Rung: key[1]})
			counts[key].Tried++
			if rung.Result == "succeeded" {
				counts[key].Cured++
			}
		}
	}
	sorted := []Cure{}
	for _, cure := range counts {
		sorted = append(sorted, *cure)
	}
	slices.SortFunc(sorted, func(a, b Cure) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), b.Tried-a.Tried, cmp.Compare(a.Rung, b.Rung))
	})
	return sorted
}

func days(all []Incident, from, to time.Time) (series []Day) {
	const day = 24 * time.Hour
	for start := from.UTC().Truncate(day); start.Before(to); start = start.Add(day) {
		d := Day{Date: start.Format(time.DateOnly)}
		begins, ends := start.Add(max(from.Sub(start), 0)), start.Add(min(to.Sub(start), day))
		for i := range all {
			d.add(&all[i].IncidentSpec, hoursWithin(&all[i].IncidentSpec, begins, ends))
		}
		series = append(series, d)
	}
	return series
}
