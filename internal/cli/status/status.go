package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/incidents"
	"github.com/gpuward/gpuward/internal/pool/budget"
	"github.com/gpuward/gpuward/internal/pool/census"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Status is what is out, why, and what waits for a person.
type Status struct {
	Time time.Time `json:"time"`
	// Paused says who paused all pools, and why.
	Paused string `json:"paused,omitempty"`
	Pools  []Pool `json:"pools"`
	// Nodes has those that wait for a person first, and within each group the longest out.
	Nodes []Node `json:"nodes"`
	// Blind has the nodes in service whose agents cannot tell, with those of one cause together.
	Blind []BlindSpot `json:"blind,omitempty"`
	// Groups count the nodes by a label, if one was asked for.
	Groups []Group `json:"groups,omitempty"`
}

// BlindSpot is a source that the agents of some nodes cannot read, for one reason.
type BlindSpot struct {
	Source  string   `json:"source"`
	Message string   `json:"message"`
	Nodes   []string `json:"nodes"`
}

func blindSpots(nodes []Node) (spots []BlindSpot) {
	for _, source := range plan.Sources {
		byMessage := map[string][]string{}
		for _, n := range nodes {
			if why := n.Blind[source]; why != "" {
				byMessage[why] = append(byMessage[why], n.Name)
			}
		}
		for _, why := range slices.Sorted(maps.Keys(byMessage)) {
			spots = append(spots, BlindSpot{source, why, slices.Sorted(slices.Values(byMessage[why]))})
		}
	}
	return spots
}

// Pool is where one pool stands. Nodes and Out count only the nodes in scope.
type Pool struct {
	Name        string        `json:"name"`
	Mode        v1alpha1.Mode `json:"mode"`
	Nodes       int           `json:"nodes"`
	Out         int           `json:"out"`
	Disrupted   int32         `json:"disrupted"`
	Budget      int32         `json:"budget"`
	BreakerOpen bool          `json:"breakerOpen"`
	Paused      string        `json:"paused,omitempty"`
	// WouldHold counts the nodes that an observing pool would hold, in the whole pool.
	WouldHold int32 `json:"wouldHold,omitempty"`
	// Halted says why the budget gives out no slot.
	Halted string `json:"halted,omitempty"`
	// ReadinessLost tells of many nodes that have lately lost readiness together.
	ReadinessLost string `json:"readinessLost,omitempty"`
	// PortsLost tells of many nodes that lack network ports which they lost together.
	PortsLost string `json:"portsLost,omitempty"`
	// Matters are what workflows over many nodes have to tell, such as a rollout that has paused itself.
	Matters []v1alpha1.Matter `json:"matters,omitempty"`
}

// View says what a status shows.
type View struct {
	// All also lists the nodes that are in service and wait for nobody.
	All           bool
	Pool, GroupBy string
	Labels        []string
}

// Group is the nodes that have one value of a label.
type Group struct {
	Value string   `json:"value"`
	Nodes int      `json:"nodes"`
	Out   []string `json:"out"`
	// Waiting counts those that wait for a person.
	Waiting int `json:"waiting"`
}

// groupsOf has those with the most nodes out first.
func groupsOf(nodes []Node, label string) (groups []Group) {
	byValue := map[string]*Group{}
	for _, n := range nodes {
		if label == "" || n.Pool == "" {
			continue
		}
		value := n.Object.Labels[label]
		g := cmp.Or(byValue[value], &Group{Value: value, Out: []string{}})
		byValue[value] = g
		g.Nodes++
		if n.Out {
			g.Out = append(g.Out, n.Name)
		}
		if n.WaitsFor != "" {
			g.Waiting++
		}
	}
	for _, g := range byValue {
		groups = append(groups, *g)
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Or(len(b.Out)-len(a.Out), cmp.Compare(a.Value, b.Value)) })
	return groups
}

// Status sums the snapshot up.
func (s *Snapshot) Status(view View) Status {
	nodes := slices.DeleteFunc(s.Assess(), func(n Node) bool { return view.Pool != "" && n.Pool != view.Pool })
	status := Status{Time: s.Now, Paused: s.Paused, Pools: []Pool{}, Nodes: []Node{}, Blind: blindSpots(nodes), Groups: groupsOf(nodes, view.GroupBy)}
	members, out := map[string]int{}, map[string]int{}
	for _, n := range nodes {
		members[n.Pool]++
		if n.Out {
			out[n.Pool]++
		}
		if n.Out || n.WaitsFor != "" || n.Record.Turn.Ticket != "" || view.All {
			for _, key := range view.Labels {
				n.Labels = labels.Merge(n.Labels, labels.Set{key: n.Object.Labels[key]})
			}
			status.Nodes = append(status.Nodes, n)
		}
	}
	slices.SortStableFunc(status.Nodes, func(a, b Node) int { return cmp.Or(urgency(b)-urgency(a), a.Since.Compare(b.Since)) })
	for i := range s.Pools {
		p := &s.Pools[i]
		if view.Pool != "" && p.Name != view.Pool {
			continue
		}
		status.Pools = append(status.Pools, Pool{
			Name: p.Name, Mode: p.Spec.Mode, Nodes: members[p.Name], Out: out[p.Name], Disrupted: p.Status.Budget.InUse, Budget: p.Status.Budget.Limit,
			BreakerOpen: budget.BreakerOpen(p), Paused: plan.PauseOf(p.Annotations), Halted: p.Status.Budget.Halted,
			WouldHold: cmp.Or(p.Status.Observed, &v1alpha1.Observed{}).WouldHold, ReadinessLost: census.DescribeLoss(p),
			PortsLost: census.DescribePorts(p), Matters: p.Status.Matters,
		})
	}
	return status
}

func urgency(n Node) int {
	switch {
	case n.WaitsFor != "":
		return 2
	case n.Out:
		return 1
	}
	return 0
}

// Explanation is all that is known of one node.
type Explanation struct {
	Node
	// Findings are what is wrong now, with those that hold nothing.
	Findings []Finding `json:"findings"`
	// Attempts counts the repairs that were started in this round of the open incident.
	Attempts map[v1alpha1.Action]int `json:"attempts,omitempty"`
	// Timeline is oldest first.
	Timeline []Moment `json:"timeline"`
	// WorkflowID and URL lead to the node's latest run in Temporal.
	WorkflowID string `json:"workflowID"`
	URL        string `json:"url"`
	// RepairURL leads to the Repair run of the node's latest incident.
	RepairURL string `json:"repairURL,omitempty"`
	// Incidents are the node's latest, newest first.
	Incidents []incidents.Incident `json:"incidents,omitempty"`
}

// Finding is one thing that is wrong. Repair is the gentlest that can help, and is empty if none is called for.
type Finding struct {
	ID      string          `json:"id"`
	Message string          `json:"message,omitempty"`
	Repair  v1alpha1.Action `json:"repair,omitempty"`
	// Ignored says why the finding holds nothing, where that is not for want of a repair.
	Ignored string `json:"ignored,omitempty"`
}

// Moment is one line of a timeline.
type Moment struct {
	Time    time.Time `json:"time"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	By      string    `json:"by,omitempty"`
	Warning bool      `json:"warning,omitempty"`
}

// Explain leaves the link to the run to its caller.
func (n Node) Explain() Explanation {
	e := Explanation{Node: n, Findings: []Finding{}, Timeline: []Moment{}}
	if n.facts != nil {
		for _, finding := range n.facts.Findings() {
			e.Findings = append(e.Findings, Finding{ID: finding.ID, Message: finding.Message, Repair: finding.MinAction, Ignored: n.facts.Ignored(finding)})
		}
		findings, reasons := n.facts.PassedOver()
		for i, finding := range findings {
			e.Findings = append(e.Findings, Finding{ID: record.FaultID(finding), Message: finding.Message, Ignored: reasons[i]})
		}
	}
	if incident := n.Record.OpenIncident(); incident != nil {
		e.Attempts = incident.Spent
	}
	for _, entry := range n.Record.History {
		e.Timeline = append(e.Timeline, Moment{Time: entry.At, Reason: entry.Reason, Message: entry.Message, By: entry.By, Warning: entry.Warning})
	}
	return e
}
