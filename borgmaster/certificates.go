package borgmaster

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/durable"
	"borgcell/cell/identity"
)

// certificateInterval is short for a certificate's life, since the clock may be put right at any time.
const certificateInterval = time.Minute

// certify gives the master a certificate of its own, and etcd a file of it.
func (m *Master) certify() error {
	own, err := m.folder.authority.Issue(identity.Master, "borgmaster", m.listeners.host, "localhost", "127.0.0.1", "::1")
	if err != nil {
		return err
	}
	if m.keyring, err = own.Keyring(); err != nil {
		return err
	}
	m.key = own.Key
	m.renewCertificates()
	return m.storeCertificate(own.Certificate)
}

func (m *Master) storeCertificate(certificate string) error {
	return durable.WriteFile(m.folder.path(certificateFile), []byte(certificate+m.key), 0o600)
}

func (m *Master) keepCertificates() {
	for pause(m.alive, certificateInterval) {
		m.renewCertificates()
	}
}

func (m *Master) renewCertificates() {
	if err := errors.Join(m.renewOwn(), m.renewAdmin()); err != nil {
		m.log.Warn("could not renew a certificate", "error", err)
	}
}

func (m *Master) renewOwn() error {
	old := m.keyring.Certificate()
	if !identity.RenewalDue(old.NotAfter) {
		return nil
	}
	certificate, err := m.folder.authority.Renew(old)
	if err != nil {
		return err
	}
	return m.keyring.Replace(certificate, func() error { return m.storeCertificate(certificate) })
}

// renewAdmin brings back no revoked admin: the cell must still list the key.
func (m *Master) renewAdmin() error {
	admin, err := identity.LoadCredentials(m.AdminFile())
	if errors.Is(err, fs.ErrNotExist) || err == nil && admin.CA != m.folder.authority.PEM() {
		return nil
	} else if err != nil {
		return err
	}
	keyring, err := admin.Keyring()
	if err != nil || !identity.RenewalDue(keyring.Certificate().NotAfter) {
		return err
	}
	certificate, err := m.folder.authority.Renew(keyring.Certificate())
	if err != nil {
		return err
	}
	return client.StoreCertificate(m.AdminFile(), admin.Key, certificate)
}

func (userAPI) Renew(ctx context.Context, request *api.RenewRequest) (*api.RenewReply, error) {
	c := callOf(ctx)
	if identity.KeyID(request.PublicKey) != c.who.KeyID {
		return nil, status.Error(codes.InvalidArgument, "that is not the key of the caller's certificate")
	}
	certificate, err := c.folder.authority.Certify(c.who.Kind, c.who.Name, request.PublicKey)
	return &api.RenewReply{Certificate: certificate}, err
}
