package doctor

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/ops/settings"
)

// controllerAccount is the chart's name for the controller's ServiceAccount.
const controllerAccount = "gpuward-controller"

// right is some verbs on one resource, and what they are needed for.
type right struct {
	verbs, group, resource, name string
	// local rights are needed only in the controller's namespace.
	local bool
	need  string
}

var operatorRights = []right{
	{verbs: "get list watch", resource: "nodes", need: "every command"},
	{verbs: "list watch", group: "gpuward.io", resource: "gpupools", need: "every command"},
	{verbs: "get list watch", group: "gpuward.io", resource: "nodehealths", need: "every command"},
	{verbs: "patch", resource: "nodes", need: "pause, resume, report, maintenance and record reset"},
	{verbs: "patch", group: "gpuward.io", resource: "gpupools", need: "pause --pool and breaker reset"},
	{verbs: "list", resource: "configmaps", local: true, need: "evidence"},
	{verbs: "list", resource: "pods", local: true, need: "doctor's look at the agents' pods"},
	{verbs: "get update", resource: "secrets", name: settings.Secret, local: true, need: "pause --all"},
}

var controllerRights = []right{
	{verbs: "get list watch patch", resource: "nodes", need: "holding nodes"},
	{verbs: "get list watch patch", group: "gpuward.io", resource: "gpupools", need: "following pools"},
	{verbs: "update", group: "gpuward.io", resource: "gpupools/status", need: "the budget and the breaker"},
	{verbs: "get list watch", group: "gpuward.io", resource: "nodehealths", need: "the agents' reports"},
	{verbs: "get list create update delete", group: "gpuward.io", resource: "nodeincidents", need: "remembering incidents"},
	{verbs: "list", resource: "pods", need: "drains"},
	{verbs: "create", resource: "pods/eviction", need: "drains"},
	{verbs: "patch", resource: "pods/status", need: "telling jobs of a fault"},
	{verbs: "create", resource: "events", need: "Events"},
	{verbs: "list watch create", group: "batch", resource: "jobs", need: "hooks and proofs"},
	{verbs: "list", group: "nvcre.nvidia.com", resource: "certifications", need: "releasing any node"},
	{verbs: "create", resource: "configmaps", local: true, need: "evidence"},
	{verbs: "get watch", resource: "secrets", name: settings.Secret, local: true, need: "the settings"},
	{verbs: "get update", group: "coordination.k8s.io", resource: "leases", name: leaseName, local: true, need: "electing a leader"},
}

func (d *Doctor) ownPermissions(ctx context.Context) ([]string, error) {
	return d.lacking("you", operatorRights, func(asked *authorizationv1.ResourceAttributes) (bool, error) {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked}}
		err := d.Kube.Create(ctx, review)
		return review.Status.Allowed, err
	})
}

func (d *Doctor) controllerPermissions(ctx context.Context) ([]string, error) {
	if err := d.Kube.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: controllerAccount}, &corev1.ServiceAccount{}); err != nil {
		return nil, fmt.Errorf("in namespace %s, %w; pass --namespace, unless the controller runs outside the cluster", d.Namespace, err)
	}
	return d.lacking(
		"ServiceAccount "+d.Namespace+"/"+controllerAccount,
		controllerRights,
		func(asked *authorizationv1.ResourceAttributes) (bool, error) {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				ResourceAttributes: asked, User: "system:serviceaccount:" + d.Namespace + ":" + controllerAccount,
				Groups: []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + d.Namespace},
			}}
			err := d.Kube.Create(ctx, review)
			return review.Status.Allowed, err
		},
	)
}

func (d *Doctor) lacking(who string, rights []right, allowed func(*authorizationv1.ResourceAttributes) (bool, error)) (problems []string, err error) {
	for _, r := range rights {
		asked := authorizationv1.ResourceAttributes{Group: r.group, Name: r.name}
		asked.Resource, asked.Subresource, _ = strings.Cut(r.resource, "/")
		if r.local {
			asked.Namespace = d.Namespace
		}
		var refused []string
		for verb := range strings.FieldsSeq(r.verbs) {
			asked.Verb = verb
			if ok, err := allowed(asked.DeepCopy()); err != nil {
				return nil, err
			} else if !ok {
				refused = append(refused, verb)
			}
		}
		if len(refused) > 0 {
			problems = append(problems, fmt.Sprintf("%s may not %s %s; grant that for %s", who, strings.Join(refused, ", "), r.resource, r.need))
		}
	}
	return problems, nil
}
