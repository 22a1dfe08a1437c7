//go:build linux

package peers

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
)

// A caller has a connection of its own to a peer's API.
type caller struct {
	base   string
	header http.Header
	client *http.Client
}

func newCaller(base string, header http.Header) *caller {
	// The peer signs its own certificate, and nothing else is in its network namespace.
	return &caller{base, header, &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableCompression: true}}}
}

// callers returns that many more like c.
func (c *caller) callers(count int) (all []*caller) {
	for range count {
		all = append(all, newCaller(c.base, c.header))
	}
	return all
}

// open returns the body of a successful answer.
func (c *caller) open(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	maps.Copy(request.Header, c.header)
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		complaint, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s %s: %s: %.400q", method, path, response.Status, complaint)
	}
	return response.Body, nil
}

func (c *caller) call(ctx context.Context, method, path, body string) ([]byte, error) {
	answer, err := c.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	return io.ReadAll(answer)
}

func (c *caller) post(ctx context.Context, path, body string) error {
	_, err := c.call(ctx, http.MethodPost, path, body)
	return err
}

func getJSON[Answer any](ctx context.Context, c *caller, path string) (answer Answer, err error) {
	text, err := c.call(ctx, http.MethodGet, path, "")
	if err == nil {
		err = json.Unmarshal(text, &answer)
	}
	return answer, err
}

// jsonList is never null.
func jsonList(items []string) string {
	text, _ := json.Marshal(append([]string{}, items...)) // Strings cannot fail.
	return string(text)
}

// loopback is free, whatever the port, since the namespace is new.
func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }
