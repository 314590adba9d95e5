package process

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/gpuward/gpuward/internal/lane"
)

// PaceCollector lets garbage grow to 32 MiB or a quarter of the live heap, unless GOGC is set. Go's own rule
// would double the memory of a large fleet, whose heap is nearly all watches, and collect too often in a small one.
func PaceCollector(ctx context.Context) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for os.Getenv("GOGC") == "" && lane.Pause(ctx, time.Second) {
		metrics.Read(live)
		debug.SetGCPercent(int(min(max(100*(32<<20)/(live[0].Value.Uint64()+1), 25), 400)))
	}
}
