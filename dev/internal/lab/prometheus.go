package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/dev/internal/tools"
	"github.com/gpuward/gpuward/internal/ops/sleep"
)

// Prometheus is a real one, which scrapes one controller each second.
type Prometheus struct{ url string }

// StartPrometheus returns once the controller has been scraped.
func (l *Lab) StartPrometheus(ctx context.Context, c *Controller) (*Prometheus, error) {
	paths, err := tools.Find(ctx, nil, tools.Prometheus)
	if err != nil {
		return nil, err
	}
	ports, err := proc.FreePorts(1)
	if err != nil {
		return nil, err
	}
	dir, address := l.options.Plane.Dir, proc.Loopback(ports[0])
	config := fmt.Appendf(
		nil,
		"scrape_configs: [{job_name: gpuward, scrape_interval: 1s, static_configs: [{targets: [%q]}]}]",
		strings.TrimPrefix(c.URL, "http://"),
	)
	if err := os.WriteFile(filepath.Join(dir, "prometheus.yaml"), config, 0o600); err != nil {
		return nil, err
	}
	process, err := proc.Start(proc.Spec{
		Path: paths[tools.Prometheus], Dir: dir, Log: filepath.Join(dir, "logs", "prometheus.log"),
		Args: []string{"--config.file=prometheus.yaml", "--storage.tsdb.path=prometheus", "--web.listen-address=" + address},
	})
	if err != nil {
		return nil, err
	}
	l.onStop(process.Kill)
	p := &Prometheus{url: "http://" + address}
	for sleep.For(ctx, 100*time.Millisecond) {
		select {
		case <-process.Done():
			return nil, fmt.Errorf("prometheus ended as it started:\n%s", process.Tail())
		default:
		}
		if series, _ := p.Query(ctx, "up == 1"); len(series) > 0 {
			return p, nil
		}
	}
	return nil, fmt.Errorf("the controller was not scraped: %w\n%s", ctx.Err(), process.Tail())
}

// Query returns the labels of each series that an expression gives now.
func (p *Prometheus) Query(ctx context.Context, expression string) ([]map[string]string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.url+"/api/v1/query?query="+url.QueryEscape(expression), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, fmt.Errorf("%s: %w", expression, err)
	}
	if answer.Error != "" {
		return nil, fmt.Errorf("%s: %s", expression, answer.Error)
	}
	var series []map[string]string
	for _, one := range answer.Data.Result {
		series = append(series, one.Metric)
	}
	return series, nil
}
