// Package nvcre reads and builds the objects of NVIDIA's Cluster Readiness Engine. It does no I/O.
package nvcre

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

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
	// Nodes has what the lists say of each node that they name.
	Nodes map[string]*Listing
	// Subject is the node that gpuward made this Certification for, if it did.
	Subject string
	// Terminal is true once the run has ended, with a completion time or without.
	Terminal bool
	// Reason is the terminal condition's.
	Reason string
	// Variants has the variant of each category in the spec.
	Variants []string
	Problems []*Problem
}

// Listing is what a Certification says of one node.
type Listing struct {
	Failures []certification.Failure
	// Passed has one entry for each category that passed the node.
	Passed []string
}

// For returns the result as it concerns one node.
func (r *Result) For(node string) certification.Run {
	run := r.Run
	if listing := r.Nodes[node]; listing != nil {
		run.Failures, run.Passed = listing.Failures, listing.Passed
	}
	return run
}

type storedCertification struct {
	Spec struct {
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

// Read never fails: what it cannot read becomes a Problem, and the rest still counts.
func Read(object *unstructured.Unstructured, fetch Fetch) *Result {
	r := &Result{Nodes: map[string]*Listing{}, Subject: object.GetAnnotations()[v1alpha1.AnnotationNode]}
	r.Run = certification.Run{
		Namespace: object.GetNamespace(), Name: object.GetName(), UID: string(object.GetUID()),
		Own: r.Subject != "", Started: object.GetCreationTimestamp().UTC(),
	}
	var cert storedCertification
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &cert); err != nil {
		r.note(&Problem{Cause: BadStatus, Detail: "its status cannot be read: " + err.Error()})
		return r
	}
	for _, c := range cert.Spec.Categories {
		r.Variants = append(r.Variants, c.Variant)
	}
	r.readConditions(cert.Status.Conditions)
	if r.Terminal && r.Run.Ended.IsZero() {
		return r // a verdict without a date cannot be ordered against any other
	}
	recovered := r.recovered(object.GetAnnotations())
	for _, c := range cert.Status.Categories {
		if c.Status == "Succeeded" || c.Status == "Failed" {
			r.readFailed(c, fetch, recovered)
			r.readSucceeded(c, fetch)
		}
	}
	return r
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

func (r *Result) readFailed(c category, fetch Fetch, recovered map[string]bool) {
	for _, row := range readList(r, c.Failed, failedKey, fetch, parseFailed) {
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

func (r *Result) readSucceeded(c category, fetch Fetch) {
	for _, name := range readList(r, c.Succeeded, succeededKey, fetch, parseSucceeded) {
		listing := r.listing(name)
		listing.Passed = append(listing.Passed, text.Line(c.Variant, maxCode))
	}
}

func (r *Result) listing(node string) *Listing {
	if r.Nodes[node] == nil {
		r.Nodes[node] = &Listing{}
	}
	return r.Nodes[node]
}

func (r *Result) note(p *Problem) {
	r.Run.Unreadable = true
	r.Problems = append(r.Problems, p)
}
