package sim

import (
	"flag"
	"maps"
	"reflect"
	"slices"
	"testing"
)

var (
	seed       = flag.Uint64("seed", 1, "the simulation's seed")
	faultCount = flag.Int("faults", 600, "how many faults the simulation plays")
)

func simulate(t *testing.T, seed uint64, faults int) Result {
	result, err := Simulate(seed, faults)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestNoRuleIsBrokenInASimulation(t *testing.T) {
	result := simulate(t, *seed, *faultCount)
	for _, kind := range slices.Sorted(maps.Keys(result.Counts)) {
		t.Logf("%7d %s", result.Counts[kind], kind)
	}
	t.Logf("the digest of all writes is %016x", result.Digest)
	for _, problem := range result.Problems {
		t.Error(problem)
	}
	if len(result.Problems) == 0 && result.Counts["releases"] < *faultCount {
		t.Errorf("%d faults have led to only %d releases", *faultCount, result.Counts["releases"])
	}
}

func TestASeedRepeatsExactlyAndAnotherDiffers(t *testing.T) {
	first, again, other := simulate(t, 7, 60), simulate(t, 7, 60), simulate(t, 8, 60)
	if !reflect.DeepEqual(first, again) || first.Digest == other.Digest {
		t.Fatalf("seed 7 gave %v, then %v, and seed 8 gave %v", first, again, other)
	}
}
