package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/text"
)

// Rule says who owns a value.
type Rule string

// The rules. A declaration beats tracking, and both beat the administrator.
const (
	Filled        Rule = "default"
	Declared      Rule = "declared"
	Tracked       Rule = "tracked"
	Administrator Rule = "administrator"
)

// Declarations are the values that variables declare, by setting.
type Declarations map[string]string

// Declare reads the variables. An error names each one that is not valid.
func (c Catalog) Declare(getenv func(string) string) (Declarations, error) {
	declared := Declarations{}
	var problems []error
	for _, s := range c {
		value := strings.TrimSpace(getenv(s.Variable()))
		// A chart renders an unset list or map as one of these.
		if s.Name == DefaultTracking || value == "" || value == "[]" || value == "{}" {
			continue
		}
		if err := s.Check(value); err != nil {
			problems = append(problems, fmt.Errorf("the variable %s is not valid: %w", s.Variable(), err))
		}
		declared[s.Name] = value
	}
	return declared, errors.Join(problems...)
}

// Dropped is a segment of the tracking list that does not count.
type Dropped struct{ Segment, Why string }

// Tracking returns the settings that a list names.
func (c Catalog) Tracking(list string) (names []string, dropped []Dropped) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	for segment := range strings.SplitSeq(list, ",") {
		var why string
		name := strings.TrimSpace(segment)
		switch _, unknown := c.Find(name); {
		case name == "":
			why = "it is blank"
		case name == DefaultTracking:
			why = "the list cannot name itself"
		case unknown != nil:
			why = "there is no such setting"
		case slices.Contains(names, name):
			why = "it is named twice"
		default:
			names = append(names, name)
			continue
		}
		dropped = append(dropped, Dropped{text.Line(name, 80), why})
	}
	return names, dropped
}

// Change is a new value for one setting.
type Change struct {
	Setting
	Old, New string
	Rule     Rule
}

// Log writes the change as one line, whatever the log's level.
func (c Change) Log(log *zap.Logger) {
	fields := []zap.Field{zap.String("setting", c.Name), zap.String("rule", string(c.Rule))}
	if c.Name != DefaultTracking {
		fields = append(fields, zap.String("variable", c.Variable()))
	}
	if !c.Sensitive {
		fields = append(fields, zap.String("old", c.Show(c.Old)), zap.String("new", c.Show(c.New)))
	}
	log.Log(min(max(log.Level(), zap.InfoLevel), zap.ErrorLevel), "a setting has changed", fields...)
}

// Start is what a start makes of the Secret's data.
type Start struct {
	Data    map[string][]byte
	Changes []Change
	Dropped []Dropped
}

// Start applies the rules. It does not change its arguments.
func (c Catalog) Start(data map[string][]byte, declared Declarations) Start {
	start := Start{Data: map[string][]byte{}}
	maps.Copy(start.Data, data)
	var tracked []string
	tracked, start.Dropped = c.tracked(data)
	for _, s := range c {
		_, present := data[s.Name]
		change := Change{Setting: s, Old: stored(data, s.Name), New: s.Default, Rule: Filled}
		switch value, isDeclared := declared[s.Name]; {
		case isDeclared:
			change.New, change.Rule = value, Declared
		case !present:
		case slices.Contains(tracked, s.Name):
			change.Rule = Tracked
		case s.Name == DefaultTracking && len(start.Dropped) > 0:
			change.New, change.Rule = strings.Join(tracked, ","), Administrator
		default:
			continue
		}
		if !present || change.New != change.Old {
			start.Data[s.Name] = []byte(change.New)
		}
		if change.New != change.Old {
			start.Changes = append(start.Changes, change)
		}
	}
	return start
}

// tracked tells an absent list, which is the default one, from an empty one, which pins everything.
// So does one that is too long to be read.
func (c Catalog) tracked(data map[string][]byte) ([]string, []Dropped) {
	list, _ := c.Find(DefaultTracking)
	if _, present := data[DefaultTracking]; !present {
		return c.Tracking(list.Default)
	}
	if list.Check(stored(data, DefaultTracking)) != nil {
		return nil, nil
	}
	return c.Tracking(stored(data, DefaultTracking))
}

// stored drops the newline with which a value that was made from a file ends.
func stored(data map[string][]byte, name string) string { return strings.TrimSpace(string(data[name])) }
