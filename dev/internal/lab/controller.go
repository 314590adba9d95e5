package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// Controller is one controller process.
type Controller struct {
	*proc.Process
	// URL is where it serves /metrics, /healthz and /readyz.
	URL string
}

// ControllerLog is the file that all the lab's controllers log to.
func (l *Lab) ControllerLog() string {
	return filepath.Join(l.options.Plane.Dir, "logs", "controller.log")
}

// Upgrade has the controllers and hosts that start from now on run another binary. Nothing may start meanwhile.
func (l *Lab) Upgrade(binary string) { l.options.Binary = binary }

// StartController returns once the controller is ready. Words of the form NAME=value go into its
// environment, and the rest onto its command line.
func (l *Lab) StartController(ctx context.Context, words ...string) (*Controller, error) {
	var flags, variables []string
	for _, word := range words {
		if strings.HasPrefix(word, "-") {
			flags = append(flags, word)
		} else {
			variables = append(variables, word)
		}
	}
	for try := 1; ; try++ {
		ports, err := proc.FreePorts(1)
		if err != nil {
			return nil, err
		}
		address := proc.Loopback(ports[0])
		process, err := proc.Start(proc.Spec{
			Path: l.options.Binary, Args: append([]string{"controller", "--metrics-addr", address}, flags...),
			Env: l.Env(variables...), Log: l.ControllerLog(),
		})
		if err != nil {
			return nil, err
		}
		l.onStop(process.Kill)
		c := &Controller{Process: process, URL: "http://" + address}
		if err = c.awaitReady(ctx); err == nil || try == 3 || !strings.Contains(process.Output(), "address already in use") {
			return c, err
		}
	}
}

func (c *Controller) awaitReady(ctx context.Context) error {
	for sleep.For(ctx, 20*time.Millisecond) {
		select {
		case <-c.Done():
			return errors.Join(errors.New("the controller ended as it started"), c.Wait())
		default:
		}
		if _, err := c.Get(ctx, "/readyz"); err == nil {
			return nil
		}
	}
	return fmt.Errorf("the controller did not become ready: %w\n%s", ctx.Err(), c.Tail())
}

// Get returns the body at one of the controller's paths.
func (c *Controller) Get(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL+path, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return string(body), err
}
