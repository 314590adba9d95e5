// Package sleep waits for a time, unless a context ends first.
package sleep

import (
	"context"
	"time"
)

// For reports whether the whole time has passed.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
