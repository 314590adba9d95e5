package settings

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// annotationDeclared lists the settings that the last start found declared, for a command that cannot see the controller's variables.
const annotationDeclared = "gpuward.io/declared"

// Load returns the Secret, or an empty one if there is none yet.
func Load(ctx context.Context, kube client.Reader, namespace string) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: Secret}}
	if err := kube.Get(ctx, client.ObjectKeyFromObject(secret), secret); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("cannot read Secret %s/%s: %w", namespace, Secret, err)
	}
	return secret, nil
}

// edit makes at most one write, and starts over if someone else was first.
func edit(ctx context.Context, kube client.Client, namespace string, change func(*corev1.Secret)) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	return retry.OnError(backoff, func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }, func() error {
		secret, err := Load(ctx, kube, namespace)
		if err != nil {
			return err
		}
		before := secret.DeepCopy()
		switch change(secret); {
		case secret.ResourceVersion == "":
			err = kube.Create(ctx, secret)
		case !equality.Semantic.DeepEqual(before, secret):
			err = kube.Update(ctx, secret)
		}
		if err != nil {
			return fmt.Errorf("cannot write Secret %s/%s: %w", namespace, Secret, err)
		}
		return nil
	})
}

// Apply stores what the rules make of the Secret, and returns its data. It logs only once the write
// has succeeded, so of two replicas only one logs a change.
func (c Catalog) Apply(ctx context.Context, kube client.Client, namespace string, declared Declarations, log *zap.Logger) (map[string][]byte, error) {
	var start Start
	err := edit(ctx, kube, namespace, func(secret *corev1.Secret) {
		start = c.Start(secret.Data, declared)
		secret.Data = start.Data
		if delete(secret.Annotations, annotationDeclared); len(declared) > 0 {
			metav1.SetMetaDataAnnotation(&secret.ObjectMeta, annotationDeclared, strings.Join(slices.Sorted(maps.Keys(declared)), ","))
		}
	})
	if err != nil {
		return nil, err
	}
	for _, d := range start.Dropped {
		log.Warn("dropped a segment of "+DefaultTracking, zap.String("segment", d.Segment), zap.String("why", d.Why))
	}
	for _, change := range start.Changes {
		change.Log(log)
	}
	return start.Data, nil
}

// Value returns what the Secret has for a setting, or its default, and the rule that the next start will apply.
func (c Catalog) Value(secret *corev1.Secret, s Setting) (string, Rule) {
	value, rule := stored(secret.Data, s.Name), Administrator
	if _, present := secret.Data[s.Name]; !present {
		value, rule = s.Default, Filled
	}
	if slices.Contains(strings.Split(secret.Annotations[annotationDeclared], ","), s.Name) {
		rule = Declared
	} else if tracked, _ := c.tracked(secret.Data); slices.Contains(tracked, s.Name) {
		rule = Tracked
	}
	return value, rule
}

// Set stores an administrator's value if it is valid, and says what the next start will undo.
func (c Catalog) Set(ctx context.Context, kube client.Client, namespace, name, value string) (warnings []string, err error) {
	s, err := c.Find(name)
	if err != nil {
		return nil, err
	}
	value = strings.TrimSpace(value)
	if err := s.Check(value); err != nil {
		return nil, fmt.Errorf("the value for %s is not valid: %w", name, err)
	}
	if _, dropped := c.Tracking(value); name == DefaultTracking && len(dropped) > 0 {
		return nil, fmt.Errorf("the value for %s is not valid at %q: %s", name, dropped[0].Segment, dropped[0].Why)
	}
	err = edit(ctx, kube, namespace, func(secret *corev1.Secret) {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[name] = []byte(value)
		warnings = c.undone(secret, name)
	})
	return warnings, err
}

func (c Catalog) undone(secret *corev1.Secret, edited string) (warnings []string) {
	for _, s := range c {
		switch value, rule := c.Value(secret, s); {
		case rule == Declared && s.Name == edited:
			warnings = append(warnings, fmt.Sprintf("the next start sets %s from the variable %s again; change or remove that variable", s.Name, s.Variable()))
		case rule == Tracked && value != s.Default && (s.Name == edited || edited == DefaultTracking):
			warnings = append(warnings, fmt.Sprintf("the next start sets %s back to its default; take it out of %s to keep it", s.Name, DefaultTracking))
		}
	}
	return warnings
}
