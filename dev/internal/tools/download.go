package tools

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

const (
	// A slow link may take as long as it needs, but a silent one is given up.
	stallTimeout   = time.Minute
	reportInterval = 2 * time.Second
)

// download copies a URL's content, of at most limit bytes.
func download(ctx context.Context, url string, to io.Writer, limit int64, progress io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("no data for %s", stallTimeout)) })
	defer stall.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", url, response.Status)
	}
	m := &meter{progress: progress, total: response.ContentLength, limit: limit, stall: stall, reported: time.Now()}
	if _, err := io.Copy(io.MultiWriter(m, to), response.Body); err != nil {
		return fmt.Errorf("get %s: %w", url, err)
	}
	m.report()
	return nil
}

// meter counts a download's bytes, to limit it, report it and tell that it is alive.
type meter struct {
	progress           io.Writer
	done, total, limit int64
	stall              *time.Timer
	reported           time.Time
}

func (m *meter) Write(data []byte) (int, error) {
	m.stall.Reset(stallTimeout)
	m.done += int64(len(data))
	if max(m.done, m.total) > m.limit {
		return 0, fmt.Errorf("larger than the limit of %d MiB", m.limit>>20)
	}
	if time.Since(m.reported) >= reportInterval {
		m.report()
	}
	return len(data), nil
}

func (m *meter) report() {
	m.reported = time.Now()
	size := float64(m.done) / (1 << 20)
	if m.total > 0 {
		fmt.Fprintf(m.progress, "  %.1f MiB (%d%%)\n", size, 100*m.done/m.total)
	} else {
		fmt.Fprintf(m.progress, "  %.1f MiB\n", size)
	}
}
