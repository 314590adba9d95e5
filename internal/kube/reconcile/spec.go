package reconcile

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/pool/dra"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// accept takes in a new spec. Policies or rules that are refused leave the last good ones in force.
func accept(pool *v1alpha1.GPUPool) {
	status := &pool.Status
	_, policyErr := policy.Compile(pool.Spec.Certification.Policies)
	if policyErr == nil {
		status.Policies = pool.Spec.Certification.Policies
	} else {
		policyErr = fmt.Errorf("%w; the last good policies stay in force", policyErr)
	}
	_, ruleErr := policy.CompileRules(pool.Spec.Faults.Rules)
	if ruleErr == nil {
		status.FaultRules = pool.Spec.Faults.Rules
	} else {
		ruleErr = fmt.Errorf("%w; the last good rules stay in force", ruleErr)
	}
	valid := metav1.Condition{Type: v1alpha1.ConditionValid, Status: metav1.ConditionTrue, Reason: "Accepted", ObservedGeneration: pool.Generation}
	if err := errors.Join(policyErr, ruleErr, checkSpec(&pool.Spec)); err != nil {
		valid.Status, valid.Reason, valid.Message = metav1.ConditionFalse, "Refused", text.Line(strings.ReplaceAll(err.Error(), "\n", "; "), 4096)
	}
	meta.SetStatusCondition(&status.Conditions, valid)
}

// checkSpec covers what the CRD's schema cannot.
func checkSpec(spec *v1alpha1.GPUPoolSpec) error {
	problems := []error{ladder.CheckWindows(spec.Repair.Windows), drain.Check(spec.Repair.Drain.Rules)}
	in := func(field string, err error) {
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", field, err))
		}
	}
	_, err := metav1.LabelSelectorAsSelector(&spec.NodeSelector)
	in("nodeSelector", err)
	for _, rung := range spec.Repair.Ladder {
		if rung.Hook != nil && rung.Hook.Job != nil {
			in("repair.ladder.hook.job", objects.CheckJob(rung.Hook.Job))
		}
	}
	if publish := spec.Capacity.Publish; publish != nil && publish.Plugin != nil {
		in("capacity.publish.plugin", dra.CheckPlugin(publish.Plugin))
	}
	if proof := spec.Proof; proof != nil && proof.Job != nil {
		in("proof.job", objects.CheckJob(proof.Job))
	} else if proof != nil {
		_, err := nvcre.ParseSpec(proof.Certification)
		in("proof.certification", err)
	}
	return errors.Join(problems...)
}
