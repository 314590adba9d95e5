package envfile

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	plain   = regexp.MustCompile(`^[A-Za-z0-9_@%+=:,./-]+$`)
	escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", `$`, `\$`)
)

// Validate says whether a key and its value can be written to a file.
func Validate(key, value string) error {
	if !keyPattern.MatchString(key) {
		return fmt.Errorf("%.100q cannot be a key", key)
	}
	if !utf8.ValidString(value) || strings.Contains(value, "\x00") {
		return fmt.Errorf("the value of %s is not UTF-8 without NUL", key)
	}
	return nil
}

// Merge gives each key its value, and returns the keys that differed. It replaces the value of a
// key's last assignment, or appends a line, and keeps every other byte.
func Merge(data []byte, values map[string]string) (merged []byte, changed []string, err error) {
	assignments, err := scan(data)
	if err != nil {
		return nil, nil, err
	}
	var present []string
	var added []byte
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := Validate(key, values[key]); err != nil {
			return nil, nil, err
		}
		if last, found := assignments[key]; !found {
			added = fmt.Appendf(added, "%s=%s\n", key, spell(values[key]))
		} else if last.value != values[key] {
			present = append(present, key)
		} else {
			continue
		}
		changed = append(changed, key)
	}
	// From the end of the file, so that an edit moves none that is still to come.
	slices.SortFunc(present, func(a, b string) int { return assignments[b].start - assignments[a].start })
	merged = bytes.Clone(data)
	for _, key := range present {
		merged = slices.Replace(merged, assignments[key].start, assignments[key].end, []byte(spell(values[key]))...)
	}
	if added != nil {
		merged = append(endLine(merged), added...)
	}
	if len(merged) > MaxSize {
		return nil, nil, fmt.Errorf("it would be longer than %d bytes", MaxSize)
	}
	return merged, changed, nil
}

// endLine makes sure that what is appended starts a line, and continues none.
func endLine(data []byte) []byte {
	if len(data) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, '\n')
	}
	if bytes.HasSuffix(data, []byte("\\\n")) {
		data = append(data, '\n')
	}
	return data
}

func spell(value string) string {
	if plain.MatchString(value) {
		return value
	}
	return `"` + escaper.Replace(value) + `"`
}
