package borgmaster

import (
	"crypto/tls"
	"os"
	"testing"
	"time"

	"borgcell/cell/api"
	"borgcell/cell/client"
	"borgcell/cell/identity"
	"borgcell/cell/identity/identitytest"
)

func TestARunningMasterRenewsWhatAllItsPortsShowAndTheAdminsFile(t *testing.T) {
	m := startMaster(t)
	read := func(name string) []byte {
		data, err := os.ReadFile(m.folder.path(name))
		check(t, err)
		return data
	}
	aged := func(certificate string) string {
		return identitytest.Expiring(t, read(authorityFile), certificate, time.Now().Add(identity.Lifetime/2))
	}
	own := aged(string(read(certificateFile)))
	check(t, m.keyring.Replace(own, func() error { return m.storeCertificate(own) }))
	check(t, client.UpdateCredentials(m.AdminFile(), func(admin *identity.Credentials) { admin.Certificate = aged(admin.Certificate) }))

	wantDue := func(want bool) {
		t.Helper()
		forEtcd, err := tls.X509KeyPair(read(certificateFile), read(certificateFile))
		check(t, err)
		admin, err := identity.LoadCredentials(m.AdminFile())
		check(t, err)
		ends := map[string]time.Time{certificateFile: forEtcd.Leaf.NotAfter, adminFile: identitytest.Parse(t, admin.Certificate).NotAfter}
		for _, address := range []string{m.Address(), m.HTTPAddress(), api.ShiftPort(m.Address(), peerPort)} {
			connection, err := tls.Dial("tcp", address, m.keyring.ToMaster())
			check(t, err)
			ends[address] = connection.ConnectionState().PeerCertificates[0].NotAfter
			connection.Close()
		}
		for where, end := range ends {
			if identity.RenewalDue(end) != want {
				t.Errorf("the certificate of %s ends at %v", where, end)
			}
		}
	}
	wantDue(true)
	m.renewCertificates()
	wantDue(false)
}
