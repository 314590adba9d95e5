package kernlog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/text"
)

const (
	ringLines   = 64
	excerptLine = 384
)

// excerpt keeps the serious lines apart, so that the chatter after a fault cannot push out its cause.
type excerpt struct {
	serious, other ring
	count          uint64
}

type ring struct {
	kept [ringLines]keptLine
	next int
}

type keptLine struct {
	order   uint64
	at      time.Duration
	message []byte
}

func (e *excerpt) add(r record, event Event) {
	into := &e.other
	if v, _ := finding.Of(event.Code, event.Detail); v.Weight() > 0 {
		into = &e.serious
	}
	e.count++
	slot := &into.kept[into.next]
	*slot = keptLine{e.count, r.at, append(slot.message[:0], r.message[:min(len(r.message), excerptLine)]...)}
	into.next = (into.next + 1) % ringLines
}

func (e *excerpt) lines() (lines []string) {
	kept := slices.Concat(e.serious.kept[:], e.other.kept[:])
	slices.SortFunc(kept, func(a, b keptLine) int { return cmp.Compare(a.order, b.order) })
	for _, line := range kept {
		if line.order > 0 {
			lines = append(lines, fmt.Sprintf("[%12.6f] %s", line.at.Seconds(), text.Line(string(line.message), excerptLine)))
		}
	}
	return lines
}
