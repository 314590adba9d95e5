package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
)

func withHolds(count int) *Record {
	r := &Record{Version: Version, UID: "uid", Pool: "pool"}
	for i := range count {
		r.Put(Hold{ID: fmt.Sprint("variant/reason-", i), Kind: Certification, Message: strings.Repeat("<", 600), Sources: make([]Source, 3)})
	}
	for i := range 100 {
		r.History = append(r.History, Entry{Reason: fmt.Sprint(i), Message: strings.Repeat("y", MaxMessage)})
	}
	return r
}

func TestARecordThatIsTooLargeLosesItsOldestHistoryButNoHold(t *testing.T) {
	for _, holds := range []int{0, 2, 30} {
		r := withHolds(holds)
		data, err := Encode(r)
		if err != nil {
			t.Fatal(err)
		}
		back, err := Decode(data)
		if err != nil || len(back.Holds) != holds || len(r.History) != 100 {
			t.Fatalf("%d holds: got %v, %v", holds, back, err)
		}
		if n := len(back.History); holds < 30 && (n == 0 || back.History[n-1].Reason != "99") {
			t.Errorf("%d holds: the newest entry is gone", holds)
		}
	}
	if _, err := Encode(withHolds(200)); err == nil || !strings.Contains(err.Error(), "200 holds") {
		t.Fatalf("got %v", err)
	}
}

func TestWhatCannotBeReadSaysWhy(t *testing.T) {
	for data, cause := range map[string]string{
		``: "not a valid record",
		`{"version":1,"uid":"u","pool":"p","holds":[{"id":"x","kind":"fault","gate":true}]}`: "do not suit its kind",
		`[]`:                            "not a valid record",
		`{}`:                            "lacks its version",
		`{"version":2,"holds":"other"}`: "version 2",
		`{"version":1,"uid":"u","pool":"p","holds":[{}]}`: "without an id",
		strings.Repeat(" ", MaxSize+1):                    "the limit is 16384",
	} {
		if _, err := Decode(data); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40q: want %q, got %v", data, cause, err)
		}
	}
	if _, err := Decode(`{"version":1,"uid":"u","pool":"p","fromALaterRelease":true}`); err != nil {
		t.Errorf("an unknown field: %v", err)
	}
}

// The file has every field of the released format. Never change it: add one for a new format.
func TestAReleasedRecordOpensWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/version-1.json")
	if err != nil {
		t.Fatal(err)
	}
	r, err := Decode(string(stored))
	if err != nil {
		t.Fatal(err)
	}
	again, err := Encode(r)
	var before, after any
	if err := errors.Join(err, json.Unmarshal(stored, &before), json.Unmarshal([]byte(again), &after)); err != nil || !reflect.DeepEqual(before, after) {
		t.Fatalf("it comes back as %s, with error %v", again, err)
	}
}
