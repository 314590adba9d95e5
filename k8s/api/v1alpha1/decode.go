package v1alpha1

import (
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UnmarshalJSON takes a time with any number of fractional digits, as the CRD does.
func (f *Finding) UnmarshalJSON(data []byte) error {
	type fields Finding
	in := struct {
		*fields
		Since time.Time `json:"since"`
	}{fields: (*fields)(f)}
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	f.Since = metav1.NewMicroTime(in.Since.Truncate(time.Microsecond).Local())
	_, err := in.Since.UTC().MarshalJSON() // its zone may take it past the year 9999, which no record can store
	return err
}

// UnmarshalJSON makes a report that cannot be decoded one of no boot, which counts for nothing. An error would fail
// every list and watch that has the report.
func (s *NodeHealthStatus) UnmarshalJSON(data []byte) error {
	type fields NodeHealthStatus
	if err := json.Unmarshal(data, (*fields)(s)); err != nil {
		*s = NodeHealthStatus{GPUsUnknown: fmt.Sprintf("the report cannot be read: %.200s", err), Service: Service{State: ServiceUnknown}}
	}
	return nil
}
