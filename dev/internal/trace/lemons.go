package trace

import (
	"fmt"
	"time"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Prediction is how well a rule for lemons foretells outages.
type Prediction struct {
	// Flagged counts servers. Later counts their outages after they were flagged, and Chance those of as many servers
	// picked at random at the same times. Outages counts all.
	Flagged, Later, Outages int
	Chance                  float64
}

// Lift is how many times better than chance the rule is.
func (p Prediction) Lift() float64 { return float64(p.Later) / max(p.Chance, 1e-9) }

// Predict applies the product's rule to the outages that begin between two days, in a fleet of this size.
func Predict(outages []Outage, from, to float64, servers int, rule v1alpha1.Lemons) (p Prediction) {
	troubles, flagged := map[string][]record.Trouble{}, map[string]bool{}
	for _, o := range outages {
		if o.From < from || o.From >= to {
			continue
		}
		p.Outages++
		p.Chance += float64(len(flagged)) / float64(servers)
		if flagged[o.Server] {
			p.Later++
		}
		var lemon bool
		at := time.Unix(int64(o.From*24*60*60), 0)
		if troubles[o.Server], lemon = ladder.AddTrouble(troubles[o.Server], record.Trouble{At: at, Code: o.Description}, rule); lemon {
			flagged[o.Server] = true
		}
	}
	p.Flagged = len(flagged)
	return p
}

// FitLemons returns the rule with the best lift until a day, among those that flag at least ten servers.
func FitLemons(outages []Outage, until float64, servers int) (best v1alpha1.Lemons) {
	lift := 0.0
	for incidents := int32(2); incidents <= 4; incidents++ {
		for _, days := range []int{7, 14, 28, 60} {
			rule := v1alpha1.Lemons{Incidents: incidents, Window: v1alpha1.Duration(fmt.Sprint(24*days, "h"))}
			if p := Predict(outages, 0, until, servers, rule); p.Flagged >= 10 && p.Lift() > lift {
				best, lift = rule, p.Lift()
			}
		}
	}
	return best
}
