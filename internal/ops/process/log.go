// Package process holds what the controller and the agent both need in order to run: logging,
// the way to Kubernetes, and the metrics and health endpoints.
package process

import (
	"fmt"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// NewLogger returns a JSON logger on standard error, and sends the Kubernetes libraries' logs there too.
func NewLogger(level string) (*zap.Logger, error) {
	parsed, err := zapcore.ParseLevel(level)
	if err != nil {
		return nil, fmt.Errorf("log level %q is unknown: use debug, info, warn or error", level)
	}
	return NewLoggerAt(zap.NewAtomicLevelAt(parsed))
}

// NewLoggerAt is NewLogger with a level that can change while the process runs.
func NewLoggerAt(level zap.AtomicLevel) (*zap.Logger, error) {
	config := zap.NewProductionConfig()
	config.Level = level
	config.EncoderConfig.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	config.DisableStacktrace = true
	config.Sampling = nil // when a fleet fails at once, each node's line matters
	log, err := config.Build()
	if err != nil {
		return nil, err
	}
	klog.SetLogger(zapr.NewLogger(log))
	ctrllog.SetLogger(zapr.NewLogger(log))
	return log, nil
}
