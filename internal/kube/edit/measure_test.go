package edit

import (
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/node/record"
)

func TestTimeToReturnCoversTheWholeOutageAndNoMore(t *testing.T) {
	at := func(minute int) time.Time { return time.Unix(int64(minute)*60, 0) }
	gate := []record.Hold{{Kind: record.Unverified, Gate: true, Since: at(30)}}
	for name, c := range map[string]struct {
		record record.Record
		cause  string
		since  int
	}{
		"a reboot long after an incident":      {record.Record{Holds: gate, Incident: &record.Incident{Opened: at(1), Closed: at(5)}}, "verification", 30},
		"a repair whose reboot is still gated": {record.Record{Holds: gate, Incident: &record.Incident{Opened: at(20), Closed: at(31)}}, "fault", 20},
		"a node that only lost its readiness":  {record.Record{Holds: []record.Hold{{Kind: record.NotReady, Gate: true, Since: at(7)}}}, "not_ready", 7},
		"a relapse after some time in service": {
			record.Record{Holds: gate, Incident: &record.Incident{Opened: at(1)}, History: []record.Entry{{Reason: "Relapsed", At: at(25)}}}, "fault", 25,
		},
	} {
		if cause, since := outageOf(&c.record); cause != c.cause || !since.Equal(at(c.since)) {
			t.Errorf("%s: got %s since %s, want %s since %s", name, cause, since, c.cause, at(c.since))
		}
	}
}
