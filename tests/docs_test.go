package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var poolExample = regexp.MustCompile("(?s)```yaml\nspec:(.*?)```")

// pages has the text of the README and the manual, by path.
func pages(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../docs/*.md")
	texts := map[string]string{}
	for _, path := range append(paths, "../README.md") {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[path] = string(data)
	}
	return texts
}

func TestEveryPoolInTheManualIsAccepted(t *testing.T) {
	servers, found := common(t).cluster, 0
	for path, text := range pages(t) {
		for _, example := range poolExample.FindAllStringSubmatch(text, -1) {
			found++
			f := newFixture(t, servers)
			f.createPool(example[1])
			if valid := f.pool().Status.Conditions[0]; valid.Status != metav1.ConditionTrue {
				t.Errorf("%s: %s\n%s", path, valid.Message, example[0])
			}
		}
	}
	equal(t, fmt.Sprint(found, " examples are enough"), found > 10, true)
}
