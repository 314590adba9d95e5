package cluster

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/edit"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	corev1 "k8s.io/api/core/v1"
)

// ownerRequest is something to ask of another controller, by labelling, annotating or deleting one object.
type ownerRequest struct {
	// kind is empty for the Node itself. Any other object is found by its own fields, since a kubelet can write the Node's.
	kind      schema.GroupKind
	namespace string
	// nodeFields are the paths at which such an object may name its node, from the most telling.
	nodeFields          []string
	labels, annotations map[string]string
	deletes             bool
}

func rebootRequest(metal3 *v1alpha1.Metal3) ownerRequest {
	return ownerRequest{
		kind: schema.GroupKind{Group: "metal3.io", Kind: "BareMetalHost"}, namespace: metal3.Namespace,
		nodeFields: []string{"metadata.name", "status.hardware.hostname"}, annotations: map[string]string{"reboot.metal3.io": `{"mode":"hard"}`},
	}
}

func replacementRequest(replace *v1alpha1.Replace, r *record.Record) ownerRequest {
	switch replace.Owner {
	case v1alpha1.OwnerKarpenter:
		return ownerRequest{kind: schema.GroupKind{Group: "karpenter.sh", Kind: "NodeClaim"}, nodeFields: []string{"status.nodeName"}, deletes: true}
	case v1alpha1.OwnerClusterAPI:
		return ownerRequest{
			kind: schema.GroupKind{Group: "cluster.x-k8s.io", Kind: "Machine"}, namespace: replace.MachineNamespace,
			nodeFields: []string{"status.nodeRef.name"}, annotations: map[string]string{"cluster.x-k8s.io/remediate-machine": ""},
		}
	case v1alpha1.OwnerGKE:
		behaviour := "unspecified"
		if slices.ContainsFunc(r.Holds, func(h record.Hold) bool { return strings.HasPrefix(h.Code, "xid-") }) {
			behaviour = "XID"
		}
		return ownerRequest{
			labels:      map[string]string{"cloud.google.com/fault-behavior": behaviour},
			annotations: map[string]string{"cloud.google.com/fault-description": text.Line(strings.Join(r.HoldIDs(), ", "), 200)},
		}
	default:
		key, value, _ := strings.Cut(replace.Label, "=")
		return ownerRequest{labels: map[string]string{key: value}}
	}
}

func (c *Cluster) replaceNode(ctx context.Context, in task.StepResult, e edit.Result) (*task.RunResult, error) {
	a := e.Record.Incident.Attempt
	switch replace := e.RungOf(a).Replace; {
	case replace != nil:
		return c.ask(ctx, in, e, replacementRequest(replace, e.Record))
	case a.Subject != "":
		return ended(task.Finished, "")
	}
	return lapsed()
}

// ask makes the request once: the object gets the attempt's id in the same patch.
func (c *Cluster) ask(ctx context.Context, in task.StepResult, e edit.Result, request ownerRequest) (*task.RunResult, error) {
	a := e.Record.Incident.Attempt
	object, err := c.findOwner(ctx, e.Node, request)
	switch {
	case err != nil && !refusedForGood(err):
		return nil, err
	case a.Subject != "" && (err != nil || string(object.GetUID()) != a.Subject || e.Step.Attempt.AttachOnly),
		err == nil && object.GetAnnotations()[v1alpha1.AnnotationAttempt] == a.ID:
		return ended(task.Finished, "") // it may have been asked, and is not asked again
	case err != nil:
		return ended(task.Unavailable, "cannot find the node's %s: %v", request.kind.Kind, err)
	case e.Step.Attempt.AttachOnly:
		return lapsed()
	case a.Subject == "":
		_, err := c.claimSubject(ctx, in, string(object.GetUID()))
		return nil, err
	case request.deletes:
		err = client.IgnoreNotFound(c.Live.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
	default:
		err = c.editor().MergePatch(ctx, object, map[string]metav1.ObjectMeta{"metadata": {
			UID: object.GetUID(), Labels: request.labels, Annotations: labels.Merge(request.annotations, labels.Set{v1alpha1.AnnotationAttempt: a.ID}),
		}})
	}
	if refusedForGood(err) {
		return ended(task.Unavailable, "the request was refused: %v", err)
	} else if err != nil {
		return nil, err
	}
	return ended(task.Finished, "")
}

func (c *Cluster) findOwner(ctx context.Context, node *corev1.Node, request ownerRequest) (client.Object, error) {
	if request.kind.Empty() {
		return node.DeepCopy(), nil
	}
	mapping, err := c.Live.RESTMapper().RESTMapping(request.kind)
	if err != nil {
		return nil, err
	}
	var all unstructured.UnstructuredList
	all.SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(request.kind.Kind + "List"))
	if err := c.Live.List(ctx, &all, client.InNamespace(request.namespace)); err != nil {
		return nil, err
	}
	for _, field := range request.nodeFields {
		naming := slices.DeleteFunc(slices.Clone(all.Items), func(o unstructured.Unstructured) bool {
			name, _, _ := unstructured.NestedString(o.Object, strings.Split(field, ".")...) // empty unless it is text
			return name != node.Name
		})
		if len(naming) == 1 {
			return &naming[0], nil
		}
	}
	return nil, apierrors.NewBadRequest("none has the node's name in " + strings.Join(request.nodeFields, " or ") + ", or several do")
}
