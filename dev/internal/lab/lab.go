// Package lab puts a real control plane, the real controller and simulated hosts together.
package lab

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/go-logr/logr"
	temporal "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubescheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/dev/internal/kubelet"
	"github.com/gpuward/gpuward/dev/internal/nvcre"
	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// Options say what a lab has.
type Options struct {
	Plane plane.Options
	// Binary is the gpuward that runs as controller and as agents.
	Binary string
}

// Lab is a running cluster. Its methods are safe for concurrent use.
type Lab struct {
	*plane.Plane
	Kube     client.WithWatch
	Temporal temporal.Client
	Kubelets *kubelet.Fleet
	// Results publishes Certifications, once InstallNVCRE has been called.
	Results *nvcre.Writer

	options Options
	mu      sync.Mutex
	stops   []func()
}

// Start starts the servers, but no controller. The context bounds only the start.
func Start(ctx context.Context, options Options) (*Lab, error) {
	ctrllog.SetLogger(logr.Discard())
	p, err := plane.Start(ctx, options.Plane)
	if err != nil {
		return nil, err
	}
	l := &Lab{Plane: p, options: options, stops: []func(){p.Stop}}
	if err := l.connect(context.WithoutCancel(ctx)); err != nil {
		l.Stop()
		return nil, err
	}
	return l, nil
}

func (l *Lab) connect(ctx context.Context) (err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(kubescheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	if l.Kube, err = client.NewWithWatch(l.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	quiet := log.NewStructuredLogger(slog.New(slog.DiscardHandler))
	if l.Temporal, err = temporal.NewLazyClient(temporal.Options{HostPort: l.TemporalAddress, Logger: quiet}); err != nil {
		return err
	}
	l.onStop(l.Temporal.Close)
	if l.Results, err = nvcre.NewWriter(l.Config); err != nil {
		return err
	}
	if l.Kubelets, err = kubelet.New(l.Config); err != nil {
		return err
	}
	stop, err := l.Kubelets.RunPods(ctx)
	if err == nil {
		l.onStop(stop)
	}
	return err
}

// InstallNVCRE installs the Certification CRD, and starts the stand-in that runs Certifications.
func (l *Lab) InstallNVCRE(ctx context.Context, judge nvcre.Judge) error {
	if err := nvcre.InstallCRD(ctx, l.Config); err != nil {
		return err
	}
	engine, err := nvcre.StartEngine(context.WithoutCancel(ctx), l.Config, judge)
	if err == nil {
		l.onStop(engine.Stop)
	}
	return err
}

// Create creates the object in a YAML manifest. An unknown field is an error.
func (l *Lab) Create(ctx context.Context, manifest string) error {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal([]byte(manifest), &object); err != nil {
		return fmt.Errorf("the manifest is not YAML: %w", err)
	}
	return l.Kube.Create(ctx, &object, client.FieldValidation("Strict"))
}

func (l *Lab) onStop(stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stops = append(l.stops, stop)
}

// Stop ends every process of the lab, the newest first.
func (l *Lab) Stop() {
	l.mu.Lock()
	stops := l.stops
	l.stops = nil
	l.mu.Unlock()
	for i := len(stops) - 1; i >= 0; i-- {
		stops[i]()
	}
}
