package reconcile

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/gpuward/gpuward/internal/certification/nvcre"
	"github.com/gpuward/gpuward/internal/kube/objects"
	"github.com/gpuward/gpuward/internal/node/drain"
	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/internal/node/policy"
	"github.com/gpuward/gpuward/internal/pool/dra"
	"github.com/gpuward/gpuward/internal/pool/redfish"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// accept takes in a new spec. A selector, policies or rules that are refused leave the last good ones in force.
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
	_, selectorErr := metav1.LabelSelectorAsSelector(&pool.Spec.NodeSelector)
	if selectorErr == nil {
		status.NodeSelector = pool.Spec.NodeSelector.DeepCopy()
	} else {
		selectorErr = fmt.Errorf("nodeSelector: %w; the last good selector stays in force", selectorErr)
	}
	valid := metav1.Condition{Type: v1alpha1.ConditionValid, Status: metav1.ConditionTrue, Reason: "Accepted", ObservedGeneration: pool.Generation}
	if err := errors.Join(selectorErr, policyErr, ruleErr, checkSpec(&pool.Spec), checkSpans(&pool.Spec), checkNames(&pool.Spec)); err != nil {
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
	for _, rung := range spec.Repair.Ladder {
		if rung.Hook != nil && rung.Hook.Job != nil {
			in("repair.ladder.hook.job", objects.CheckJob(rung.Hook.Job))
		}
		if rung.Redfish != nil && rung.Redfish.AddressTemplate != "" {
			_, err := redfish.Address(redfish.FillTemplate(rung.Redfish.AddressTemplate, "node"))
			in("repair.ladder.redfish.addressTemplate", err)
		}
	}
	if publish := spec.Capacity.Publish; publish != nil && publish.Plugin != nil {
		in("capacity.publish.plugin", dra.CheckPlugin(publish.Plugin))
	}
	if proof := spec.Proof; proof != nil {
		in(checkTest("proof", proof.Job, proof.Certification))
	}
	if burnIn := spec.BurnIn; burnIn != nil {
		in(checkTest("burnIn", burnIn.Job, burnIn.Certification))
	}
	return errors.Join(problems...)
}

func checkTest(parent string, job, certification *runtime.RawExtension) (field string, err error) {
	if job != nil {
		return parent + ".job", objects.CheckJob(job)
	}
	_, err = nvcre.ParseSpec(certification)
	return parent + ".certification", err
}

// checkSpans refuses a zero that would switch a brake off, or fail every step at once.
func checkSpans(spec *v1alpha1.GPUPoolSpec) (err error) {
	positive := func(field string, span v1alpha1.Duration) {
		if span != "" && span.Value() == 0 {
			err = errors.Join(err, fmt.Errorf("%s must be above zero; the default is in force", field))
		}
	}
	positive("repair.replacements.window", spec.Repair.Replacements.Window)
	positive("breaker.window", spec.Breaker.Window)
	positive("certification.recovery.deadline", spec.Certification.Recovery.Deadline)
	for i, rung := range spec.Repair.Ladder {
		positive(fmt.Sprintf("repair.ladder[%d].timeout", i), rung.Timeout)
	}
	if !spec.Repair.Drain.Force {
		positive("repair.drain.timeout", spec.Repair.Drain.Timeout)
	}
	if spec.BurnIn != nil {
		positive("burnIn.interval", spec.BurnIn.Interval)
		positive("burnIn.deadline", spec.BurnIn.Deadline)
	}
	if spec.Proof != nil {
		positive("proof.deadline", spec.Proof.Deadline)
	}
	return err
}

// checkNames covers a pool that was stored before the CRD checked its names, too.
func checkNames(spec *v1alpha1.GPUPoolSpec) (err error) {
	qualified := func(field, name string) {
		if name != "" && len(validation.IsQualifiedName(name)) > 0 {
			err = errors.Join(err, fmt.Errorf("%s: %q is no name that a Node can have, such as example.com/name", field, name))
		}
	}
	resource := ptr.Deref(spec.ResourceName, "")
	qualified("resourceName", resource)
	qualified("repair.driverLabel", spec.Repair.DriverLabel)
	qualified("capacity.typeLabel", spec.Capacity.TypeLabel)
	if spec.Budget.Per != nil {
		qualified("budget.per.label", spec.Budget.Per.Label)
	}
	if string(spec.Taints.Unverified) == resource || string(spec.Taints.Quarantined) == resource {
		err = errors.Join(err, fmt.Errorf("taints: GPU pods tolerate %s, and gpuward would remove that taint from the nodes; choose another key", resource))
	}
	return err
}
