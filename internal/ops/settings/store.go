package settings

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/gpuward/gpuward/internal/text"
)

// Values are the settings in force.
type Values struct {
	paused   string
	LogLevel zapcore.Level
	// JobImage and PluginImage are for the containers of a pool's templates that name no image.
	JobImage, PluginImage string
	// RegistryURL and RegistryToken lead to the control plane that hosts enroll with.
	RegistryURL, RegistryToken string
	// HookToken is the bearer token for a hook's URL.
	HookToken                          string
	NotificationURL, NotificationToken string
	NotificationFormat                 string
	// NotificationDelay is how long a new pending action waits for others to share its message.
	NotificationDelay time.Duration
	// ClusterName tells this cluster's notifications from others'. It may be empty.
	ClusterName string
	// NotifyResolved also tells when a matter has ended, and NotifyIncidents of every incident that has.
	NotifyResolved, NotifyIncidents bool
	// TemporalUI is the address of Temporal's web UI, for links. It may be empty.
	TemporalUI        string
	IncidentRetention time.Duration
	MaxIncidents      int
}

// Paused says who paused every pool, and why, or "". Any value but an empty one or false pauses.
func (v Values) Paused() string {
	if strings.EqualFold(v.paused, "false") {
		return ""
	}
	return text.Line(v.paused, 256)
}

// Store remembers the last good value of each setting. The zero value has the defaults.
type Store struct {
	mu   sync.Mutex
	good map[string]string
}

// Read takes the settings from the Secret's data, with the last good value in place of one that is not valid.
func (st *Store) Read(data map[string][]byte) Values {
	st.mu.Lock()
	defer st.mu.Unlock()
	v, _ := st.resolve(data)
	level, _ := zapcore.ParseLevel(v[LogLevel]) // checked

	delay, _ := time.ParseDuration(v[NotificationDelay]) // checked
	retention, _ := text.Span(v[IncidentRetention])      // checked
	maxIncidents, _ := strconv.Atoi(v[MaxIncidents])     // checked
	return Values{
		paused: v[Paused], LogLevel: level, JobImage: v[JobImage], PluginImage: v[PluginImage],
		RegistryURL: v[RegistryURL], RegistryToken: v[RegistryToken], HookToken: v[HookToken],
		NotificationURL: v[NotificationURL], NotificationToken: v[NotificationToken],
		NotificationFormat: v[NotificationFormat], NotificationDelay: delay, ClusterName: v[ClusterName],
		NotifyResolved: v[NotificationResolved] == "true", NotifyIncidents: v[NotificationIncidents] == "true", TemporalUI: v[TemporalUIURL],
		IncidentRetention: retention, MaxIncidents: maxIncidents,
	}
}

// Accept makes the valid values the last good ones. It returns what has changed since the last call, and what is refused.
func (st *Store) Accept(data map[string][]byte) (changes []Change, refused []error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	now, refused := st.resolve(data)
	for _, s := range All {
		if old, known := st.good[s.Name]; known && old != now[s.Name] {
			changes = append(changes, Change{Setting: s, Old: old, New: now[s.Name], Rule: Administrator})
		}
	}
	st.good = now
	return changes, refused
}

func (st *Store) resolve(data map[string][]byte) (values map[string]string, refused []error) {
	values = make(map[string]string, len(All))
	for _, s := range All {
		value := stored(data, s.Name)
		if _, present := data[s.Name]; !present {
			value = s.Default
		} else if s.Name == Paused {
			// Whoever pauses a fleet must not be turned down over the wording.
			value = text.Line(value, MaxValue)
		} else if good, known := st.good[s.Name]; known && good == value {
			// Every look at a node reads the settings, so a value is checked only once.
			value = good
		} else if err := s.Check(value); err != nil {
			refused = append(refused, fmt.Errorf("the value of %s is not valid: %w", s.Name, err))
			value = good
			if !known {
				value = s.Default
			}
		}
		values[s.Name] = value
	}
	return values, refused
}
