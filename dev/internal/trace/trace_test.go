package trace

import (
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func events(lines ...string) string {
	for i, line := range lines {
		f := strings.Fields(line)
		lines[i] = fmt.Sprintf(`{"node_id":%q,"event_time":%s,"event_type":"fault_%s","fault_type":{"Class":"GPU"}}`, f[0], f[1], f[2])
	}
	return "[" + strings.Join(lines, ",\r\n") + "]"
}

func TestFaultsThatOverlapAreOneOutageAndAnOpenOneLastsToTheEnd(t *testing.T) {
	outages, err := Read(strings.NewReader("\ufeff" + events("a 1 start", "a 2 start", "a 3 end", "a 5 end", "b 4 start", "a 6 start", "a 6 end")))
	want := []Outage{{"a", 1, 5, "GPU", "", 2}, {"b", 4, 6, "GPU", "", 1}, {"a", 6, 6, "GPU", "", 1}}
	if err != nil || !slices.Equal(outages, want) {
		t.Fatalf("got %v, %v", outages, err)
	}
	if got := []int{Count(outages, 0), Count(outages, 3), Count(outages, 4), Count(outages, 6)}; !slices.Equal(got, []int{0, 1, 2, 0}) {
		t.Errorf("counted %v", got)
	}
	var plot struct {
		Paths []struct {
			Steps string `xml:"d,attr"`
		} `xml:"path"`
	}
	if err := xml.Unmarshal(Plot(outages, []int{0, 5}, 3), &plot); err != nil {
		t.Fatal(err)
	}
	if lines := fmt.Sprint(plot.Paths[2:]); lines != "[{M50 305H50.0V305.0H465.0V175.0H880} {M50 305H50.0V305.0H465.0V279.0H880}]" {
		t.Errorf("drew %s", lines)
	}
}

func TestABadTraceIsRefusedWithItsCause(t *testing.T) {
	for cause, trace := range map[string]string{
		"not a JSON list": `{}`, "no events": `[]`, "event 2 needs": events("a 1 start", "a null end"),
		"none has started": events("a 1 end"), "larger than the limit": strings.Repeat(" ", MaxSize+1),
	} {
		if _, err := Read(strings.NewReader(trace)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v", cause, err)
		}
	}
}
