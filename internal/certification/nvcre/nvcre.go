// Package nvcre reads and builds the objects of NVIDIA's Cluster Readiness Engine. It does no I/O.
package nvcre

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gpuward/gpuward/internal/certification"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Resource is the Certification resource.
var Resource = schema.GroupVersionResource{Group: "nvcre.nvidia.com", Version: "v1alpha1", Resource: "certifications"}

// Kind is its kind.
var Kind = Resource.GroupVersion().WithKind("Certification")

// NVSentinel's marks on a Certification.
const (
	annotationRecovered = "nvsentinel.dgxc.nvidia.com/error-recovered"
	annotationProcessed = "nvsentinel.dgxc.nvidia.com/cert-processed"
)

// maxCode is the most bytes of a variant or a reason, which together make a hold's id.
const maxCode = 63

// Result is all that one Certification says.
type Result struct {
	// Run has the fields that are the same for every node.
	Run certification.Run
	// nodes has what the lists say of each node that they name.
	nodes listings
	// Subject is the node that gpuward made this Certification for, if it did. Anybody can claim that.
	Subject string
	// Terminal is true once the run has ended, with a completion time or without.
	Terminal bool
	// Reason is the terminal condition's.
	Reason string
	// Variants has the variant of each category in the spec.
	Variants []string
	// Pair has the nodes of a run that names exactly two.
	Pair     []string
	Problems []*Problem
}

// reader has what is needed only while a Result is read.
type reader struct {
	*Result
	fetch Fetch
	// targets is empty unless the spec names its nodes.
	targets  sets.Set[string]
	listings map[string]*Listing
	outside  sets.Set[string]
}

type storedCertification struct {
	Spec struct {
		Target struct {
			NodeNames []string `json:"nodeNames"`
		} `json:"target"`
		Categories []struct {
			Variant string `json:"variant"`
		} `json:"categories"`
	} `json:"spec"`
	Status struct {
		Conditions []metav1.Condition `json:"conditions"`
		Categories []category         `json:"categoryStatuses"`
	} `json:"status"`
}

type category struct {
	Domain    string    `json:"domain"`
	Variant   string    `json:"variant"`
	Status    string    `json:"status"`
	Failed    reference `json:"failedNodesRef"`
	Succeeded reference `json:"succeededNodesRef"`
}

type reference struct {
	Name string `json:"name"`
}

// Fetch returns the binaryData of a ConfigMap in the Certification's namespace.
type Fetch func(name string) (map[string][]byte, *Problem)

// Read never fails: what it cannot read becomes a Problem, and the rest still counts. It also returns the listed names.
func Read(object *unstructured.Unstructured, fetch Fetch) (*Result, []string) {
	r := reader{fetch: fetch, listings: map[string]*Listing{}, outside: sets.New[string](), Result: &Result{
		Subject: object.GetAnnotations()[v1alpha1.AnnotationNode],
		Run: certification.Run{
			Namespace: object.GetNamespace(), Name: object.GetName(), UID: string(object.GetUID()),
			Started: object.GetCreationTimestamp().UTC(), Written: written(object), Revision: object.GetResourceVersion(),
		},
	}}
	marks := labels.Set(object.GetLabels())
	r.Run.Blameless, r.Run.Withheld = marks.Has(v1alpha1.LabelIsolation) || marks.Has(v1alpha1.LabelBurnIn), marks.Has(v1alpha1.LabelWithheld)
	r.read(object)
	r.nodes = pack(r.listings)
	if outside := sets.List(r.outside); len(outside) > 0 {
		r.Problems = append(r.Problems, &Problem{Cause: OutsideTarget, Detail: fmt.Sprintf(
			"its lists name %d nodes that its spec.target.nodeNames does not, and count for none of them: %s",
			len(outside), text.Line(strings.Join(outside, ", "), 300))})
	}
	return r.Result, slices.Collect(maps.Keys(r.listings))
}

// written is when the API server last stored the conditions. Unlike the time of a first read, that outlasts a restart.
func written(object *unstructured.Unstructured) (latest time.Time) {
	for _, entry := range object.GetManagedFields() {
		conditions := entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:conditions"`))
		if conditions && entry.Time != nil && entry.Time.After(latest) {
			latest = entry.Time.UTC()
		}
	}
	return latest
}

func (r *reader) read(object *unstructured.Unstructured) {
	var cert storedCertification
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &cert); err != nil {
		r.note(&Problem{Cause: BadStatus, Detail: "its status cannot be read: " + err.Error()})
		return
	}
	for _, c := range cert.Spec.Categories {
		r.Variants = append(r.Variants, c.Variant)
	}
	r.targets = sets.New(cert.Spec.Target.NodeNames...)
	if len(r.targets) == 2 {
		r.Pair = sets.List(r.targets)
	}
	r.readConditions(cert.Status.Conditions)
	if r.Terminal && r.Run.Ended.IsZero() {
		return // a verdict without a date cannot be ordered against any other
	}
	recovered := r.recovered(object.GetAnnotations())
	r.clampDates()
	for _, c := range cert.Status.Categories {
		if c.Status == "Succeeded" || c.Status == "Failed" {
			r.readFailed(c, recovered)
			r.readSucceeded(c)
		}
	}
}

// clampDates takes no run to have started or ended after it was written.
func (r *Result) clampDates() {
	run := &r.Run
	if run.Written.IsZero() {
		return
	}
	if run.Started.After(run.Written) {
		run.Started = run.Written
	}
	if run.Ended.After(run.Written) {
		run.DatedAhead = run.Ended
		run.Ended = run.Written
	}
	if run.DatedAhead.Sub(run.Written) > time.Minute {
		r.Problems = append(r.Problems, &Problem{Cause: DatedAhead, Detail: fmt.Sprintf(
			"it is dated %s, and was written at %s; check the clock of NVCRE's node", run.DatedAhead.Format(time.RFC3339), run.Written.Format(time.RFC3339))})
	}
}

func (r *Result) readConditions(conditions []metav1.Condition) {
	for _, c := range conditions {
		if c.Status != metav1.ConditionTrue {
			continue
		}
		switch at := c.LastTransitionTime.UTC(); {
		case c.Type == "Succeeded" || c.Type == "Failed":
			r.Terminal, r.Reason, r.Run.Ended = true, c.Reason, at
		case c.Type == "InProgress" && !at.IsZero():
			r.Run.Started = at
		}
	}
}

// recovered returns the releases that an operator made under NVSentinel, if they are for this completion.
func (r *Result) recovered(annotations map[string]string) map[string]bool {
	processed := annotations[annotationProcessed]
	at, err := time.Parse(time.RFC3339, processed)
	current := processed == "true" || (err == nil && at.Equal(r.Run.Ended))
	if !current || annotations[annotationRecovered] == "" {
		return nil
	}
	var keys []string
	if err := json.Unmarshal([]byte(annotations[annotationRecovered]), &keys); err != nil {
		r.Problems = append(r.Problems, &Problem{
			Cause: BadAnnotation, Detail: fmt.Sprintf("%s is not a JSON array of strings, and releases nothing", annotationRecovered),
		})
		return nil
	}
	set := make(map[string]bool, len(keys))
	for _, key := range keys {
		set[key] = true
	}
	return set
}

func (r *reader) readFailed(c category, recovered map[string]bool) {
	for _, row := range readList(r.Result, c.Failed, failedKey, r.fetch, parseFailed) {
		f := certification.Failure{
			Domain: text.Line(c.Domain, maxCode), Variant: text.Line(c.Variant, maxCode),
			Reason: text.Line(row.Reason, maxCode), Message: text.Line(row.Message, policy.MaxInput),
		}
		f.Recovered = recovered[row.Name+"#"+f.ID()]
		if listing := r.listing(row.Name); !slices.Contains(listing.Failures, f) {
			listing.Failures = append(listing.Failures, f)
		}
	}
}

func (r *reader) readSucceeded(c category) {
	for _, name := range readList(r.Result, c.Succeeded, succeededKey, r.fetch, parseSucceeded) {
		listing := r.listing(name)
		listing.Passed = append(listing.Passed, text.Line(c.Variant, maxCode))
	}
}

// listing returns one that counts for nothing if the run cannot have tested the node. Anybody may have edited a list.
func (r *reader) listing(node string) *Listing {
	if len(r.targets) > 0 && !r.targets.Has(node) {
		r.outside.Insert(node)
		return &Listing{}
	}
	if r.listings[node] == nil {
		r.listings[node] = &Listing{}
	}
	return r.listings[node]
}

func (r *Result) note(p *Problem) {
	r.Run.Unreadable = true
	r.Problems = append(r.Problems, p)
}
