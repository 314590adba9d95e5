package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"github.com/gpuward/gpuward/internal/text"
)

// format is the value of -o. Empty is text for people.
type format string

const formatTable, formatWide, formatJSON, formatYAML, formatCSV, formatHTML format = "table", "wide", "json", "yaml", "csv", "html"

// formatFlag is -o. Every command takes the first four formats, and some take another.
type formatFlag struct {
	value *format
	more  []string
}

func (f formatFlag) all() []string {
	return append([]string{string(formatTable), string(formatJSON), string(formatYAML), string(formatWide)}, f.more...)
}

func (f formatFlag) choices() string {
	all := f.all()
	return strings.Join(all[:len(all)-1], ", ") + " or " + all[len(all)-1]
}

func (f formatFlag) String() string { return string(*f.value) }
func (formatFlag) Type() string     { return "format" }

func (f formatFlag) Set(value string) error {
	if !slices.Contains(f.all(), value) {
		return errors.New("it must be " + f.choices())
	}
	*f.value = format(value)
	return nil
}

func (f *format) flag(cmd *cobra.Command, more ...string) {
	value := formatFlag{f, more}
	cmd.Flags().VarP(value, "output", "o", value.choices())
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(value.all(), cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// print writes the value for programs, or has it written for people.
func (f *format) print(out io.Writer, value any, forPeople func(*page)) error {
	if *f != formatJSON && *f != formatYAML {
		p := &page{table: tabwriter.NewWriter(out, 0, 0, 2, ' ', 0), wide: *f == formatWide}
		forPeople(p)
		return p.table.Flush()
	}
	data, err := json.MarshalIndent(value, "", "  ")
	data = []byte(escaped(string(data)) + "\n")
	if err == nil && *f == formatYAML {
		data, err = yaml.JSONToYAML(data)
	}
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// escaped spells out the control characters that encoding/json lets through, since JSON lands on terminals too.
func escaped(data string) string {
	var b strings.Builder
	for _, r := range data {
		if r > '~' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// plain keeps words from nodes and people from steering the terminal.
func plain(s string) string { return text.Line(s, 8<<10) }

// page is text for people. All that is written to it is made plain.
type page struct {
	table *tabwriter.Writer
	wide  bool
}

func (p *page) line(format string, args ...any) {
	fmt.Fprintln(p.table, plain(fmt.Sprintf(format, args...)))
}

// row has a dash for an empty cell, so that columns can be counted.
func (p *page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = cmp.Or(plain(cell), "-")
	}
	fmt.Fprintln(p.table, strings.Join(cells, "\t"))
}

// field leaves out what is empty.
func (p *page) field(name, value string) {
	if value != "" {
		p.row(name+":", value)
	}
}

// section begins a table after an empty line.
func (p *page) section(headings ...string) {
	p.line("")
	p.row(headings...)
}

func age(now, since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(now.Sub(since), 0))
}

func instant(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// some shortens a list, unless the page is wide.
func (p *page) some(names []string) string {
	const shown = 6
	if p.wide || len(names) <= shown {
		return strings.Join(names, ",")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ","), len(names)-shown)
}
