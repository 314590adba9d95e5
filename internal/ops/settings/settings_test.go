package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
)

type pairs = map[string]string

func dataOf(p pairs) map[string][]byte {
	data := map[string][]byte{}
	for key, value := range p {
		data[key] = []byte(value)
	}
	return data
}

// nextRelease has a new default image.
func nextRelease() Catalog {
	c := slices.Clone(All)
	c[slices.IndexFunc(c, func(s Setting) bool { return s.Name == JobImage })].Default = "new"
	return c
}

func TestAStartAppliesTheRules(t *testing.T) {
	for _, c := range []struct {
		name              string
		stored, variables pairs
		key, want         string
		rule              Rule // of the change to key, if any
	}{
		{"an absent key is filled", nil, nil, LogLevel, "info", Filled},
		{"an unknown key stays", pairs{"theirs": " x\n"}, nil, "theirs", " x\n", ""},
		{"a late variable wins", pairs{LogLevel: "warn"}, pairs{"GPUWARD_LOG_LEVEL": "debug"}, LogLevel, "debug", Declared},
		{"a variable beats tracking", pairs{JobImage: "old"}, pairs{"GPUWARD_JOB_IMAGE": "mine"}, JobImage, "mine", Declared},
		{"an equal variable is no change", pairs{LogLevel: "warn\n"}, pairs{"GPUWARD_LOG_LEVEL": " warn"}, LogLevel, "warn\n", ""},
		{"spaces declare nothing", pairs{HookToken: "a"}, pairs{"GPUWARD_HOOK_TOKEN": " \n"}, HookToken, "a", ""},
		{"an empty list declares nothing", pairs{HookToken: "a"}, pairs{"GPUWARD_HOOK_TOKEN": " [] "}, HookToken, "a", ""},
		{"an empty map declares nothing", pairs{HookToken: "a"}, pairs{"GPUWARD_HOOK_TOKEN": "{}"}, HookToken, "a", ""},
		{"a dollar stays", nil, pairs{"GPUWARD_HOOK_TOKEN": "$A${B}$$", "A": "x"}, HookToken, "$A${B}$$", Declared},
		{"an image is tracked from the first", pairs{JobImage: "old"}, nil, JobImage, "new", Tracked},
		{"any setting can be tracked", pairs{LogLevel: "warn", DefaultTracking: " log-level "}, nil, LogLevel, "info", Tracked},
		{"an empty list pins", pairs{JobImage: "old", DefaultTracking: ""}, nil, JobImage, "old", ""},
		{"an empty list stays", pairs{DefaultTracking: ""}, nil, DefaultTracking, "", ""},
		{"an overlong list pins", pairs{JobImage: "old", DefaultTracking: strings.Repeat("job-image,", 500)}, nil, JobImage, "old", ""},
		{"the list has no variable", pairs{DefaultTracking: ""}, pairs{"GPUWARD_DEFAULT_TRACKING": "paused"}, DefaultTracking, "", ""},
		{"the list is cleaned", pairs{DefaultTracking: "paused, ,paused,nope,default-tracking"}, nil, DefaultTracking, "paused", Administrator},
		{"the administrator keeps the rest", pairs{Paused: "ada: maintenance"}, nil, Paused, "ada: maintenance", ""},
		{"even an emptied value", pairs{Paused: ""}, nil, Paused, "", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			catalog := nextRelease()
			declared, err := catalog.Declare(func(name string) string { return c.variables[name] })
			if err != nil {
				t.Fatal(err)
			}
			start := catalog.Start(dataOf(c.stored), declared)
			var rule Rule
			if i := slices.IndexFunc(start.Changes, func(change Change) bool { return change.Name == c.key }); i >= 0 {
				rule = start.Changes[i].Rule
			}
			if got, present := start.Data[c.key]; !present || string(got) != c.want || rule != c.rule {
				t.Errorf("got %q by rule %q, want %q by rule %q", got, rule, c.want, c.rule)
			}
			if again := catalog.Start(start.Data, declared); len(again.Changes)+len(again.Dropped) > 0 || !maps.EqualFunc(again.Data, start.Data, slices.Equal) {
				t.Errorf("a second start changes %v and drops %v", again.Changes, again.Dropped)
			}
		})
	}
}

func TestEachDroppedSegmentHasItsReason(t *testing.T) {
	_, dropped := All.Tracking("paused,,paused,nope,default-tracking")
	want := "[{ it is blank} {paused it is named twice} {nope there is no such setting} {default-tracking the list cannot name itself}]"
	if got := fmt.Sprint(dropped); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnInvalidDeclarationNamesItsVariableAndNotItsValue(t *testing.T) {
	for variable, value := range (pairs{
		"GPUWARD_LOG_LEVEL": "hunter2", "GPUWARD_JOB_IMAGE": "hunter2 latest", "GPUWARD_PLUGIN_IMAGE": "hunter2:",
		"GPUWARD_REGISTRY_URL": "https://ada:hunter2@example.com", "GPUWARD_NOTIFICATION_URL": "ftp://example.com/hunter2",
		"GPUWARD_HOOK_TOKEN": "hunter2\nmore", "GPUWARD_REGISTRY_TOKEN": strings.Repeat("hunter2", 600), "GPUWARD_NOTIFICATION_TOKEN": "hunter2\xff",
	}) {
		_, err := All.Declare(func(name string) string { return pairs{variable: value}[name] })
		if message := fmt.Sprint(err); !strings.Contains(message, variable) || strings.Contains(message, "hunter2") {
			t.Errorf("%s: %s", variable, message)
		}
	}
}

func TestRealImageReferencesAreValid(t *testing.T) {
	for _, reference := range []string{"busybox", "localhost:5000/a/b__c:1.2-rc_3", "Example.com/a@sha256:" + strings.Repeat("0f", 32)} {
		if err := checkImage(reference); err != nil {
			t.Errorf("%s: %v", reference, err)
		}
	}
}

func TestNoLineShowsASecret(t *testing.T) {
	stored, declared := pairs{RegistryURL: "https://ada:hunter2@example.com"}, Declarations{RegistryURL: "https://example.com"}
	for _, name := range []string{RegistryToken, HookToken, NotificationURL, NotificationToken} {
		stored[name], declared[name] = "https://example.com/hunter2", "https://example.com/hunter3"
	}
	core, logs := observer.New(zap.InfoLevel)
	for _, change := range All.Start(dataOf(stored), declared).Changes {
		change.Log(zap.New(core))
	}
	lines := logs.FilterField(zap.String("rule", string(Declared))).All()
	if len(lines) != len(declared) || strings.Contains(fmt.Sprint(lines), "hunter") || logs.FilterField(zap.String("rule", string(Declared))).FilterFieldKey("old").Len() != 1 {
		t.Errorf("got %v", lines)
	}
}

func TestAnInvalidEditKeepsTheLastGoodValue(t *testing.T) {
	var store Store
	bad := dataOf(pairs{LogLevel: "loud", HookToken: "new\n"})
	if level := store.Read(bad).LogLevel; level != zap.InfoLevel {
		t.Errorf("with no good value yet, the level is %s", level)
	}
	store.Accept(dataOf(pairs{LogLevel: "warn"}))
	changes, refused := store.Accept(bad)
	if v := store.Read(bad); v.LogLevel != zap.WarnLevel || v.HookToken != "new" || len(changes) != 1 || len(refused) != 1 {
		t.Errorf("got %v, with the changes %v and the refusals %v", v, changes, refused)
	}
}

func TestAnyTextButFalsePauses(t *testing.T) {
	for value, want := range map[string]bool{"": false, "False": false, "no": true, "\xff": true, strings.Repeat("x", 2*MaxValue): true} {
		if got := new(Store).Read(dataOf(pairs{Paused: value})).Paused(); (got != "") != want {
			t.Errorf("%.20q gives %q", value, got)
		}
	}
}

func TestTrackingAnEditedSettingWarnsOfThatOneAlone(t *testing.T) {
	secret := &corev1.Secret{Data: dataOf(pairs{DefaultTracking: "log-level,paused", LogLevel: "warn", Paused: "false"})}
	if warnings := All.undone(secret, DefaultTracking); len(warnings) != 1 || !strings.Contains(warnings[0], LogLevel) {
		t.Errorf("got %q", warnings)
	}
}
