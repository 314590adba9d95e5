package finding

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Subject is the kind of device that a finding is about.
type Subject struct {
	// Symptom picks the rungs that suit the finding.
	Symptom v1alpha1.Symptom
	// InInventory is true for the GPUs that the agent lists.
	InInventory bool
	// Source is the pool's switch for the finding. NVIDIA's GPUs have none.
	Source v1alpha1.FaultSource
}

// Row gives some codes one verdict. A row with a Detail wins over the same code's row without one.
type Row struct {
	// Codes may end in -*, which stands for every number that no other row has.
	Codes  []string
	Detail string
	Subject
	Verdict
	Meaning string
}

type key struct{ code, detail string }

var (
	// Table has the rows of every declaration. It must not be changed.
	Table []Row
	index = map[key]Row{}
)

// declare takes codes that mean the same, separated by blanks, and returns the last.
func (s Subject) declare(codes string, rows ...Row) string {
	all := strings.Fields(codes)
	for _, row := range rows {
		row.Codes, row.Subject = all, s
		Table = append(Table, row)
		for _, code := range all {
			index[key{code, row.Detail}] = row
		}
	}
	return all[len(all)-1]
}

func always(verdict Verdict, meaning string) Row { return Row{Verdict: verdict, Meaning: meaning} }

func with(detail string, verdict Verdict, meaning string) Row {
	return Row{Detail: detail, Verdict: verdict, Meaning: meaning}
}

func xids(numbers ...int) string  { return spell(Xid, numbers) }
func sxids(numbers ...int) string { return spell(SXid, numbers) }

func spell(code func(int) string, numbers []int) (codes string) {
	for _, number := range numbers {
		codes += code(number) + " "
	}
	return codes
}

// Of looks a finding up. It returns false for a code that this release does not declare.
// Every Xid and SXid is declared: one that the table does not list asks for no action.
func Of(code, detail string) (Row, bool) {
	for _, k := range []key{{code, detail}, {code, ""}, {family(code), detail}, {family(code), ""}} {
		if row, listed := index[k]; listed {
			return row, true
		}
	}
	return Row{}, false
}

// Unlisted returns xid for xid-999: the family of a numbered code that has no row of its own. For any other it is empty.
func Unlisted(code string) string {
	if _, listed := index[key{code: code}]; listed {
		return ""
	}
	return strings.TrimSuffix(family(code), "-*")
}

// WithdrawsGPU reports whether NVIDIA's device plugin stops offering a GPU after this finding, until it is restarted.
func WithdrawsGPU(code string) bool {
	return family(code) == "xid-*" && !slices.Contains(strings.Fields(xids(13, 31, 43, 45, 68, 109)), code)
}

// UnknownXid reports whether the code is that of an Xid which has no row of its own.
func UnknownXid(code string) bool { return Unlisted(code) == "xid" }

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
