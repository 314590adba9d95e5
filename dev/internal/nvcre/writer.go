package nvcre

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

// The binaryData keys of the two lists.
const (
	FailedKey = "failed-nodes.json.gz"
	PassedKey = "succeeded-nodes.csv.gz"
)

const (
	// publishedAnnotation tells the Engine to leave a Certification to the Writer.
	publishedAnnotation = "dev.gpuward.io/published"
	// ownerLabel finds a Certification's lists where no garbage collector runs.
	ownerLabel = "dev.gpuward.io/certification-uid"
)

var errReplaced = errors.New("another object has taken its name")

// Writer publishes results that no test has produced.
type Writer struct {
	kube    kubernetes.Interface
	dynamic dynamic.Interface
}

// NewWriter returns a Writer. The CRD must be installed before it writes.
func NewWriter(config *rest.Config) (*Writer, error) {
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Writer{kube: kube, dynamic: client}, nil
}

// Publish writes the lists and then the status, in the real engine's order. Publishing a name
// again changes that object, which is how a result reopens.
func (w *Writer) Publish(ctx context.Context, r Result) error {
	if err := w.WriteLists(ctx, r); err != nil {
		return err
	}
	return w.WriteStatus(ctx, r)
}

// WriteLists is the first half of Publish. It creates the Certification if there is none.
func (w *Writer) WriteLists(ctx context.Context, r Result) error {
	uid, err := w.ensure(ctx, r)
	if err != nil {
		return err
	}
	return w.writeLists(ctx, r, uid)
}

// WriteStatus is the second half of Publish. It creates the Certification if there is none.
func (w *Writer) WriteStatus(ctx context.Context, r Result) error {
	uid, err := w.ensure(ctx, r)
	if err != nil {
		return err
	}
	return w.writeStatus(ctx, r, uid)
}

// Delete removes a Certification and then its lists.
func (w *Writer) Delete(ctx context.Context, namespace, name string) error {
	live, err := w.certifications(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if err := w.certifications(namespace).Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return w.deleteLists(ctx, namespace, live.GetUID())
}

func (w *Writer) certifications(namespace string) dynamic.ResourceInterface {
	return w.dynamic.Resource(Resource).Namespace(namespace)
}

func (w *Writer) ensure(ctx context.Context, r Result) (types.UID, error) {
	live, err := w.certifications(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		annotations := map[string]string{publishedAnnotation: "true"}
		maps.Copy(annotations, r.Annotations)
		object := &unstructured.Unstructured{Object: map[string]any{"spec": r.spec()}}
		object.SetGroupVersionKind(Resource.GroupVersion().WithKind("Certification"))
		object.SetName(r.Name)
		object.SetLabels(r.Labels)
		object.SetAnnotations(annotations)
		live, err = w.certifications(r.Namespace).Create(ctx, object, metav1.CreateOptions{})
	}
	if err != nil {
		return "", fmt.Errorf("create the Certification %s/%s: %w", r.Namespace, r.Name, err)
	}
	return live.GetUID(), nil
}

func (w *Writer) writeStatus(ctx context.Context, r Result, uid types.UID) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := w.certifications(r.Namespace).Get(ctx, r.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if live.GetUID() != uid {
			return errReplaced
		}
		live.Object["status"] = r.status(live)
		_, err = w.certifications(r.Namespace).UpdateStatus(ctx, live, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("write the status of the Certification %s/%s: %w", r.Namespace, r.Name, err)
	}
	return nil
}

func (w *Writer) writeLists(ctx context.Context, r Result, uid types.UID) error {
	for i, c := range r.Categories {
		var failed []byte
		if len(c.Failed) > 0 {
			failed, _ = json.Marshal(c.Failed) // strings always encode
		}
		err := errors.Join(
			w.writeList(ctx, r, uid, r.FailedList(i), FailedKey, failed),
			w.writeList(ctx, r, uid, r.PassedList(i), PassedKey, []byte(strings.Join(c.Passed, ","))),
		)
		if err != nil {
			return fmt.Errorf("write the lists of the Certification %s/%s: %w", r.Namespace, r.Name, err)
		}
	}
	return nil
}

// writeList leaves no ConfigMap for an empty list.
func (w *Writer) writeList(ctx context.Context, r Result, uid types.UID, name, key string, content []byte) error {
	configMaps := w.kube.CoreV1().ConfigMaps(r.Namespace)
	if len(content) == 0 {
		if err := configMaps.Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	}
	owner := metaapply.OwnerReference().
		WithAPIVersion(Resource.GroupVersion().String()).WithKind("Certification").
		WithName(r.Name).WithUID(uid).WithController(true)
	list := coreapply.ConfigMap(name, r.Namespace).
		WithOwnerReferences(owner).
		WithLabels(map[string]string{ownerLabel: string(uid)}).
		WithBinaryData(map[string][]byte{key: compress(content)})
	_, err := configMaps.Apply(ctx, list, metav1.ApplyOptions{FieldManager: "nvcre", Force: true})
	return err
}

func (w *Writer) deleteLists(ctx context.Context, namespace string, uid types.UID) error {
	owned := metav1.ListOptions{LabelSelector: ownerLabel + "=" + string(uid)}
	return w.kube.CoreV1().ConfigMaps(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, owned)
}

func compress(content []byte) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write(content) // a buffer takes everything
	_ = writer.Close()
	return packed.Bytes()
}
