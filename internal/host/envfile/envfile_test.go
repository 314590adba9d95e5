package envfile

import (
	"bytes"
	"maps"
	"strings"
	"testing"
)

var files = map[string]map[string]string{
	"":                                   {},
	"# A=1\n ; B='\n\n":                  {},
	"  A \t=  x y  \r\nB=":               {"A": "x y", "B": ""},
	"A=1\nA=2":                           {"A": "2"},
	"A=a\\\nb\\ \nB=\\'x # y":            {"A": "ab ", "B": "'x # y"},
	"A='a\\\n\"B=1\" $x'":                {"A": "a\\\n\"B=1\" $x"},
	"A=\"\\\" \\\\ \\` \\$ \\n\\\n!\n\"": {"A": "\" \\ ` $ \\n!\n"},
	"A='a' \"b\" c'd'":                   {"A": "abc'd'"},
	"A=x\\\n":                            {"A": "x"},
	"# \xff\nA=é":                        {"A": "é"},
}

func TestParseFollowsSystemd(t *testing.T) {
	for file, want := range files {
		if got, err := Parse([]byte(file)); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q gave %q and %v, want %q", file, got, err, want)
		}
	}
}

func TestAFileThatCannotBeParsedIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, file := range []string{
		"A='hunter2", "A=\"hunter2\\\"", "A=hunter2\\", "hunter2", "export A=hunter2", "1A=hunter2",
		"A=hunter2\x00", "A=hunter2\xff", "A=" + strings.Repeat("hunter2", MaxSize/6),
	} {
		if merged, _, err := Merge([]byte(file), map[string]string{"B": "1"}); err == nil || merged != nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40q gave %v", file, err)
		}
	}
}

func TestMergeChangesOnlyTheLastValue(t *testing.T) {
	file := "# keep\r\nA=old\n A = 'two\nlines'  \r\nB=\"same\"\nC=x"
	merged, changed, err := Merge([]byte(file), map[string]string{"A": "new", "B": "same", "D": `$a "b"`})
	want := "# keep\r\nA=old\n A = new  \r\nB=\"same\"\nC=x\nD=\"\\$a \\\"b\\\"\"\n"
	if err != nil || string(merged) != want || strings.Join(changed, "") != "AD" {
		t.Fatalf("got %q, %v and %v", merged, changed, err)
	}
}

func FuzzMerge(f *testing.F) {
	for file := range files {
		f.Add([]byte(file), "A", "x\\\n'\" ")
		f.Add([]byte(file), "NEW", "")
	}
	f.Fuzz(func(t *testing.T, file []byte, key, value string) {
		want, unparsed := Parse(file)
		merged, _, err := Merge(file, map[string]string{key: value})
		if refused := unparsed != nil || Validate(key, value) != nil; refused != (err != nil) {
			t.Fatalf("parsing gave %v, but merging %v", unparsed, err)
		} else if refused {
			return
		}
		want[key] = value
		if got, err := Parse(merged); err != nil || !maps.Equal(got, want) {
			t.Fatalf("%q reads as %q and %v, want %q", merged, got, err, want)
		}
		if again, changed, _ := Merge(merged, map[string]string{key: value}); len(changed) > 0 || !bytes.Equal(again, merged) {
			t.Fatalf("a second merge made %q of %q", again, merged)
		}
		before, after := file, []byte{}
		if assignments, _ := scan(file); assignments[key].start > 0 {
			before, after = file[:assignments[key].start], file[assignments[key].end:]
		}
		if !bytes.HasPrefix(merged, before) || !bytes.HasSuffix(merged, after) {
			t.Fatalf("other bytes changed: %q became %q", file, merged)
		}
	})
}
