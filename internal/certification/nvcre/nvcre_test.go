package nvcre

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/internal/node/record"
)

// read has two categories of one variant. A list's name is its content, or "denied".
func read(t *testing.T, categories string) *Result {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(`{kind: Certification, spec: {categories: [{variant: v}, {variant: v}]}, status: {categoryStatuses: [`+categories+`], conditions: [
		{type: Succeeded, status: "False", lastTransitionTime: "2027-01-01T00:00:00Z"}, {type: Failed, status: "True", lastTransitionTime: "2026-01-01T00:00:00Z"}]}}`), &object); err != nil {
		t.Fatal(err)
	}
	result, _ := Read(&object, func(name string) (map[string][]byte, *Problem) {
		if name == "denied" {
			return nil, &Problem{Cause: Unreadable}
		}
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		_, _ = writer.Write([]byte(name))
		_ = writer.Close()
		return map[string][]byte{failedKey: packed.Bytes(), succeededKey: packed.Bytes()}, nil
	})
	return result
}

func TestOnlyANameInEveryCategorysListIsAPass(t *testing.T) {
	const passes = `{variant: v, status: Succeeded, succeededNodesRef: {name: "\uFEFFb, a,a\r\n"}}, `
	for second, want := range map[string]record.TestVerdict{
		passes:                            record.Passed,
		`{variant: v, status: Succeeded}`: record.NoVerdict,
		`{variant: v, status: InProgress, succeededNodesRef: {name: a}}`:                                         record.NoVerdict,
		`{variant: v, status: Failed, succeededNodesRef: {name: a}, failedNodesRef: {name: '[{"name":"a"}]'}}`:   record.Failed,
		`{variant: v, status: Failed, succeededNodesRef: {name: a}, failedNodesRef: {name: denied}}`:             "",
		`{variant: v, status: Failed, succeededNodesRef: {name: a}, failedNodesRef: {name: '[{"reason":"x"}]'}}`: "",
	} {
		if got, _ := read(t, passes+second).Verdict("a", time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)); got != want {
			t.Errorf("%s: got %q, want %q", second, got, want)
		}
	}
}

func TestWhatCanBeReadCountsBesideWhatCannot(t *testing.T) {
	r := read(t, `{variant: v, status: Failed, failedNodesRef: {name: denied}}, {variant: v, status: Failed, failedNodesRef: {name: '[{"name":"a","reason":"slow"}]'}}`)
	run, _ := r.For("a")
	if got := fmt.Sprint(run.Failures[0].ID(), " ", r.Problems[0].Cause, " ", r.Run.Ended.Year()); got != "v/slow unreadable 2026" {
		t.Fatal(got)
	}
	if r := read(t, `"not a category"`); len(r.Problems) != 1 || r.Problems[0].Cause != BadStatus {
		t.Fatal(r.Problems)
	}
}

func TestNoCertificationIsBuiltWithAnEmptyTarget(t *testing.T) {
	for _, nodes := range [][]string{nil, {""}} {
		if _, err := New("ns", "name", Spec{}, nodes, nil); err == nil {
			t.Errorf("built one for %q", nodes)
		}
	}
}
