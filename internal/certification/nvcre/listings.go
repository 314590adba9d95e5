package nvcre

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"unique"

	"github.com/gpuward/gpuward/internal/certification"
)

// Listing is what a Certification says of one node.
type Listing struct {
	Failures []certification.Failure
	// Passed has one entry for each category that passed the node.
	Passed []string
}

var seed = maphash.MakeSeed()

// listings has 12 bytes for each name, since a cluster may keep years of runs over its whole fleet.
type listings struct {
	// hashes are those of the names, in order, and which has each one's index in distinct.
	hashes   []uint64
	which    []uint32
	distinct []Listing
	// failed has the names with a failure, one on each line. Runs that fail the same nodes share it.
	failed unique.Handle[string]
}

func pack(byName map[string]*Listing) listings {
	byHash, failed := make(map[uint64]*Listing, len(byName)), []string{}
	for name, listing := range byName {
		byHash[maphash.String(seed, name)] = listing
		if len(listing.Failures) > 0 {
			failed = append(failed, name)
		}
	}
	slices.Sort(failed)
	l := listings{
		hashes: slices.AppendSeq(make([]uint64, 0, len(byHash)), maps.Keys(byHash)), which: make([]uint32, len(byHash)),
		failed: unique.Make(strings.Join(failed, "\n")),
	}
	slices.Sort(l.hashes)
	indexes := map[string]uint32{}
	for i, hash := range l.hashes {
		key := fmt.Sprintf("%#v", byHash[hash])
		if _, known := indexes[key]; !known {
			indexes[key] = uint32(len(l.distinct))
			l.distinct = append(l.distinct, *byHash[hash])
		}
		l.which[i] = indexes[key]
	}
	return l
}

// For returns the result as it concerns one node, and whether a list names that node.
func (r *Result) For(node string) (run certification.Run, listed bool) {
	run = r.Run
	i, listed := slices.BinarySearch(r.nodes.hashes, maphash.String(seed, node))
	if listed {
		listing := r.nodes.distinct[r.nodes.which[i]]
		run.Failures, run.Passed = listing.Failures, listing.Passed
	}
	return run, listed
}

// Failed returns the names of the nodes that have a failure, in order.
func (r *Result) Failed() []string { return strings.Fields(r.nodes.failed.Value()) }
