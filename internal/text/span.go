package text

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

var days = regexp.MustCompile(`^([0-9]{1,4})d(.*)$`)

// Span reads a duration as Go writes it, which may begin with days, as in 30d or 1d12h.
func Span(typed string) (time.Duration, error) {
	rest, whole := typed, 0
	if match := days.FindStringSubmatch(typed); match != nil { //workflowcheck:ignore a regular expression
		whole, _ = strconv.Atoi(match[1]) // it is digits
		rest = cmp.Or(match[2], "0")
	}
	span, err := time.ParseDuration(rest)
	if err != nil || span < 0 {
		return 0, fmt.Errorf("%.40q is no duration: write it like 90s, 15m, 1h30m or 30d", typed)
	}
	return time.Duration(whole)*24*time.Hour + span, nil
}
