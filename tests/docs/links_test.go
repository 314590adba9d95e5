// Package docs checks what the manual can be checked for without a server.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

var pageLink = regexp.MustCompile(`\]\(([^):#]+)[#)]`)

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	manual, _ := filepath.Glob("../../docs/*.md")
	for _, path := range append(manual, "../../README.md", "../../CONTRIBUTING.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range pageLink.FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), string(link[1]))); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
