package profile

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuward/gpuward/internal/node/ladder"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const maxOperations = 16

// Operation is a command that planned work can name, such as a firmware update.
type Operation struct {
	Name    string `json:"name"`
	Command Argv   `json:"command"`
	// Undo takes the change back.
	Undo Argv `json:"undo"`
	// Reboot has the host rebooted after either command.
	Reboot  bool            `json:"reboot"`
	Timeout metav1.Duration `json:"timeout"`
}

func (o Operation) timeout() time.Duration { return cmp.Or(o.Timeout.Duration, 30*time.Minute) }

func (c *Config) validateOperations(p *problems) {
	p.unless(len(c.Operations) <= maxOperations, "operations", "lists more than %d", maxOperations)
	for i, o := range c.Operations {
		field := fmt.Sprintf("operations[%d].", i)
		p.unless(checkName.MatchString(o.Name), field+"name", "%.64q is not 1 to 32 lower-case letters, digits and hyphens", o.Name)
		p.unless(!slices.Contains(ladder.Actions(), v1alpha1.Action(o.Name)), field+"name", "%q is a rung's action", o.Name)
		first := slices.IndexFunc(c.Operations, func(other Operation) bool { return other.Name == o.Name })
		p.unless(first == i, field+"name", "%.64q is listed twice", o.Name)
		p.unless(o.Command != nil, field+"command", "is needed")
		p.unless(!o.Reboot || c.Reboot != nil, field+"reboot", "needs the command for reboot")
		p.argv(field+"command", o.Command)
		p.argv(field+"undo", o.Undo)
		p.span(field+"timeout", o.timeout())
	}
}

// Offered is what the report says of the operations.
func (c *Config) Offered() (all []v1alpha1.Operation) {
	for _, o := range c.Operations {
		all = append(all, v1alpha1.Operation{Name: o.Name, Reboot: o.Reboot, Undo: o.Undo != nil, TimeoutSeconds: int32(max(o.timeout().Seconds(), 1))})
	}
	return all
}

func (c *Config) operation(values Values) Argv {
	for _, o := range c.Operations {
		if o.Name == values.Operation && values.Undo {
			return o.Undo
		} else if o.Name == values.Operation {
			return o.Command
		}
	}
	return nil
}
