package tests

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

type alertRule struct{ Alert, Expr string }

func alertRules(t testing.TB) []alertRule {
	var file struct{ Groups []struct{ Rules []alertRule } }
	if err := yaml.Unmarshal([]byte(readFile(t, "../k8s/monitoring/alerts.yaml")), &file); err != nil {
		t.Fatal(err)
	}
	return file.Groups[0].Rules
}

func TestAReadyNodeWithoutAWorkingAgentIsCounted(t *testing.T) {
	f := common(t)
	f.createPool(`{}`)
	missing := func(nodes int) { f.awaitMetric(fmt.Sprintf("gpuward_agents_missing{pool=%q} %d\n", f.id, nodes)) }
	m, down := f.machine("a"), f.registration("down")
	down.NotReady = true
	f.register(down)
	f.register(f.registration("never-reported"))
	missing(1)
	f.must(f.Kube.DeleteAllOf(f.ctx, &corev1.Pod{}, client.InNamespace(home), client.MatchingFields{"spec.nodeName": m.Name()}))
	missing(2)
	f.changePool(`{agent: None}`)
	missing(0)
}

func TestAnAgentThatCannotTellIsReportedAndAGPUThatAloneStaysSilentIsLost(t *testing.T) {
	f := common(t)
	m := f.poolWithMachine(`{}`)
	name := m.Name()
	blind := func(nodes int) {
		f.awaitMetric(fmt.Sprintf("gpuward_nodes_blind{pool=%q,source=\"gpus\"} %d\n", f.id, nodes))
	}
	answers := func(code int) {
		f.must(m.SetReadings(3, map[string]int{"handle_error": code}, v1alpha1.ActionReboot))
	}
	const noPermission, unknownError = 4, 999
	answers(noPermission)
	blind(1)
	contains(t, "the status", f.operate("status", "-l", "pool="+f.id), "CANNOT TELL", name, "cannot read GPU 3: Insufficient Permissions")
	contains(t, "the explanation", f.operate("explain", name), "Cannot tell")
	equal(t, "the node serves", serving(f.node(name)), true)

	answers(unknownError)
	f.awaitHolds(name, "gpu-lost/"+m.Address(3))
	blind(0)
}

func metricsOfTheNight(n night) {
	for _, line := range []string{
		`gpuward_attempts_total{outcome="succeeded",pool="POOL",rung="hook"} 1`,
		`gpuward_time_to_hold_seconds_count{cause="fault",pool="POOL"} 1`, // the rack was held by an earlier process
		`gpuward_time_to_return_seconds_count{cause="fault",pool="POOL"} 2`,
		`gpuward_gpus_out_of_service{pool="POOL"} 16`,
	} {
		n.awaitMetric(strings.ReplaceAll(line, "POOL", n.id) + "\n")
	}
	n.await("the deliveries are counted: two calls for a person, and the ends of their matters", func() bool {
		served, _ := n.controller.Get(n.ctx, "/metrics")
		ends := len(n.receiver.endings())
		return ends > 0 && strings.Contains(served, fmt.Sprintf("gpuward_notifications_total{outcome=\"succeeded\"} %d\n", 2+ends))
	})
	served, err := n.controller.Get(n.ctx, "/metrics")
	n.must(err)
	equal(n.t, "labels that name a node", regexp.MustCompile(`.*`+n.id+`-\d.*`).FindAllString(served, 3), nil)
	names := func(pattern, text string) (all []string) {
		for _, found := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			all = append(all, found[1]+" "+found[2])
		}
		return slices.Sorted(slices.Values(all))
	}
	equal(n.t, "the metrics in the manual", names("(?m)^\\| `(gpuward_\\w+)` \\| (\\w+)", readFile(n.t, "../docs/metrics.md")),
		names(`(?m)^# TYPE (gpuward_\w+) (\w+)`, served))
}

func dashboardQueries(n night) (all []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	n.must(json.Unmarshal([]byte(readFile(n.t, "../k8s/monitoring/dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$pool", n.id, "$__rate_interval", "1m", "$__range", "1h")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, variables.Replace(target.Expr))
		}
	}
	return all
}

var (
	seriesSelector = regexp.MustCompile(`\b(gpuward|temporal)_\w+(\{[^}]*\})?`)
	grouping       = regexp.MustCompile(`by \(([^)]*)\)`)
)

// queries looks at the parts of each expression too, since an alert that is quiet gives nothing.
func queries(n night) {
	ctx, cancel := context.WithTimeout(n.ctx, patience)
	defer cancel()
	prometheus, err := n.StartPrometheus(ctx, n.controller)
	n.must(err)
	ask := func(expression string) []map[string]string {
		series, err := prometheus.Query(ctx, expression)
		n.must(err)
		return series
	}
	n.await("the GPU time that is lost grows", func() bool { return len(ask(`rate(gpuward_gpu_out_of_service_seconds_total[1m]) > 0`)) == 1 })
	all := append(dashboardQueries(n), codeBlocks(readFile(n.t, "../docs/metrics.md"), "promql")...)
	equal(n.t, fmt.Sprint(len(all), " queries are enough"), len(all) > 20, true)
	for _, expression := range all {
		n.await(expression+" gives something", func() bool { return len(ask(expression)) > 0 })
	}
	for _, rule := range alertRules(n.t) {
		ask(rule.Expr)
		all = append(all, rule.Expr)
	}
	for _, expression := range all {
		for _, selector := range seriesSelector.FindAllString(expression, -1) {
			series := ask(selector)
			equal(n.t, selector+" is served", len(series) > 0, true)
			for _, by := range grouping.FindAllStringSubmatch(expression, -1) {
				for label := range strings.SplitSeq(by[1], ", ") {
					equal(n.t, selector+" has the label "+label, series[0][label] != "", true)
				}
			}
		}
	}
}
