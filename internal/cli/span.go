package cli

import (
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/gpuward/gpuward/internal/text"
)

// span is a flag's duration, which may have days.
type span time.Duration

func spanFlag(flags *pflag.FlagSet, into *time.Duration, name string, value time.Duration, usage string) {
	*into = value
	flags.Var((*span)(into), name, usage)
}

func (*span) Type() string { return "duration" }

func (s *span) String() string {
	const day = 24 * time.Hour
	if d := time.Duration(*s); d > 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return time.Duration(*s).String()
}

func (s *span) Set(typed string) error {
	value, err := text.Span(typed)
	*s = span(value)
	return err
}
