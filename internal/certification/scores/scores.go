// Package scores compares the numbers that a node's test reports with those of its peers.
package scores

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuward/gpuward/internal/node/record"
)

const (
	// Max is the most scores that one node keeps.
	Max = 8
	// MinPeers is the fewest nodes, its own included, from which a spread is taken.
	MinPeers = 10
	// An outlier is this many robust standard deviations from the median, and worse by this share of it.
	deviations, share = 5, 0.07
)

var namePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]{0,31}$`)

// Parse reads a termination message: a JSON object of numbers, or name=value pairs. It passes over all else.
func Parse(message string) map[string]float64 {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(message), &object) == nil {
		message = ""
		for _, name := range slices.Sorted(maps.Keys(object)) {
			message += fmt.Sprintf("%s=%s\n", name, object[name])
		}
	}
	found := map[string]float64{}
	for pair := range strings.FieldsSeq(message) {
		name, value, _ := strings.Cut(pair, "=")
		if number, err := strconv.ParseFloat(value, 64); err == nil && math.Abs(number) < 1e30 && namePattern.MatchString(name) && len(found) < Max {
			found[name] = number
		}
	}
	return found
}

// Spread is that of one score among the nodes of one GPU model.
type Spread struct {
	Nodes  int     `json:"nodes"`
	Median float64 `json:"median"`
	// Deviation is the median absolute deviation, scaled to match a normal distribution's standard deviation.
	Deviation float64 `json:"deviation"`
}

// SpreadOf needs at least one value.
func SpreadOf(values []float64) Spread {
	s := Spread{Nodes: len(values), Median: median(values)}
	distances := make([]float64, len(values))
	for i, v := range values {
		distances[i] = math.Abs(v - s.Median)
	}
	s.Deviation = median(distances) / 0.6745
	return s
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Outlier takes more for better, except in a time, whose name ends in its unit.
func (s Spread) Outlier(name string, value float64) bool {
	worse := s.Median - value
	if slices.ContainsFunc([]string{"_seconds", "_ms", "_us"}, func(unit string) bool { return strings.HasSuffix(name, unit) }) {
		worse = -worse
	}
	return s.Nodes >= MinPeers && worse > deviations*s.Deviation && worse > share*math.Abs(s.Median)
}

// Compare returns the first of a node's scores that is an outlier, or nil.
func Compare(own map[string]float64, peers []map[string]float64) *record.Slow {
	for _, name := range slices.Sorted(maps.Keys(own)) {
		values := []float64{own[name]}
		for _, peer := range peers {
			if value, has := peer[name]; has {
				values = append(values, value)
			}
		}
		if s := SpreadOf(values); s.Outlier(name, own[name]) {
			return &record.Slow{Score: name, Message: fmt.Sprintf("%s is %.4g, and the median of %d nodes is %.4g", name, own[name], s.Nodes, s.Median)}
		}
	}
	return nil
}
