package settings

import (
	"errors"
	"time"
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
