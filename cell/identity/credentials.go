package identity

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"borgcell/cell/durable"
	"borgcell/cell/plaintext"
)

// Credentials is all that a user or machine needs to reach its cell. It is stored as JSON.
type Credentials struct {
	Cell    string   `json:"cell"`
	Masters []string `json:"masters"`
	// These three are PEM.
	CA          string `json:"ca"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// LoadCredentials reads a file that Save wrote.
func LoadCredentials(path string) (*Credentials, error) {
	text, err := plaintext.ReadFile(path, maxFileSize)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return nil, err
	}
	var credentials Credentials
	if err == nil {
		err = json.Unmarshal([]byte(text), &credentials)
	}
	if err != nil && strings.Contains(text, tokenPrefix) {
		return nil, fmt.Errorf("%s holds a token, not credentials: give that to `borgcfg login`", path)
	} else if err != nil {
		return nil, fmt.Errorf("%s is not a credentials file: %w%s", path, err, plaintext.Hint(text))
	}
	return &credentials, nil
}

// Save replaces the file at path, which only its owner can then read.
func (c *Credentials) Save(path string) error { return durable.WriteFile(path, c.JSON(), 0o600) }

// JSON returns what their file holds.
func (c *Credentials) JSON() []byte {
	data, _ := json.MarshalIndent(c, "", "  ") // Strings cannot fail.
	return append(data, '\n')
}
