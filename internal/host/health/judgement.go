package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// judgement turns the signs of one look into findings and suspicions.
type judgement struct {
	open                []v1alpha1.Finding
	earlier, suspicions []Suspicion
	sustained           time.Duration
	now                 time.Time
}

// subject is what a sign is about: its key in a finding, and its name in a message.
type subject struct{ device, name string }

func (d Device) subject() subject { return subject{d.Address, cmp.Or(d.UUID, "a GPU")} }

func (j *judgement) take(d subject, s sign) {
	at := slices.IndexFunc(j.open, func(f v1alpha1.Finding) bool { return f.Code == s.code && f.Device == d.device })
	var open v1alpha1.Finding
	if at >= 0 {
		open = j.open[at]
	}
	// A slowdown may change its cause from one probe to the next, and is still the same fault.
	same := at >= 0 && s.problem != "" && weight(s.code, s.detail) == weight(s.code, open.Detail)
	switch {
	case at >= 0 && s.early && open.Detail != finding.DetailPending && (s.problem == "" || !j.lasted(d, s)):
		j.open[at].Unconfirmed = true
		return
	case same:
		j.open[at].Unconfirmed = open.Unconfirmed && s.passing && !j.lasted(d, s)
		if open.Unconfirmed && !j.open[at].Unconfirmed && !open.Dismissed {
			j.open[at].Since = since(j.now) // news to whoever has cleared only the doubt
		}
		return
	case !s.known && (!s.restored || !Actionable(open.Code, open.Detail)):
		return
	case at >= 0:
		j.open = slices.Delete(j.open, at, at+1)
	}
	if s.problem != "" && (!s.passing || j.lasted(d, s)) {
		message := Clip(d.name+" "+s.problem, MaxMessage)
		j.open = append(j.open, v1alpha1.Finding{Code: s.code, Detail: s.detail, Device: d.device, Message: message, Since: since(j.now)})
	}
}

func (j *judgement) lasted(d subject, s sign) bool {
	suspicion := Suspicion{Code: s.code, Detail: s.detail, Device: d.device, First: j.now}
	for _, earlier := range j.earlier {
		if earlier.Code == s.code && earlier.Device == d.device && weight(s.code, earlier.Detail) == weight(s.code, s.detail) {
			suspicion = earlier
		}
	}
	suspicion.Probes = min(suspicion.Probes+1, confirmations)
	if suspicion.Probes == confirmations && j.now.Sub(suspicion.First) >= max(j.sustained, s.patience) {
		return true
	}
	j.suspicions = append(j.suspicions, suspicion)
	return false
}

func (j *judgement) result() ([]v1alpha1.Finding, []Suspicion) {
	slices.SortFunc(j.open, func(a, b v1alpha1.Finding) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), cmp.Compare(a.Device, b.Device))
	})
	return j.open, j.suspicions
}
