package settings

import (
	"errors"
	"strconv"
	"time"

	"github.com/gpuward/gpuward/internal/text"
)

func checkRetention(value string) error {
	if span, err := text.Span(value); err != nil || span < time.Hour {
		return errors.New("it must be a duration of at least 1h, such as 90d")
	}
	return nil
}

func checkMaxIncidents(value string) error {
	if count, err := strconv.Atoi(value); err != nil || count < 1 || count > 100_000 {
		return errors.New("it must be a number from 1 to 100000")
	}
	return nil
}
