package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func incidentsCommand() *cobra.Command {
	o, filter, since := &operator{formats: []string{string(formatCSV)}}, incidents.Filter{}, time.Duration(0)
	cmd := &cobra.Command{
		Use: "incidents", Short: "List the times that nodes were out of service, and the pods that this affected", Args: cobra.NoArgs,
		Example: "  gpuward incidents --since 2d --namespace training --job llama",
	}
	flags := cmd.Flags()
	spanFlag(flags, &since, "since", 0, "only those that lasted into this time before now, such as 30d")
	flags.StringVar(&filter.Node, "node", "", "only those of this node")
	flags.StringVar(&filter.Pool, "pool", "", "only those of this pool")
	flags.StringVar(&filter.Code, "code", "", "only those with this fault, such as xid-79, or planned")
	flags.StringVarP(&filter.Namespace, "namespace", "n", "", "only those that affected a pod in this namespace")
	flags.StringVar(&filter.Job, "job", "", "only those that affected a pod of this job, given as NAME or KIND/NAME")
	return o.command(cmd, func(ctx context.Context, _ []string) error {
		now := time.Now()
		if since > 0 {
			filter.Since = now.Add(-since)
		}
		found, err := incidents.Find(ctx, o.kube, filter)
		if err != nil {
			return err
		}
		if o.output == formatCSV {
			return writeCSV(cmd.OutOrStdout(), found, now)
		}
		return o.output.print(cmd.OutOrStdout(), map[string][]incidents.Incident{"incidents": found}, func(p *page) { printIncidents(p, found, now) })
	})
}

// wordLists words an incident's faults, rungs and pods.
func wordLists(i *incidents.Incident) (faults, rungs, pods []string) {
	for _, fault := range i.Faults {
		faults = append(faults, fault.ID)
	}
	for _, rung := range i.Rungs {
		rungs = append(rungs, cmp.Or(rung.Name, rung.Action))
	}
	for _, pod := range i.Pods {
		pods = append(pods, pod.Namespace+"/"+cmp.Or(pod.Owner, pod.Name))
	}
	slices.Sort(pods)
	return faults, rungs, slices.Compact(pods)
}

func outFor(i *incidents.Incident, now time.Time) time.Duration {
	return incidents.End(&i.IncidentSpec, now).Sub(i.Began.Time).Round(time.Second)
}

func printIncidents(p *page, found []incidents.Incident, now time.Time) {
	if len(found) == 0 {
		p.line("No incident matches.")
		return
	}
	p.row("INCIDENT", "NODE", "BEGAN", "OUT FOR", "CAUSE", "RUNGS", "OUTCOME", "JOBS")
	for _, i := range found {
		faults, rungs, pods := wordLists(&i)
		p.row(i.ID, i.Node, instant(i.Began.Time), duration.HumanDuration(outFor(&i, now)),
			cmp.Or(text.Line(i.Planned, 50), p.some(faults)), p.some(rungs), cmp.Or(i.Outcome, "open"), p.some(pods))
	}
}

func writeCSV(out io.Writer, found []incidents.Incident, now time.Time) error {
	rows := [][]string{strings.Fields("id node pool rack planned began ended seconds gpus code faults message rungs outcome cleared_by " +
		"seconds_for_people seconds_for_jobs seconds_for_slots jobs")}
	for _, i := range found {
		faults, rungs, pods := wordLists(&i)
		row := []string{
			i.ID, i.Node, i.Pool, i.Rack, i.Planned, instant(i.Began.Time), instant(incidents.End(&i.IncidentSpec, time.Time{})),
			fmt.Sprint(max(int64(outFor(&i, now).Seconds()), 0)), fmt.Sprint(i.GPUCount), incidents.Cause(&i.IncidentSpec), strings.Join(faults, " "),
			append(slices.Clip(i.Faults), v1alpha1.IncidentFault{})[0].Message, strings.Join(rungs, " "), i.Outcome, i.ClearedBy,
			fmt.Sprint(i.Waited.People), fmt.Sprint(i.Waited.Jobs), fmt.Sprint(i.Waited.Slots), strings.Join(pods, " "),
		}
		for at, cell := range row {
			row[at] = inert(cell)
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(out).WriteAll(rows)
}

// formula matches what a spreadsheet would run, also where it splits cells at a semicolon.
var formula = regexp.MustCompile(`(^|;)[\s"]*[-+=@＝＋－＠]`)

func inert(cell string) string {
	return formula.ReplaceAllStringFunc(plain(cell), func(start string) string {
		if rest, inside := strings.CutPrefix(start, ";"); inside {
			return ";'" + rest
		}
		return "'" + start
	})
}

// explainIncident returns the error about the node if no incident has this id either.
func (o *operator) explainIncident(ctx context.Context, id string, noNode error) error {
	var stored v1alpha1.NodeIncident
	if o.kube.Get(ctx, client.ObjectKey{Name: id}, &stored) != nil {
		return noNode
	}
	i := incidents.Incident{ID: id, IncidentSpec: stored.Spec}
	return o.output.print(o.cmd.OutOrStdout(), i, func(p *page) { printIncident(p, &i) })
}

func printIncident(p *page, i *incidents.Incident) {
	seconds := func(count int64) time.Duration { return time.Duration(count) * time.Second }
	p.field("Incident", i.ID)
	p.field("Node", i.Node)
	p.field("Pool", i.Pool)
	p.field("Rack", i.Rack)
	p.field("Planned", i.Planned)
	p.field("Began", instant(i.Began.Time))
	p.field("Out for", outFor(i, time.Now()).String())
	p.field("Waited", fmt.Sprintf("%s for people, %s for jobs, %s for slots", seconds(i.Waited.People), seconds(i.Waited.Jobs), seconds(i.Waited.Slots)))
	p.field("Outcome", cmp.Or(i.Outcome, "the node is still out; gpuward explain "+i.Node+" shows the next step"))
	p.field("Cleared by", i.ClearedBy)
	if len(i.Faults) > 0 {
		p.section("FAULT", "GPU SERIAL", "MESSAGE")
	}
	for _, fault := range i.Faults {
		p.row(fault.ID, i.SerialAt(fault.Device), fault.Message)
	}
	if len(i.Rungs) > 0 {
		p.section("RUNG", "APPROVED BY", "RESULT")
	}
	for _, rung := range i.Rungs {
		p.row(strings.Join(strings.Fields(rung.Action+" "+rung.Name+" "+rung.Version), " "), rung.ApprovedBy, rung.Result)
	}
	if len(i.Pods) > 0 {
		p.section("POD", "JOB", "WAS")
	}
	for _, pod := range i.Pods {
		p.row(pod.Namespace+"/"+pod.Name, pod.Owner, map[bool]string{true: "evicted", false: "warned"}[pod.Evicted])
	}
}
