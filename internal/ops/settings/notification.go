package settings

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// The values of NotificationFormat.
const (
	FormatCloudEvents = "cloudevents"
	FormatSlack       = "slack"
)

func checkFormat(value string) error {
	if value != FormatCloudEvents && value != FormatSlack {
		return errors.New("it must be " + FormatCloudEvents + " or " + FormatSlack)
	}
	return nil
}

func checkDelay(value string) error {
	if delay, err := time.ParseDuration(value); err != nil || delay < 0 || delay > time.Hour {
		return errors.New("it must be a duration from 0s to 1h, such as 30s")
	}
	return nil
}

// checkClusterName admits only what is safe in a header, a URL's path and Slack's markup.
func checkClusterName(value string) error {
	if value != "" && (len(value) > 63 || len(validation.IsDNS1123Subdomain(value)) > 0) {
		return errors.New("it must be up to 63 lower-case letters, digits, dots and hyphens, such as prod-eu.example.com")
	}
	return nil
}

func checkSwitch(value string) error {
	if value != "true" && value != "false" {
		return errors.New("it must be true or false")
	}
	return nil
}
