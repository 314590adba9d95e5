package sim

import (
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// faultsPerEpisode keeps an episode short enough to read.
const faultsPerEpisode = 50

const maxProblems = 20

// Result tells what a simulation has done.
type Result struct {
	// Counts are of the faults, accidents, commands and releases, by kind.
	Counts map[string]int
	// Digest covers every record that was written, in order.
	Digest uint64
	// Problems are the first rules that were broken. An episode ends at its first.
	Problems []string
}

// Simulate plays a number of faults. The result depends on nothing but the arguments.
func Simulate(seed uint64, faults int) (Result, error) {
	results := make([]Result, (faults+faultsPerEpisode-1)/faultsPerEpisode)
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range results {
		group.Go(func() (err error) {
			results[i], err = playEpisode(seed, i, min(faultsPerEpisode, faults-i*faultsPerEpisode))
			return err
		})
	}
	err := group.Wait()
	total := Result{Counts: map[string]int{}}
	for _, result := range results {
		for kind, count := range result.Counts {
			total.Counts[kind] += count
		}
		total.Digest = 31*total.Digest + result.Digest
		if len(total.Problems) < maxProblems {
			total.Problems = append(total.Problems, result.Problems...)
		}
	}
	return total, err
}

func playEpisode(seed uint64, index, faults int) (Result, error) {
	e, err := newEpisode(seed, uint64(index))
	if err != nil {
		return Result{}, err
	}
	for faults > 0 && len(e.problems()) == 0 {
		faults -= e.playRound(faults)
	}
	result := Result{Counts: e.counts, Digest: e.writes.Sum64()}
	e.counts["releases"], _ = e.checker.Tally()
	for _, problem := range e.problems() {
		e.counts["rules broken"]++
		result.Problems = append(result.Problems, fmt.Sprintf("episode %d: %s", index, problem))
	}
	return result, nil
}
