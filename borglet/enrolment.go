package borglet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"borgcell/borglet/enrol"
	"borgcell/cell"
	"borgcell/cell/client"
	"borgcell/cell/durable"
	"borgcell/cell/identity"
)

// ErrNotEnrolled is returned by Start for a new folder and no token.
var ErrNotEnrolled = errors.New("this machine has not joined a cell yet: it needs a token from `borgcfg token create machine`")

// enrolment is the machine's standing with its cell. It is saved before the
// machine registers, so that a second attempt comes with the same key.
type enrolment struct {
	identity.Credentials
	Name         string `json:"name"`
	TokenCreator string `json:"token_creator"`
	// Address is what was last registered. It is empty until the cell has admitted the machine.
	Address string `json:"address,omitempty"`
}

func loadEnrolment(path string) (*enrolment, error) {
	e := &enrolment{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return e, nil
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, e); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return e, nil
}

// Identify returns the name and credentials of the machine whose folder is dir. Its borglet may be running.
func Identify(dir string) (string, *identity.Credentials, error) {
	e, err := loadEnrolment(filepath.Join(dir, enrolmentFile))
	if err != nil {
		return "", nil, err
	} else if !e.admitted() {
		return "", nil, ErrNotEnrolled
	}
	return e.Name, &e.Credentials, nil
}

func (e *enrolment) save(path string) error {
	data, err := json.MarshalIndent(e, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(path, append(data, '\n'), 0o600)
}

func (e *enrolment) admitted() bool { return e.Address != "" }

func (e *enrolment) sameCell(token identity.Token) bool {
	ca, _ := pem.Decode([]byte(e.CA))
	return ca != nil && sha256.Sum256(ca.Bytes) == token.CAHash
}

// obtainCredentials loads the machine's certificate, or trades the token for one.
func (b *Borglet) obtainCredentials(ctx context.Context, port int) error {
	e, err := loadEnrolment(b.folder.path(enrolmentFile))
	if err != nil {
		return err
	}
	b.enrolment = e
	name := cmp.Or(b.config.Name, e.Name)
	if e.admitted() && name != e.Name {
		return fmt.Errorf("%s belongs to the machine %q, which cannot be renamed: use a new folder for %q", b.folder.dir, e.Name, name)
	}
	if b.config.Join == "" {
		if e.Name == "" || name != e.Name {
			return ErrNotEnrolled
		}
		return nil
	}
	token, err := identity.ParseToken(b.config.Join)
	switch {
	case err != nil:
		return err
	case e.sameCell(token) && name == e.Name:
		// A fresh token is also how a machine learns that its masters have moved.
		stale := slices.DeleteFunc(e.Masters, func(address string) bool { return slices.Contains(token.Masters, address) })
		e.Masters = append(token.Masters, stale...)
		return nil
	case e.admitted():
		return fmt.Errorf("the token is for another cell than the one that %s belongs to (%q): use a new folder", b.folder.dir, e.Cell)
	case name == "":
		host, _ := os.Hostname() // defaultName copes without one.
		name = defaultName(host, port)
	}
	return b.certify(ctx, token, name)
}

func (b *Borglet) certify(ctx context.Context, token identity.Token, name string) error {
	if err := cell.CheckMachineName(name); err != nil {
		return err
	}
	connection, err := client.Dial(b.masterAddresses(token.Masters), token.ToMaster())
	if err != nil {
		return err
	}
	defer connection.Close()
	credentials, creator, err := enrol.Certify(ctx, connection, token, name)
	if err != nil {
		return err
	}
	b.enrolment = &enrolment{Credentials: *credentials, Name: name, TokenCreator: creator}
	return b.enrolment.save(b.folder.path(enrolmentFile))
}

func (b *Borglet) masterAddresses(known []string) []string {
	if len(b.config.Masters) > 0 {
		return b.config.Masters
	}
	return known
}

// amend stores a change to the enrolment, if change says that it made one.
func (b *Borglet) amend(change func(*enrolment) bool) error {
	b.amending.Lock()
	defer b.amending.Unlock()
	changed := *b.enrolment
	if !change(&changed) {
		return nil
	}
	if err := changed.save(b.folder.path(enrolmentFile)); err != nil {
		return err
	}
	*b.enrolment = changed
	return nil
}

// learnMasters takes the addresses from a request that was obeyed. Most have none.
func (b *Borglet) learnMasters(masters []string) {
	if len(masters) == 0 {
		return
	}
	b.masters.SetMasters(b.masterAddresses(masters))
	var untold error
	if err := b.amend(func(e *enrolment) bool {
		known := e.Masters
		if e.Masters = masters; slices.Equal(known, masters) {
			return false
		}
		untold = b.tellResolver(masters)
		return true
	}); err != nil || untold != nil {
		b.log.Warn("could not store the masters' addresses", "error", errors.Join(err, untold))
	}
}
