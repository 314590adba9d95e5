package incidents

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

var day0 = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func hour(n float64) time.Time { return day0.Add(time.Duration(n * float64(time.Hour))) }

// outage is still open if it has no end.
func outage(node, code string, from, to float64, results ...string) Incident {
	spec := v1alpha1.IncidentSpec{Node: node, Pool: "p", Rack: "r-" + node, GPUCount: 8, Began: metav1.NewTime(hour(from)), Faults: []v1alpha1.IncidentFault{{Code: code}}}
	if to != 0 {
		spec.Ended, spec.Outcome = new(metav1.NewTime(hour(to))), v1alpha1.OutcomeReleased
	}
	for i, result := range results {
		spec.Rungs = append(spec.Rungs, v1alpha1.IncidentRung{Action: []string{"restart", "reboot"}[i], Result: result})
	}
	return Incident{IncidentSpec: spec}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// Two nodes for 50 hours are 100 node-hours, of which faults take 1 + 2 + 4 + 2 and planned work 1.
func TestTheFiguresOfTwoDaysAgreeWithPencilAndPaper(t *testing.T) {
	approved, planned := outage("a", "xid-79", 23, 27, "failed", "succeeded"), outage("b", "", 30, 31, "succeeded")
	approved.Rungs[1].ApprovedBy, planned.Planned, planned.Rungs[0].Planned = "ana", "reboot", true
	all := []Incident{outage("a", "service", -5, 1, "succeeded"), outage("a", "service", 10, 12, "succeeded"), approved, planned, outage("b", "xid-79", 48, 0, "")}
	members := []Member{{"a", "p", "r-a"}, {"b", "p", "r-b"}}

	s := Sum(all, members, hour(0), hour(50), "node", 0)
	expect(t, "the fleet", s.Fleet.Cells(), []string{"3", "90.00%", "72.0", "8.0", "30.0 h", "4.0 h", "6.0 h", "67%"})
	expect(t, "the worst node", append(s.Groups[0].Cells()[:4], s.Groups[0].Name), []string{"2", "86.00%", "56.0", "0.0", "a"})
	expect(t, "a node with no finished repair", s.Groups[1].Cells(), []string{"1", "94.00%", "16.0", "8.0", "47.0 h", "", "", ""})
	expect(t, "the days", s.Days, []Day{{"2026-03-01", Lost{32, 0}}, {"2026-03-02", Lost{24, 8}}, {"2026-03-03", Lost{16, 0}}})
	expect(t, "the cures", s.Cures, []Cure{{"service", "restart", 2, 2}, {"xid-79", "reboot", 1, 1}, {"xid-79", "restart", 1, 0}})

	worst := Sum(all, members, hour(0), hour(50), "code", 1).Groups
	expect(t, "the worst code", fmt.Sprint(len(worst), worst[0].Name, worst[0].Cells()[:3]), "1xid-79[2 94.00% 48.0]")
}

func TestAnEmptyFleetAndANodeThatHasGoneGiveFiguresThatCanBePrinted(t *testing.T) {
	gone := outage("<script>x</script>", "xid-79", 1, 2)
	gone.Outcome = v1alpha1.OutcomeGone
	for _, all := range [][]Incident{nil, {gone}} {
		s := Sum(all, nil, hour(0), hour(5), "node", 10)
		var page strings.Builder
		_, err := json.Marshal(s) // it refuses NaN
		if err = errors.Join(err, s.WriteHTML(&page)); err != nil || s.Fleet.Repaired > 0 {
			t.Errorf("%+v: %v", s, err)
		}
		expect(t, "what a page must not have", regexp.MustCompile(`<script|NaN|ZgotmplZ|https?://`).FindString(page.String()), "")
	}
}

func TestANamespaceAndAJobMustMatchOnePod(t *testing.T) {
	i := outage("a", "xid-79", 1, 2)
	i.Pods = []v1alpha1.IncidentPod{{Namespace: "red", Name: "llama-0", Owner: "JobSet/llama"}, {Namespace: "blue", Name: "notebook"}}
	for f, want := range map[Filter]bool{
		{}: true, {Job: "llama"}: true, {Job: "jobset/llama", Namespace: "red"}: true, {Job: "notebook"}: true, {Since: hour(1.5)}: true, {Code: "xid-79"}: true,
		{Job: "llama", Namespace: "blue"}: false, {Job: "Job/llama"}: false, {Since: hour(3)}: false, {Code: "xid-7"}: false, {Pool: "q"}: false, {Node: "b"}: false,
	} {
		expect(t, fmt.Sprintf("%+v", f), f.matches(&i.IncidentSpec), want)
	}
}
