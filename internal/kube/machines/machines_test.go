package machines

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/node/record"
)

func TestTheMachinesThatWentFirstAreForgottenButHeldOnesLast(t *testing.T) {
	entries := map[string]string{"held": `{"version":1,"holds":[{"id":"reported"}]}`, "there": `{"version":1}`}
	exists := func(node string) bool { return node == "there" }
	var forgotten []string
	for i := range maxGone + 1 {
		entries[fmt.Sprint("gone-", 100-i)] = `{"version":1}`
		forgotten = append(forgotten, forgetOldest(entries, exists)...)
	}
	if !slices.Equal(forgotten, []string{"gone-100", "gone-99"}) || entries["held"] == "" || entries["there"] == "" {
		t.Fatalf("forgot %v, and kept %v", forgotten, entries)
	}
}

func TestAMachineOfFormatOneOpensWhole(t *testing.T) {
	sample, err := os.ReadFile("testdata/version-1.json")
	var want bytes.Buffer
	if err != nil || json.Compact(&want, sample) != nil {
		t.Fatal("cannot read the sample:", err)
	}
	if got, _ := json.Marshal(decode(string(sample))); string(got) != want.String() {
		t.Fatalf("got %s, want %s", got, &want)
	}
}

func TestAKubeletCannotFillItsMachinesConfigMap(t *testing.T) {
	if data, _ := json.Marshal(record.MachineOf(&record.Record{}, strings.Repeat("a", 1<<20), "")); len(data) > 1<<10 {
		t.Fatalf("the entry has %d bytes", len(data))
	}
}
