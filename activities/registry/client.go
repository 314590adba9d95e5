// Package registry talks to the control plane with which hosts enroll.
package registry

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	apiPath        = "/api/v1"
	defaultTimeout = 30 * time.Second
	maxReply       = 4 << 20
	maxMessage     = 256
	maxRetryAfter  = time.Hour
)

// Client makes each call once. The API has no idempotency key, so only the caller can know
// whether a retry is safe.
type Client struct {
	base  string
	token Secret
	http  *http.Client
}

// NewClient takes the registry's address, with or without /api/v1, and its API token. The timeout
// bounds each request, and is 30 seconds if zero.
func NewClient(address, token string, timeout time.Duration) (*Client, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return nil, errors.New("the registry's address must be an http or https URL, without a password or a query")
	}
	token = strings.TrimSpace(token) // a Secret made from a file ends in a newline
	if token == "" || strings.ContainsFunc(token, unicode.IsControl) {
		return nil, errors.New("the registry's API token must be one line of text")
	}
	if timeout <= 0 {
		timeout = defaultTimeout
	}
	// A redirect would turn a POST into a GET, or send the token somewhere that nobody configured.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{
		base:  strings.TrimSuffix(strings.TrimRight(u.String(), "/"), apiPath) + apiPath,
		token: Secret(token),
		http:  &http.Client{Timeout: timeout, CheckRedirect: stay},
	}, nil
}

// Secret is a string that does not show when it is printed or encoded by mistake.
type Secret string

const redacted = "[redacted]"

// Format hides the secret from every verb of package fmt.
func (Secret) Format(state fmt.State, _ rune) { _, _ = io.WriteString(state, redacted) }

// MarshalText hides the secret from JSON, and so from logs and workflow histories.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// Error is a refusal by the registry. After any other error, a call may or may not have taken effect.
type Error struct {
	// Call is the method and the path.
	Call    string
	Status  int
	Message string
	// RetryAfter is the pause that the registry asked for, if any, and at most an hour.
	RetryAfter time.Duration
}

func (e *Error) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the registry answered %s with status %d: %s", e.Call, e.Status, e.Message), ": ")
}

// Passing says whether the same call may succeed later without a person's help.
func (e *Error) Passing() bool {
	return e.Status == http.StatusRequestTimeout || e.Status == http.StatusTooManyRequests || e.Status >= http.StatusInternalServerError
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Status == status
}

// call decodes the reply into out, unless that is nil. It never quotes a successful reply, which may hold a token.
func (c *Client) call(ctx context.Context, method, path string, in, out any) error {
	request, err := c.newRequest(ctx, method, path, in)
	if err != nil {
		return err
	}
	call := method + " " + path
	response, err := c.http.Do(request)
	if err != nil {
		return fmt.Errorf("the registry did not answer %s: %w", call, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	switch {
	case response.StatusCode/100 != 2:
		return &Error{Call: call, Status: response.StatusCode, Message: c.message(body), RetryAfter: retryAfter(response.Header)}
	case err != nil:
		return fmt.Errorf("the registry's answer to %s broke off: %w", call, err)
	case len(body) > maxReply:
		return fmt.Errorf("the registry's answer to %s is longer than %d bytes", call, maxReply)
	case out != nil && json.Unmarshal(body, out) != nil:
		return fmt.Errorf("the registry's answer to %s is not the JSON expected: check its address", call)
	}
	return nil
}

func (c *Client) newRequest(ctx context.Context, method, path string, in any) (*http.Request, error) {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+string(c.token))
	request.Header.Set("Accept", "application/json")
	if in != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	return request, nil
}

// message keeps only the API's own error fields: a proxy's error page may echo the request.
func (c *Client) message(body []byte) string {
	var reply struct{ Error, Message string }
	_ = json.Unmarshal(body, &reply)
	text := strings.ReplaceAll(reply.Error+" "+reply.Message, string(c.token), redacted)
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	return strings.ToValidUTF8(text[:min(len(text), maxMessage)], "")
}

func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	var pause time.Duration
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		pause = time.Duration(seconds) * time.Second
	} else if when, err := http.ParseTime(value); err == nil {
		pause = time.Until(when)
	}
	return min(max(pause, 0), maxRetryAfter)
}
