package text

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// Span reads a duration as Go writes it, which may begin with days, as in 30d or 1d12h.
func Span(typed string) (time.Duration, error) {
	days, rest, hasDays := strings.Cut(typed, "d")
	if !hasDays {
		days, rest = "0", typed
	} else if rest == "" {
		rest = "0"
	}
	whole, daysErr := strconv.ParseUint(days, 10, 15)
	span, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || span < 0 {
		return 0, errors.New("write a duration like 90s, 15m, 1h30m or 30d")
	}
	return time.Duration(whole)*24*time.Hour + span, nil
}
