// Package finding holds the built-in judgement of every GPU finding. A pool can override any of it.
package finding

import (
	"slices"
	"strconv"
	"strings"
)

// Action is the mildest repair that can cure a finding.
type Action string

const (
	None   Action = "none"
	Reset  Action = "reset"
	Reboot Action = "reboot"
	Human  Action = "human"
)

// Urgency says whether running jobs may finish first.
type Urgency string

const (
	Now    Urgency = "now"
	JobEnd Urgency = "job-end"
)

// Verdict says what to do about a finding. One with no action has the urgency JobEnd.
type Verdict struct {
	Action  Action
	Urgency Urgency
	// BypassesBreaker evidence is so certain that it quarantines even when many nodes fault at once.
	BypassesBreaker bool
}

// Weight orders verdicts: the higher, the more serious. It is 0 only for no action.
func (v Verdict) Weight() int {
	weight := 4 * slices.Index([]Action{None, Reset, Reboot, Human}, v.Action)
	if weight <= 0 {
		return 0
	}
	if v.Urgency == Now {
		weight += 2
	}
	if v.BypassesBreaker {
		weight++
	}
	return weight
}

// Of judges a finding. It returns false for a code that is not a GPU finding of this release.
// Every Xid and SXid is known: one that the table does not list asks for no action.
func Of(code, detail string) (Verdict, bool) {
	for _, name := range []string{code, family(code)} {
		if v, listed := index[key{name, detail}]; listed {
			return v, true
		}
		if v, listed := index[key{code: name}]; listed {
			return v, true
		}
	}
	return Verdict{}, false
}

// Xid is the code of a GPU's numbered error.
func Xid(number int) string { return "xid-" + strconv.Itoa(number) }

// SXid is the code of an NVSwitch's numbered error.
func SXid(number int) string { return "sxid-" + strconv.Itoa(number) }

// family turns xid-13 into xid-*, and a code without a number into nothing.
func family(code string) string {
	name, number, _ := strings.Cut(code, "-")
	if number == "" || strings.Trim(number, "0123456789") != "" {
		return ""
	}
	return name + "-*"
}

type key struct{ code, detail string }

var index = func() map[key]Verdict {
	verdicts := map[key]Verdict{}
	for _, row := range Table {
		for _, code := range row.Codes {
			verdicts[key{code, row.Detail}] = row.Verdict
		}
	}
	return verdicts
}()
