package workflows

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
	"k8s.io/apimachinery/pkg/util/validation"
	kjson "sigs.k8s.io/json"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

// decode reads JSON strictly: a misspelt field would otherwise read as absent, and "clear this hold" as "clear all".
// It is lenient for the workflows that gpuward starts, whose input may come from a later release.
func decode(payload *commonpb.Payload, into any, lenient bool) error {
	data := bytes.TrimSpace(bytes.TrimPrefix(payload.GetData(), []byte("\ufeff")))
	switch encoding := string(payload.GetMetadata()[converter.MetadataEncoding]); {
	case len(data) == 0:
		return nil
	case len(data) > contract.MaxPayload:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(data), contract.MaxPayload)
	case encoding != converter.MetadataEncodingJSON:
		return fmt.Errorf("its encoding is %q, and must be %s", text.Line(encoding, 40), converter.MetadataEncodingJSON)
	case data[0] != '{' && string(data) != "null":
		return errors.New("it is not a JSON object")
	}
	unknown, err := kjson.UnmarshalStrict(data, into)                  //workflowcheck:ignore the result depends on the data alone
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok { //workflowcheck:ignore reflection on the error alone
		err = fmt.Errorf("%s cannot be a JSON %s", wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], wrong.Value)
	} else if err == nil && len(unknown) > 0 && !lenient {
		err = unknown[0]
	}
	return err
}

func decodeInput(info *workflow.Info, input converter.RawValue) (contract.Request, error) {
	var in contract.Request
	err := decode(input.Payload(), &in, info.WorkflowType.Name == contract.WorkflowNode || info.ParentWorkflowExecution != nil)
	if err == nil && in.Node == "" {
		err = errors.New("it names no node")
	} else if err == nil && len(validation.IsDNS1123Subdomain(in.Node)) > 0 { //workflowcheck:ignore a regular expression
		err = fmt.Errorf("%q cannot be a Node's name", text.Line(in.Node, 300))
	}
	if err != nil {
		return in, refusal(`the input must look like {"node":"gpu-3"}, but: %v`, err)
	}
	return in, nil
}

func refusal(format string, args ...any) error {
	return temporal.NewNonRetryableApplicationError(fmt.Sprintf(format, args...), task.ErrorRefused, nil)
}

var commands = []string{contract.Clear, contract.Approve, contract.Pause, contract.Resume}

func decodeCommand(m *message, commands []string) (contract.Command, error) {
	var in struct {
		contract.Command
		Hold *string `json:"hold"`
	}
	var err error
	switch {
	case !slices.Contains(commands, m.name):
		return in.Command, fmt.Errorf("there is no such signal; use %s or %s", strings.Join(commands, ", "), contract.Recheck)
	case len(m.payloads) > 1:
		err = errors.New("there is more than one")
	case len(m.payloads) == 1:
		err = decode(m.payloads[0], &in, false)
	}
	switch {
	case err != nil:
	case in.Hold != nil && m.name != contract.Clear:
		err = errors.New("only clear takes a hold")
	case in.Hold != nil && *in.Hold == "":
		err = errors.New("hold is empty; leave it out to clear every quarantine hold")
	case in.Hold != nil:
		in.Command.Hold = *in.Hold
	}
	if err != nil {
		return in.Command, fmt.Errorf("the input must be one JSON object with any of by, reason, incident and hold, but: %w", err)
	}
	return in.Command, nil
}
