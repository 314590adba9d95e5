package controller

import (
	"context"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/kube/events"
	"github.com/gpuward/gpuward/internal/ops/settings"
)

// applySettings runs on every start of every replica, before anything reads a setting.
func (c *controller) applySettings(ctx context.Context, declared settings.Declarations) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	kube, namespace := c.cluster.Live, c.cluster.Namespace
	data, err := settings.All.Apply(ctx, kube, namespace, declared, c.log)
	if apierrors.IsNotFound(err) { // a first run outside the cluster
		if err = client.IgnoreAlreadyExists(kube.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})); err == nil {
			data, err = settings.All.Apply(ctx, kube, namespace, declared, c.log)
		}
	}
	if err == nil {
		c.cluster.Settings.Accept(data) // the watch reports what is refused
		c.level.SetLevel(c.cluster.Settings.Read(data).LogLevel)
	}
	return err
}

// settingsChanged takes in an edit. The Secret is empty if it has been deleted.
func (c *controller) settingsChanged(secret *corev1.Secret) {
	changes, refused := c.cluster.Settings.Accept(secret.Data)
	level := c.cluster.Settings.Read(secret.Data).LogLevel
	c.level.SetLevel(min(level, c.level.Level())) // so that the change of the level shows, whichever way it goes
	for _, change := range changes {
		if _, rule := settings.All.Value(secret, change.Setting); rule == settings.Filled {
			change.Rule = rule
		}
		change.Log(c.log)
	}
	c.level.SetLevel(level)
	for _, err := range refused {
		about := events.About("v1", "Secret", secret)
		if c.cluster.Events.RecordOnce(
			events.Event{Object: about, Reason: "SettingRefused", Message: err.Error() + "; the last good value stays in force", Warning: true},
		) {
			c.cluster.Metrics.Errors.WithLabelValues("setting").Inc()
		}
	}
	c.log.Debug("the settings have been read", zap.String("revision", secret.ResourceVersion))
}
