package tests

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func (f *fixture) incidents(flags ...string) []incidents.Incident {
	f.t.Helper()
	var list struct{ Incidents []incidents.Incident }
	f.must(json.Unmarshal([]byte(f.operate(append([]string{"incidents", "--pool", f.id, "-o", "json"}, flags...)...)), &list))
	return list.Incidents
}

// awaitIncident returns the newest, once there are so many and it has this outcome.
func (f *fixture) awaitIncident(count int, outcome string) incidents.Incident {
	f.t.Helper()
	var found []incidents.Incident
	f.await(fmt.Sprintf("incident %d has the outcome %q", count, outcome), func() bool {
		var err error
		found, err = incidents.Find(f.ctx, f.Kube, incidents.Filter{Pool: f.id})
		return err == nil && len(found) == count && found[0].Outcome == outcome
	})
	return found[0]
}

// bundle returns its files, as the system's tar unpacks them.
func (f *fixture) bundle(args ...string) map[string]string {
	f.t.Helper()
	dir, files := f.t.TempDir(), map[string]string{}
	archive := filepath.Join(f.t.TempDir(), "bundle.tar.gz")
	f.operate(append([]string{"evidence", "--bundle", archive}, args...)...)
	f.refused("exists", append([]string{"evidence", "--bundle", archive}, args...)...)
	f.must(exec.CommandContext(f.ctx, "tar", "-xzf", archive, "-C", dir).Run())
	entries, err := os.ReadDir(dir)
	f.must(err)
	for _, entry := range entries {
		files[entry.Name()] = readFile(f.t, filepath.Join(dir, entry.Name()))
	}
	return files
}

func TestIncidentsAreKeptForTheJobsOwnerTheReportAndTheVendor(t *testing.T) {
	f := common(t)
	f.createPool(`{budget: {per: {label: rack, max: 1}}, repair: {ladder: [{action: reboot}], relapseWindow: 1s}}`)
	r := f.registration("a")
	r.Labels["rack"] = "r7"
	m := f.boot(r, dev.Hardware{})
	name := m.Name()
	f.awaitServing(name)
	f.must(m.Reboot())
	f.awaitNote(name, "Verified", m.BootID())
	f.awaitServing(name)
	f.runPod(name, "llama", 8, ``)

	f.must(m.Xid(2, 79))
	f.awaitStatus(name, "waits for approve")
	contains(t, "the racks", strings.Join(strings.Fields(f.operate("status", "--pool", f.id, "--group-by", "rack", "-L", "rack", "-o", "wide")), " "),
		"r7 1 1 1 "+name, "570.86.15")
	f.operate("approve", name, "--by", "ana")
	first := f.awaitIncident(1, v1alpha1.OutcomeReleased)
	serial := f.record(name).Inventory[2].Serial
	equal(t, "the incident", fmt.Sprintln(first.Rack, first.GPUCount, first.SerialAt(first.Faults[0].Device), first.Rungs, first.Pods),
		fmt.Sprintf("r7 8 %s [{reboot   ana false succeeded}] [{%s llama  true}]\n", serial, f.id))
	f.awaitEvent("llama", "EvictedByGpuward", "xid-79/"+first.Faults[0].Device+"; gpuward explain "+first.ID)
	equal(t, "those of a job, and of another", []int{len(f.incidents("--since", "30d", "-n", f.id, "--job", "llama")), len(f.incidents("--job", "bert"))}, []int{1, 0})

	f.await("the next incident would begin later", func() bool { return time.Since(first.Ended.Time) > 2*time.Second })
	f.must(m.Xid(2, 54))
	second := f.awaitIncident(2, "")
	contains(t, "the node", f.operate("explain", "node/"+name), first.ID, second.ID)
	files := f.bundle(name)
	contains(t, "the evidence of a fault that no rung treats", files["evidence-1.txt"], second.ID, serial, "Xid (PCI:"+m.Address(2)+"): 54", "570.86.15")
	contains(t, "the GPU's past", files["earlier-incidents.json"], first.ID)
	equal(t, "older evidence, or a tenant's name", files["evidence-2.txt"] != "" || strings.Contains(fmt.Sprint(files), "llama"), false)
	contains(t, "an earlier incident's", f.bundle(name, "--incident", first.ID)["evidence-1.txt"], first.ID)

	f.must(m.Kubelet.Delete(f.ctx))
	f.awaitIncident(2, v1alpha1.OutcomeGone)
	contains(t, "an incident of a node that has gone", f.operate("explain", first.ID), serial, "ana", f.id+"/llama", "evicted")
	rows, err := csv.NewReader(strings.NewReader(f.operate("incidents", "--node", name, "--code", "xid-79", "-o", "csv"))).ReadAll()
	f.must(err)
	equal(t, "the CSV", fmt.Sprint(len(rows), rows[1][:4]), fmt.Sprint(2, []string{first.ID, name, f.id, "r7"}))
	contains(t, "the figures", strings.Join(strings.Fields(f.operate("stats", "--pool", f.id, "--by", "code")), " "), "(all) 2", "xid-79 reboot 1 1")
	contains(t, "the page", f.operate("stats", "--pool", f.id, "-o", "html"), "<html", name)
}

func (f *fixture) storeIncident(name string, began time.Time, out time.Duration, edit func(*v1alpha1.IncidentSpec)) error {
	incident := &v1alpha1.NodeIncident{Spec: v1alpha1.IncidentSpec{
		Node: "gone", Pool: f.id, GPUCount: 8, Began: metav1.NewTime(began), Ended: new(metav1.NewTime(began.Add(out))), Outcome: v1alpha1.OutcomeReleased,
		Faults: []v1alpha1.IncidentFault{{ID: "xid-79/0000:10:00", Code: "xid-79", Device: "0000:10:00"}},
	}}
	edit(&incident.Spec)
	incident.Name, incident.Labels = name, map[string]string{v1alpha1.LabelNode: incident.Spec.Node}
	return f.Kube.Create(f.ctx, incident)
}

func TestANewLeaderEndsAndPrunesIncidentsAndAWebhookHearsOfEachEnd(t *testing.T) {
	t.Parallel()
	f, hook := alone(t, dev.Servers{}), &receiver{up: true}
	server := httptest.NewServer(hook)
	t.Cleanup(server.Close)
	for key, value := range map[string]string{
		"notification-url": server.URL + "/url-secret", "notification-token": "token-secret", "notification-delay": "0s", "notification-incidents": "true",
		"temporal-ui-url": "https://ui.example", "max-incidents": "3",
	} {
		f.setSetting(key, value)
	}
	const day = 24 * time.Hour
	for name, age := range map[string]time.Duration{"expired": 91 * day, "surplus": 3 * day, "kept": 2 * day, "kept-too": day} {
		f.must(f.storeIncident(name, time.Now().Add(-age), time.Minute, func(*v1alpha1.IncidentSpec) {}))
	}
	f.must(f.storeIncident("orphan", time.Now().Add(-time.Hour), 0, func(s *v1alpha1.IncidentSpec) { s.Ended, s.Outcome = nil, "" }))
	f.startController()
	equal(t, "the incident whose Node went unseen", f.awaitIncident(3, v1alpha1.OutcomeGone).ID, "orphan")
	equal(t, "the oldest that is left", f.incidents()[2].ID, "kept")

	f.setSetting("max-incidents", "100")
	f.createPool(`{agent: None}`)
	name := f.bare("a").Name()
	heard := func(kind, text string) (messages []string) {
		f.await("a message of the type "+kind+" has "+text, func() bool {
			_, taken := hook.seen()
			messages = slices.DeleteFunc(append(taken, hook.endings()...), func(m string) bool {
				return !strings.Contains(m, "io.gpuward."+kind+".v1") || !strings.Contains(m, text)
			})
			return len(messages) > 0
		})
		return messages
	}
	f.operate("report", name, "--reason", "slow")
	contains(t, "the call for a person", heard("attention", name)[0], "https://ui.example/namespaces/default/workflows/node%2F"+name, `"command":"gpuward `)
	id := f.awaitIncident(4, "").ID
	f.restartController()
	f.operate("clear", name, "--by", "ana")
	equal(t, "who cleared", f.awaitIncident(4, v1alpha1.OutcomeReleased).ClearedBy, "ana")
	contains(t, "figures that leave out the time before the pool", strings.Join(strings.Fields(f.operate("stats")), " "), "(all) 1 ")
	equal(t, "messages of the end", []int{len(heard("resolved", name)), len(heard("incident", "gpuward explain "+id))}, []int{1, 1})
}

// BenchmarkIncidentsAtTheCap compares the commands with one plain listing of the same 20,000 incidents.
func BenchmarkIncidentsAtTheCap(b *testing.B) {
	f := alone(b, dev.Servers{NoTemporal: true})
	f.loop(20_000, func(i int) error {
		return f.storeIncident(fmt.Sprint("i-", i), time.Now().Add(-time.Duration(i+60)*6*time.Minute), time.Hour, func(s *v1alpha1.IncidentSpec) {
			s.Node, s.Rungs = fmt.Sprint("gpu-", i%2000), []v1alpha1.IncidentRung{{Action: "reboot", Result: "succeeded"}}
			for gpu := range 8 {
				s.GPUs = append(s.GPUs, v1alpha1.IncidentGPU{Serial: fmt.Sprint(1650000000000 + 8*i + gpu), Address: fmt.Sprintf("0000:%d0:00", gpu)})
				s.Pods = append(s.Pods, v1alpha1.IncidentPod{Namespace: "training", Name: fmt.Sprint("llama-", gpu), Owner: "JobSet/llama", Evicted: true})
			}
		})
	})
	began := time.Now()
	f.must(f.Kube.List(f.ctx, &v1alpha1.NodeIncidentList{}))
	listing := time.Since(began)
	for unit, args := range map[string]string{"incidents": "incidents -o csv", "node": "incidents --node gpu-7", "stats": "stats --since 90d", "explain": "explain i-7"} {
		began = time.Now()
		f.operate(strings.Fields(args)...)
		b.ReportMetric(time.Since(began).Seconds()/listing.Seconds(), unit+"/listing")
	}
	b.ReportMetric(listing.Seconds(), "listing-s")
}
